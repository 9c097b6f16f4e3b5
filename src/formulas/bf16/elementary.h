// The elementary functions of a bfloat16.
//
// These polynomials are not minimax fits. Each comes from a linear program with a constraint for every input: that the
// result lie among the numbers which round to the right bf16. That saves a degree or two. The only proof is to try all
// 65,536 inputs, so run `isobit check bf16` after any change.
#pragma once

#include "formulas/bf16/rounding.h"

#include <isobit/constants.h>

// Coefficients, from the highest power down. tools/fit_bf16.py writes these lines.
#define EXP_FIT 0.009572464f, 0.055831958f, 0.24022199f, 0.6931272f, 1.0000023f
#define EXP2_FIT 0.010023518f, 0.05684211f, 0.24044786f, 0.69308364f, 0.99999094f
#define EXP10_FIT 0.009830701f, 0.05578738f, 0.24018589f, 0.6931433f, 0.9999995f
#define SIGMOID_FIT 0.0060424553f, 0.05500527f, 0.24072155f, 0.69317144f, 0.9999983f
#define TANH_NUMERATOR_FIT 0.00088203227f, 0.10793616f, 0.9999861f
#define TANH_DENOMINATOR_FIT 0.014669277f, 0.44122067f, 1.0f
#define LOG_FIT -0.030818118f, 0.30498517f, -1.2913147f, 3.0649047f, -4.5349946f, 4.0073586f, -1.5201211f
#define LOG2_FIT 0.039055165f, -0.37413523f, 1.509513f, -3.3796515f, 3.9736738f, -1.7684553f
#define LOG10_FIT 0.013280051f, -0.123489976f, 0.48483217f, -1.059151f, 1.2243004f, -0.53977156f
#define SQRT_FIT 0.20635407f, -0.8826142f, 1.6746736f
#define RSQRT_FIT 0.31514633f, -1.128687f, 1.8136617f
#define MODERATE_SINE_FIT -0.00018734731f, 0.008323404f, -0.16666915f, 1.0000004f
#define ANY_SINE_FIT 3.3901679e-06f, -0.00020179179f, 0.008338334f, -0.16666883f

FORMULA vec quadratic(vec x, float a, float b, float c) { return horner(horner(vec_splat(a), x, b), x, c); }
FORMULA vec cubic(vec x, float a, float b, float c, float d) { return horner(quadratic(x, a, b, c), x, d); }
FORMULA vec quartic(vec x, float a, float b, float c, float d, float e) { return horner(cubic(x, a, b, c, d), x, e); }

FORMULA vec quintic(vec x, float a, float b, float c, float d, float e, float f) {
    return horner(quartic(x, a, b, c, d, e), x, f);
}

FORMULA vec sextic(vec x, float a, float b, float c, float d, float e, float f, float g) {
    return horner(quintic(x, a, b, c, d, e, f), x, g);
}

// An exponential is mantissa · 2^exponent. `power` is that power of two, where f32 has it.
typedef struct exponential_parts {
    vec mantissa, exponent, power;
} exponential_parts;

FORMULA float log2_of_base(isobit_bf16_function function) {
    return function == ISOBIT_BF16_EXP2 ? 1.0f : function == ISOBIT_BF16_EXP10 ? 3.32192802f : 1.44269502f;
}

// 2ʳ for |r| ≤ ½, as each function needs it.
FORMULA vec small_exp2(isobit_bf16_function function, vec r) {
    switch (function) {
    case ISOBIT_BF16_EXP: return quartic(r, EXP_FIT);
    case ISOBIT_BF16_EXP2: return quartic(r, EXP2_FIT);
    case ISOBIT_BF16_EXP10: return quartic(r, EXP10_FIT);
    default: return quartic(r, SIGMOID_FIT);
    }
}

FORMULA exponential_parts exponential_for(isobit_bf16_function function, vec x) {
    x = x + 0x1p-40f; // Too small to show, but no subnormal is left.
    const vec factor = vec_splat(log2_of_base(function));
    const vec rounded = horner(x, factor, EXPONENT_ROUNDER), n = rounded - EXPONENT_ROUNDER;
    const exponential_parts e = {small_exp2(function, vec_fma(x, factor, -n)), n, power_of_two(rounded)};
    return e;
}

