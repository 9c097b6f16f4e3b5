// Symmetric int8 quantisation of a row whose largest magnitude is known: value ≈ integer · scale.
#pragma once

#include "formulas/vec.h"

// A row this small counts as zero. Otherwise its inverse scale could overflow, and products of scales could be
// subnormal.
#define SMALLEST_INT8_ROW 0x1p-100f

FORMULA vec int8_scale(vec largest) {
    return vec_select(largest < SMALLEST_INT8_ROW, vec_splat(0.0f), largest / 127.0f);
}

// It stays finite, so an infinity saturates. The scale is then infinite, and so is every sum that the row takes part
// in.
FORMULA vec int8_inverse_scale(vec largest) {
    return vec_select(largest < SMALLEST_INT8_ROW, vec_splat(0.0f), 127.0f / at_most(largest, 0x1.fffffep127f));
}

// saturate(round(x · inverse_scale + shift)), from 0 to 255. Adding 2²³ rounds to nearest even, into the lowest bits.
FORMULA vec_bits quantise_to_u8(vec x, float inverse_scale, float shift) {
    const vec scaled = vec_fma(x, vec_splat(inverse_scale), vec_splat(shift));
    return as_bits(at_most(at_least(scaled, 0.0f), 255.0f) + 0x1p23f) & 0xFFU;
}

// saturate(round(x · inverse_scale)), as the bits of an int8 or a uint8. A NaN gives 0.
FORMULA vec_bits quantise_to_byte(vec x, float inverse_scale, bool is_signed) {
    const vec scaled = x * inverse_scale;
    const vec bounded = at_most(at_least(scaled, is_signed ? -128.0f : 0.0f), is_signed ? 127.0f : 255.0f);
    return bits_select(scaled == scaled, as_bits(bounded + 0x1.8p23f) & 0xFFU, bits_splat(0));
}

FORMULA vec dequantise_byte(vec_bits byte, float scale, bool is_signed) {
    const uint32_t sign = is_signed ? 0x80U : 0U;
    return vec_from_signed((byte ^ sign) - sign) * scale;
}

FORMULA vec dequantise_u8(vec integer, float inverse_scale, float shift) { return (integer - shift) / inverse_scale; }

// A static shift is split in two. Its whole part comes off the integers exactly, whereas in floating point it would
// cancel the sums' low bits.
FORMULA int whole_shift_of(float shift) { return (int)(shift < 0.0f ? 0.0f : shift > 255.0f ? 255.0f : shift); }

// Adds what an integer dot product stands for to `before`. `dot` is over inputs less the shift's whole part, and
// `shift_rest` is that whole part less the shift.
FORMULA vec add_dequantised(vec before, vec_bits dot, vec weight_sum, float shift_rest, vec weight_scale,
                            float input_scale) {
    return vec_fma(vec_fma(weight_sum, vec_splat(shift_rest), vec_from_signed(dot)), weight_scale * input_scale,
                   before);
}
