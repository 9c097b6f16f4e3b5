// Exponentials and powers, from operations that IEEE 754 defines exactly. The polynomials are minimax fits.
#pragma once

#include "formulas/vec.h"

// Adding this to a float under 2²² rounds it to an integer, and leaves that integer plus f32's exponent bias in the
// lowest bits of the sum.
#define EXPONENT_ROUNDER (0x1.8p23f + 127.0f)

FORMULA vec power_of_two(vec rounded) { return as_vec(as_bits(rounded) << 23); }

// One step of Horner's rule.
FORMULA vec horner(vec sum, vec x, float coefficient) { return vec_fma(sum, x, vec_splat(coefficient)); }

// eʳ − 1 for |r| ≤ ln 2 / 2, within 1.4e-8 relative.
FORMULA vec small_expm1(vec r) {
    const vec square = horner(r, r, 0x1p-100f); // The addend is far too small to see, but keeps the square normal.
    const vec low = horner(vec_splat(0.166665435f), r, 0.49999997f);
    const vec high = horner(horner(vec_splat(0.00138825271f), r, 0.00836652238f), r, 0.0416672006f);
    return vec_fma(vec_fma(high, square, low), square, r);
}

// eˣ = scale · (1 + fraction). Kept apart, the two give eˣ ± 1 in one fma and without cancellation.
typedef struct exponential {
    vec scale, fraction;
} exponential;

// For |x| ≤ 87. A NaN comes out in the fraction.
FORMULA exponential split_exp(vec x) {
    const vec rounded = horner(x, vec_splat(1.44269504f), EXPONENT_ROUNDER), n = rounded - EXPONENT_ROUNDER;
    const vec r = vec_fma(n, vec_splat(1.90465430e-9f), vec_fma(n, vec_splat(-0.693147182f), x));
    const exponential e = {power_of_two(rounded), small_expm1(r)};
    return e;
}

FORMULA vec exp_plus(exponential e, float addend) { return vec_fma(e.scale, e.fraction, e.scale + addend); }

// x = 2^exponent · mantissa, with a mantissa between √½ and √2.
typedef struct binary_split {
    vec exponent, mantissa;
} binary_split;

FORMULA binary_split split_binary(vec x) {
    const vec_mask tiny = x < 0x1p-126f;
    const vec_bits shifted = as_bits(vec_select(tiny, x * 0x1p24f, x)) + (0x3F800000U - 0x3F3504F3U);
    const binary_split parts = {vec_from_signed(shifted >> 23) - vec_select(tiny, vec_splat(151.0f), vec_splat(127.0f)),
                                as_vec((shifted & 0x7FFFFFU) + 0x3F3504F3U)};
    return parts;
}

// x^p for x ≥ 0. The part of p·log₂ x that comes from x's exponent is carried exactly, so the error does not grow
// with x. A result that would be subnormal is zero.
FORMULA vec power(vec x, float p) {
    const binary_split parts = split_binary(x);
    const vec exponent = parts.exponent, mantissa = parts.mantissa;
    const vec s = (mantissa - 1.0f) / (mantissa + 1.0f);
    const vec log2_mantissa = s * horner(horner(vec_splat(0.598975301f), s * s, 0.961470783f), s * s, 2.88539124f);

    const vec_mask extreme = (x == 0.0f) | (x == INFINITY);
    const vec log2_result = vec_select(extreme, exponent * 0x1p100f, exponent + log2_mantissa) * p;
    const vec rounded = log2_result + EXPONENT_ROUNDER, n = rounded - EXPONENT_ROUNDER;
    const vec r = vec_fma(log2_mantissa, vec_splat(p), vec_fma(exponent, vec_splat(p), -n)) * 0.693147182f;
    const vec in_range = (small_expm1(r) + 1.0f) * power_of_two(rounded);
    const vec result = vec_select(n > 127.0f, vec_splat(INFINITY), vec_select(n < -126.0f, vec_splat(0.0f), in_range));
    return vec_select(x >= 0.0f, result, vec_splat(NAN));
}