FORMULA vec_bits bf16_exp(isobit_bf16_function function, vec x, bool general) {
    const float highest = 128.0f / log2_of_base(function), lowest = -140.0f / log2_of_base(function);
    const exponential_parts e = exponential_for(function, general ? at_least(at_most(x, highest), lowest) : x);
    return general ? unless_nan(x, round_size(e.mantissa, e.exponent, false)) : nearest(e.mantissa * e.power);
}

// eˣ / (1 + eˣ). Near zero that is ½ + x/4, often a tie, less a cube too small for f32; a lower slope stands in for it.
FORMULA vec_bits bf16_sigmoid(vec x, bool general) {
    const exponential_parts e = exponential_for(ISOBIT_BF16_SIGMOID, general ? at_least(at_most(x, 20.0f), -97.0f) : x);
    const vec ratio = e.mantissa / horner(e.mantissa, general ? two_to(at_least(e.exponent, -40.0f)) : e.power, 1.0f);
    const vec_bits distant = general ? unless_nan(x, round_size(ratio, e.exponent, false)) : nearest(ratio * e.power);
    return bits_select(vec_abs(x) < 0x1p-5f, nearest(horner(x + 0x1p-40f, vec_splat(0.2498f), 0.5f)), distant);
}

// The addend is far too small to see, but keeps the square normal.
FORMULA vec square_of(vec x) { return horner(x, x, 0x1p-60f); }

// Under this, sin x and tanh x both round to x.
#define LINEAR_LIMIT 0x1p-4f

FORMULA vec tanh_of(vec x) {
    const vec bounded = at_least(at_most(x, 4.0f), -4.0f), square = square_of(bounded);
    return bounded * quadratic(square, TANH_NUMERATOR_FIT) / quadratic(square, TANH_DENOMINATOR_FIT);
}

FORMULA vec_bits bf16_tanh(vec x, bool general) {
    if (!general) return nearest(tanh_of(x));
    const vec_mask tiny = vec_abs(x) < LINEAR_LIMIT;
    return bits_select(tiny, as_bits(x), unless_nan(x, nearest(tanh_of(vec_select(tiny, vec_splat(0.0f), x)))));
}

// The logarithm of a positive normal x, less what was added to its bits. As an integer, x is already a broken line
// through the logarithm's values at the powers of two. A polynomial in the mantissa adds the arch between them, and is
// exactly zero at 1.
FORMULA vec normal_log(isobit_bf16_function function, vec x, vec_bits lifted_by) {
    const vec line = vec_from_signed(as_bits(x) - ONE_BITS - lifted_by),
              m = as_vec((as_bits(x) & FRACTION_BITS) | ONE_BITS);
    if (function == ISOBIT_BF16_LOG2) return vec_fma(line, vec_splat(0x1p-23f), quintic(m, LOG2_FIT));
    if (function == ISOBIT_BF16_LOG10) return vec_fma(line, vec_splat(0.30103001f * 0x1p-23f), quintic(m, LOG10_FIT));
    return vec_fma(line, vec_splat(0.693147182f * 0x1p-23f), sextic(m, LOG_FIT));
}

FORMULA vec_bits bf16_log(isobit_bf16_function function, vec x, bool general) {
    if (!general) return nearest(normal_log(function, x, bits_splat(0)));
    const vec_mask subnormal = bits_below(as_bits(x), NORMAL_BITS);
    const vec logarithm = normal_log(function, vec_select(subnormal, lift_subnormal(as_bits(x)), x),
                                     bits_select(subnormal, bits_splat(149U << 23), bits_splat(0)));
    const vec_bits at_edge = bits_select(as_bits(x) == INFINITY_BITS, as_bits(x), bits_splat(NAN_BITS));
    return bits_select(size_bits(x) == 0U, bits_splat(SIGN_BIT | INFINITY_BITS),
                       bits_select(as_bits(x) < INFINITY_BITS, nearest(logarithm), at_edge));
}

// Halving the bits gives 1/√x within 9%, and a polynomial in the guess's square corrects that.
FORMULA vec normal_root(vec x, bool inverse) {
    const vec guess = as_vec(0x5F3F0000U - (as_bits(x) >> 1)), root = x * guess;
    return inverse ? guess * quadratic(root * guess, RSQRT_FIT) : root * quadratic(root * guess, SQRT_FIT);
}

