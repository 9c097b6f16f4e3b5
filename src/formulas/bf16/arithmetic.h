// bfloat16 arithmetic, comparison, and rounding to integers.
//
// f32 has more than twice the bits, so a sum, product or quotient rounded first to f32 and then to bf16 is rounded
// as if once. That does not hold for an fma. Here the short forms are right for all operands, if the hardware keeps
// subnormals, and the general forms only do without that.
#pragma once

#include "formulas/bf16/rounding.h"

FORMULA vec negated(vec x) { return as_vec(as_bits(x) ^ SIGN_BIT); }

FORMULA vec_bits exactly(vec x) { return unless_nan(x, as_bits(x)); }
FORMULA vec_bits round_float(vec x) { return unless_nan(x, ties_to_even(as_bits(x))); }

// a + b, cut towards zero, with the last bit set if anything was lost. Rounding that again is rounding once.
FORMULA vec sum_to_odd(vec a, vec b) {
    const vec sum = a + b, b_kept = sum - a, error = (a - (sum - b_kept)) + (b - b_kept);
    const vec_bits cut = as_bits(sum) - ((as_bits(sum) ^ as_bits(error)) >> 31);
    return vec_select(vec_abs(error) > 0.0f, as_vec(cut | 1U), sum);
}

// The mantissa that x has at a larger exponent. So far below, it only matters that something is left.
FORMULA vec mantissa_at(scaled x, vec exponent) { return x.mantissa * two_to(at_least(x.exponent - exponent, -40.0f)); }

FORMULA scaled scaled_sum(scaled a, scaled b) {
    const vec exponent = vec_select(a.exponent > b.exponent, a.exponent, b.exponent);
    return make_scaled(sum_to_odd(mantissa_at(a, exponent), mantissa_at(b, exponent)), exponent);
}

FORMULA scaled scaled_product(scaled a, scaled b) {
    return make_scaled(a.mantissa * b.mantissa, a.exponent + b.exponent);
}

// A quotient of 8-bit numbers is a tie only if it is subnormal, and otherwise stays 2⁻¹⁷ away from one. So it may be a
// few ulps out, as OpenCL allows, provided that rounding it to 19 bits brings the ties back.
FORMULA scaled scaled_quotient(scaled a, scaled b) {
    const vec quotient = a.mantissa / b.mantissa;
    return make_scaled(as_vec(unless_nan(quotient, (as_bits(quotient) + 16U) & ~31U)), a.exponent - b.exponent);
}

// Beside a term that is not small, a subnormal makes no difference.
FORMULA vec_bits bf16_add(vec x, vec y, bool general) {
    if (!general) return round_float(x + y);
    const vec_mask tiny = bits_below(size_bits(x) | size_bits(y), POWER_BITS(-95));
    const vec sum = vec_select(tiny, as_vec(lift(size_bits(x)) | sign_bit(x)), x) +
                    vec_select(tiny, as_vec(lift(size_bits(y)) | sign_bit(y)), y);
    return round_float(vec_select(tiny, as_vec(lower(vec_abs(sum)) | sign_bit(sum)), sum));
}

FORMULA vec_bits bf16_mul(vec x, vec y, bool general) {
    return general ? round_scaled(scaled_product(take_apart(x), take_apart(y))) : round_float(x * y);
}

FORMULA vec_bits bf16_div(vec x, vec y, bool general) {
    return general ? round_scaled(scaled_quotient(take_apart(x), take_apart(y))) : round_float(x / y);
}

// Rounding twice goes wrong only if the first rounding lands on a tie. With a product of 8-bit numbers that takes a z
// far smaller than the product, and then what the sum lost of z comes out exactly.
FORMULA vec_bits round_fma(vec x, vec y, vec z) {
    const vec sum = vec_fma(x, y, z), kept = vec_fma(-x, y, sum);
    const vec lost_size = horner(z - kept, as_vec(sign_bit(sum) | ONE_BITS), 0.0f); // Never −0.
    const vec_mask tie_goes_up = (vec_mask)(as_bits(lost_size) | (as_bits(sum) & 0x10000U)) > 0;
    return unless_nan(sum, as_bits(sum) + bits_select(tie_goes_up, bits_splat(0x8000U), bits_splat(0x7FFFU)));
}

FORMULA vec_bits bf16_fma(vec x, vec y, vec z, bool general) {
    return general ? round_scaled(scaled_sum(scaled_product(take_apart(x), take_apart(y)), take_apart(z)))
                   : round_fma(x, y, z);
}

// A signed integer that grows with x, and has −0 below +0.
FORMULA vec_mask place_in_order(vec x) { return (vec_mask)(as_bits(x) ^ (0U - (as_bits(x) >> 31)) >> 1); }

// x if it is preferred, or else y; but a number before a NaN.
FORMULA vec_bits bf16_choose(vec_mask prefer_x, vec x, vec y) {
    return exactly(vec_select((y != y) | (prefer_x & (x == x)), x, y));
}

// A subnormal has the floor of any other small number with its sign.
FORMULA vec floor_of(vec x, bool general) {
    const vec_mask subnormal = size_bits(x) - 1U < NORMAL_BITS;
    return vec_floor(general ? vec_select(subnormal, as_vec(as_bits(x) | NORMAL_BITS), x) : x);
}

FORMULA vec_bits bf16_floor(vec x, bool general) { return exactly(floor_of(x, general)); }
FORMULA vec_bits bf16_ceil(vec x, bool general) { return exactly(negated(floor_of(negated(x), general))); }
FORMULA vec_bits bf16_rint(vec x) { return exactly(vec_rint(x)); }
FORMULA vec_bits bf16_trunc(vec x) { return exactly(as_vec(as_bits(vec_floor(vec_abs(x))) | sign_bit(x))); }
