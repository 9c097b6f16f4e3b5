// The f32 functions of models, for any argument. docs/models.md has their bounds in ulps. The polynomials are Taylor's.
#pragma once

#include "formulas/activation.h"

#define SIGN_BIT 0x80000000U

FORMULA vec with_sign_of(vec size, vec x) { return as_vec(as_bits(size) ^ (as_bits(x) & SIGN_BIT)); }

// As in IEEE 754: a NaN wins, and −0 is less than +0. So the order of a reduction cannot show.
// The two choices differ only for zeros and NaNs, where the union of their bits is the answer.
FORMULA vec minimum(vec a, vec b) {
    return as_vec(as_bits(vec_select(a < b, a, b)) | as_bits(vec_select(b < a, b, a)));
}

FORMULA vec maximum(vec a, vec b) { return -minimum(-a, -b); }

// e^(x + rest), where `rest` is a rounding error of x. Scaling in two halves reaches the subnormals and infinity.
FORMULA vec exp_of_sum(vec x, vec rest) {
    const vec bounded = at_most(at_least(x, -104.0f), 89.0f);
    const vec n = vec_rint(bounded * 1.44269504f), half = vec_floor(0.5f * n);
    const vec r = vec_fma(n, vec_splat(-0.693147182f), bounded) + vec_fma(n, vec_splat(1.90465430e-9f), rest);
    const vec scale = power_of_two(half + EXPONENT_ROUNDER);
    return vec_fma(small_expm1(r), scale, scale) * power_of_two(n - half + EXPONENT_ROUNDER);
}

FORMULA vec exp_of(vec x) { return exp_of_sum(x, vec_splat(0.0f)); }

FORMULA vec expm1_of(vec x) {
    const vec usual = exp_plus(split_exp(within(x, 87.0f)), -1.0f);
    const vec_mask is_large = x > 87.0f;
    const vec y = any_bit((vec_bits)is_large, 1) ? vec_select(is_large, exp_of(x), usual) : usual;
    return vec_select(vec_abs(x) < 0x1p-25f, x, y);
}

// The gates' formula is not exact for the smallest arguments, which a recurrent layer flushes.
FORMULA vec tanh_of(vec x) { return vec_select(vec_abs(x) < 0x1p-13f, x, hyperbolic_tangent(x)); }

typedef struct double_float {
    vec high, low;
} double_float;

// ln x = n·ln 2 + 2·atanh s, where x = 2ⁿ·m and s = (m − 1) / (m + 1). It has about 29 good bits, as a power needs.
FORMULA double_float precise_log(vec x) {
    const binary_split parts = split_binary(x);
    const vec f = parts.mantissa - 1.0f, s = f / (f + 2.0f), z = s * s;
    const vec s_rest = vec_fma(-s, f, vec_fma(s, vec_splat(-2.0f), f)) / (f + 2.0f);
    vec series = horner(horner(vec_splat(2.0f / 11), z, 2.0f / 9), z, 2.0f / 7);
    series = horner(horner(series, z, 2.0f / 5), z, 2.0f / 3);
    const vec from_rest = 2.0f * vec_fma(s_rest, z, s_rest); // The slope of atanh is about 1 + s².
    const vec small = vec_fma(s * z, series, vec_fma(parts.exponent, vec_splat(1.42860677e-6f), from_rest));

    const vec whole = parts.exponent * 0x1.62e4p-1f, large = whole + 2.0f * s; // The product is exact.
    const vec rest = (whole - large) + 2.0f * s + small, high = large + rest;
    const vec_mask ordinary = (x > 0.0f) & (x < INFINITY);
    const vec special = vec_select(x == 0.0f, vec_splat(-INFINITY), vec_select(x < 0.0f, vec_splat(NAN), x));
    const double_float result = {vec_select(ordinary, high, special), (large - high) + rest};
    return result;
}

FORMULA vec log_of(vec x) { return precise_log(x).high; }

// The quotient puts back what adding 1 has lost.
FORMULA vec log1p_of(vec x) {
    const vec sum = 1.0f + x;
    const double_float logarithm = precise_log(sum);
    const vec y = logarithm.high + (logarithm.low + (x - (sum - 1.0f)) / sum);
    return vec_select(vec_abs(x) < 0x1p-25f, x, vec_select((sum > 0.0f) & (sum < INFINITY), y, logarithm.high));
}

// With the special cases of C's pow.
FORMULA vec pow_of(vec x, vec y) {
    const double_float logarithm = precise_log(vec_abs(x));
    const vec product = y * logarithm.high, rest = vec_fma(y, logarithm.low, vec_fma(y, logarithm.high, -product));
    const vec size = exp_of_sum(product, vec_select(vec_abs(product) < 128.0f, rest, vec_splat(0.0f)));
    const vec_mask whole = vec_floor(y) == y, odd = whole & (vec_floor(0.5f * y) != 0.5f * y);
    const vec_mask one = (y == 0.0f) | (x == 1.0f) | ((x == -1.0f) & (vec_abs(y) == INFINITY));
    const vec real = vec_select(odd, with_sign_of(size, x), size);
    return vec_select(one, vec_splat(1.0f),
                      vec_select((x < 0.0f) & (x > -INFINITY) & (whole == 0), vec_splat(NAN), real));
}

