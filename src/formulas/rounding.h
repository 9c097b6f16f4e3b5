// Conversions between f32 and the 16-bit types. Nothing here depends on the floating-point mode.
#pragma once

#include "formulas/vec.h"

#define LARGEST_F16 65504.0f

// Shifts right, rounding to nearest with ties to even.
FORMULA vec_bits shift_rounding(vec_bits bits, vec_bits places) {
    const vec_bits odd = bits >> places & 1U, under_half = (bits_splat(1) << (places - 1U)) - 1U;
    return (bits + under_half + odd) >> places;
}

FORMULA vec_bits round_to_bf16(vec x) {
    // Rounding would carry a NaN's payload into its sign, or cut it off and leave an infinity.
    return bits_select(x != x, bits_splat(0x7FC0), shift_rounding(as_bits(x), bits_splat(16)));
}

FORMULA vec widen_bf16(vec_bits narrow) { return as_vec(narrow << 16); }

FORMULA vec_bits round_to_f16(vec x) {
    const vec_bits size = as_bits(x) & 0x7FFFFFFFU, exponent = size >> 23;
    const vec_bits normal = shift_rounding(size - (112U << 23), bits_splat(13));
    const vec_bits places = bits_select(exponent - 101U < 12U, 126U - exponent, bits_splat(25));
    const vec_bits subnormal = shift_rounding((size & 0x7FFFFFU) | 0x800000U, places);
    const vec_bits finite = bits_select(exponent < 113U, subnormal, normal);
    const vec_bits narrow = bits_select(exponent > 142U, bits_splat(0x7C00), finite) | (as_bits(x) >> 16 & 0x8000U);
    return bits_select(x != x, bits_splat(0x7E00), narrow);
}

FORMULA vec widen_f16(vec_bits narrow) {
    const vec_bits size = narrow & 0x7FFFU;
    const vec_bits bias = bits_select(size >= 0x7C00U, bits_splat(224U << 23), bits_splat(112U << 23));
    const vec_bits subnormal = as_bits(vec_from_signed(size) * 0x1p-24f);
    return as_vec(bits_select(size < 0x400U, subnormal, (size << 13) + bias) | (narrow & 0x8000U) << 16);
}