// The hardware's root is slower, but knows the special values. No root of an 8-bit number is within 2⁻¹⁹ of a tie, so
// it may be a few ulps out, as OpenCL allows.
FORMULA vec_bits bf16_root(vec x, bool inverse, bool general) {
    if (!general) return nearest(normal_root(x, inverse));
    const vec_mask subnormal = bits_below(size_bits(x), NORMAL_BITS);
    const vec lifted = as_vec(as_bits(lift_subnormal(as_bits(x) << 1)) | sign_bit(x));
    const vec root = vec_sqrt(vec_select(subnormal, lifted, x));
    const vec scale = vec_select(subnormal, vec_splat(inverse ? 0x1p75f : 0x1p-75f), vec_splat(1.0f));
    return unless_nan(root, nearest(inverse ? scale / root : scale * root));
}

// For |x| under 2¹⁷. What is left after a whole number of half turns is within ±π/2, and an odd number flips the sign.
// The cosine is a quarter turn ahead. Both parts of π are positive, which lets −0 through.
FORMULA vec_bits moderate_sine(vec x, bool cosine) {
    const vec ratio = horner(x, vec_splat(0.318309873f), cosine ? 0.5f : 0x1.8p23f);
    const vec rounded = cosine ? ratio + 0x1.8p23f : ratio, whole = rounded - 0x1.8p23f;
    const vec count = cosine ? whole - 0.5f : whole;
    const vec r = vec_fma(count, vec_splat(-1.50995803e-7f), vec_fma(count, vec_splat(-3.1415925f), x));
    return nearest(r * cubic(square_of(r), MODERATE_SINE_FIT)) ^ as_bits(rounded) << 31;
}

// The 32 bits that start `skip` bits into two words.
FORMULA vec_bits bit_window(vec_bits high, vec_bits low, vec_bits skip) {
    return high << skip | low >> 1 >> (31U - skip);
}

#ifndef LOOKUP_TABLE // OpenCL C has no static variables.
#define LOOKUP_TABLE static const
#endif

// The fraction of a turn in an angle of 2⁻²⁵ or more, in units of 2⁻³², after Payne and Hanek. The angle is an 8-bit
// integer times a power of two, and the power picks the bits of 1/2π that matter: those before them make whole turns,
// and those after are too small.
FORMULA vec_bits turn_of(vec size) {
    LOOKUP_TABLE uint32_t turns[10] = {0, 0x28BE60DBU, 0x9391054AU, 0x7F09D5F4U, 0x7D4D3770U, 0x36D8A566U, 0x4F10E410U};
    const vec_bits integer = (as_bits(size) >> 16 & 0x7FU) | 0x80U, skip = (as_bits(size) - POWER_BITS(-25)) >> 23;
    const vec_bits middle = bits_lookup(turns + 1, skip >> 5);
    const vec_bits high = bit_window(bits_lookup(turns, skip >> 5), middle, skip & 31U);
    const vec_bits low = bit_window(middle, bits_lookup(turns + 2, skip >> 5), skip & 31U);
    return integer * high + (integer * (low >> 8) >> 24);
}

FORMULA vec_bits any_sine(vec size, bool cosine) {
    const uint32_t quarter = 1U << 30;
    const vec_bits turn = turn_of(size) + (cosine ? quarter : 0U);
    const vec r = vec_from_signed(turn << 1) * (3.14159274f * 0x1p-32f), square = r * r;
    return nearest(vec_fma(cubic(square, ANY_SINE_FIT), r * square, r)) ^ ((turn + quarter) & SIGN_BIT);
}

FORMULA vec_bits bf16_sine(vec x, bool cosine, bool general) {
    if (!general) return moderate_sine(x, cosine);
    const vec size = at_least(vec_abs(x), 0x1p-12f);
    const vec_bits rounded = any_sine(size, cosine);
    const vec_bits finite = cosine ? rounded : bits_select(size < LINEAR_LIMIT, as_bits(x), rounded ^ sign_bit(x));
    return bits_select(size < INFINITY, finite, bits_splat(NAN_BITS));
}