FORMULA vec erf_of(vec x) {
    const vec z = horner(x, x, 0x1p-100f); // As in small_expm1.
    vec series = horner(horner(vec_splat(1.64621144e-6f), z, -1.49256504e-5f), z, 1.20553330e-4f);
    series = horner(horner(horner(series, z, -8.54832702e-4f), z, 5.22397763e-3f), z, -2.68661706e-2f);
    series = horner(horner(horner(series, z, 0.112837917f), z, -0.376126389f), z, 0.128379167f);
    const vec tail = standard_normal(vec_abs(x) * -1.41421356f).cumulative;
    return vec_select(vec_abs(x) < 0.8f, vec_fma(x, series, x), with_sign_of(horner(tail, vec_splat(-2.0f), 1.0f), x));
}

// x = quarters·π/2 + r, where |r| ≤ π/4. Only the two lowest bits of `quarters` count.
typedef struct reduced_angle {
    vec r;
    vec_bits quarters;
} reduced_angle;

// Cody and Waite's reduction holds up to here.
#define LARGEST_PLAIN_ANGLE 0x1p15f

FORMULA reduced_angle reduce_angle(vec x) {
    const vec rounded = horner(x, vec_splat(0.636619772f), 0x1.8p23f), n = 0x1.8p23f - rounded;
    const vec r = vec_fma(n, vec_splat(-0x1.777a5cp-25f), vec_fma(n, vec_splat(0x1.921fb6p0f), x));
    const reduced_angle reduced = {vec_fma(n, vec_splat(-0x1.ee59dap-50f), r), as_bits(rounded)};
    return reduced;
}

// Payne and Hanek's reduction, for one larger and finite x ≥ 0. The earlier bits of 2/π would only add whole turns.
FORMULA float reduce_large_angle(float x, uint32_t *quarters) {
    static const uint32_t two_over_pi[] = {0,          0xA2F9836E, 0x4E441529, 0xFC2757D1,
                                           0xF534DDC0, 0xDB629599, 0x3C439041, 0xFE5163AB};
    uint32_t bits, window[3];
    memcpy(&bits, &x, sizeof bits);
    const uint32_t first = (bits >> 23) - 120, word = first / 32;
    for (uint32_t i = 0; i < 3; i++)
        window[i] =
            (uint32_t)(((uint64_t)two_over_pi[word + i] << 32 | two_over_pi[word + i + 1]) >> (32 - first % 32));
    const uint64_t m = (bits & 0x7FFFFFU) | 0x800000U;
    const uint64_t product = (m * window[0] << 32) + m * window[1] + (m * window[2] >> 32);
    *quarters = (uint32_t)((product + ((uint64_t)1 << 61)) >> 62);
    return (float)(int64_t)(product << 2) * 0x1.921fb6p-64f;
}

// The cosine is the sine of one more quarter.
FORMULA vec sine_of_reduced(reduced_angle angle) {
    const vec r = angle.r, z = horner(r, r, 0x1p-100f);
    const vec odd = horner(horner(horner(vec_splat(1.0f / 362880), z, -1.0f / 5040), z, 1.0f / 120), z, -1.0f / 6);
    const vec even = horner(horner(horner(vec_splat(-1.0f / 3628800), z, 1.0f / 40320), z, -1.0f / 720), z, 1.0f / 24);
    const vec size =
        vec_select((angle.quarters & 1U) != 0U, horner(horner(even, z, -0.5f), z, 1.0f), vec_fma(r, z * odd, r));
    return as_vec(as_bits(size) ^ (angle.quarters & 2U) << 30);
}

// An angle near π/4 or π/2 is measured from there, which leaves a tangent under tan(π/8).
FORMULA vec atan_of(vec x) {
    const vec size = vec_abs(x), one = vec_splat(1.0f);
    const vec_mask near = size<0.414213562f, far = size> 2.41421356f;
    const vec eighths = vec_select(near, vec_splat(0.0f), vec_select(far, vec_splat(2.0f), one));
    const vec t = vec_select(near, size, vec_select(far, -one, size - one)) /
                  vec_select(near, one, vec_select(far, size, size + one));
    const vec z = horner(t, t, 0x1p-100f);
    vec series = horner(horner(horner(vec_splat(1.0f / 17), z, -1.0f / 15), z, 1.0f / 13), z, -1.0f / 11);
    series = horner(horner(horner(horner(series, z, 1.0f / 9), z, -1.0f / 7), z, 1.0f / 5), z, -1.0f / 3);
    const vec angle = t + vec_fma(t, z * series, eighths * -0x1.777a5cp-26f);
    return with_sign_of(vec_fma(eighths, vec_splat(0x1.921fb6p-1f), angle), x);
}
