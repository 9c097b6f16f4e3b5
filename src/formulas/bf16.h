// bfloat16 math on pairs: two values in each 32-bit word, as they lie in memory, so that no lane is ever shuffled.
//
// A formula has a general form, right for every operand, and a shorter one for ordinary operands. Both give the exact
// result rounded once, so which of them a value gets, because of its neighbours in a vector, cannot show.
#pragma once

#include "formulas/bf16/arithmetic.h"
#include "formulas/bf16/elementary.h"

#include <isobit/constants.h>

// The tests below answer for both halves of a word at once, in their sign bits. The other bits mean nothing.
#define BOTH_SIGNS 0x80008000U

// Whether the size reaches a limit, which is given as the bits of a float.
FORMULA vec_bits reaches(vec_bits pair, uint32_t limit) {
    return (pair & ~BOTH_SIGNS) + (0x8000U - (limit >> 16)) * 0x10001U;
}

FORMULA vec_bits is_nan(vec_bits pair) { return reaches(pair, INFINITY_BITS + 0x10000U); }
FORMULA vec_bits is_tiny(vec_bits pair, int power) {
    return reaches(pair, 0x10000U) & ~reaches(pair, POWER_BITS(power));
}
FORMULA vec_bits is_huge(vec_bits pair, int power) {
    return reaches(pair, POWER_BITS(power)) & ~reaches(pair, INFINITY_BITS);
}

// The lower half can only disturb the upper when its own answer is yes.
FORMULA vec_bits is_not_positive_normal(vec_bits pair) { return (pair - 0x00800080U) | (pair + 0x00800080U); }

FORMULA vec_bits bf16_fabs(vec_bits pair) { return pair & ~BOTH_SIGNS; }
FORMULA vec_bits bf16_isnan(vec_bits pair) { return (is_nan(pair) & BOTH_SIGNS) >> 15; }

// Whether the general form does no more than keep subnormals away from the hardware.
FORMULA bool is_arithmetic(isobit_bf16_function function) {
    return function >= ISOBIT_BF16_ADD || function == ISOBIT_BF16_CEIL || function == ISOBIT_BF16_FLOOR;
}

FORMULA vec_bits needs_general_form(isobit_bf16_function function, vec_bits x, vec_bits y, vec_bits z) {
    switch (function) {
    case ISOBIT_BF16_EXP10: return reaches(x, POWER_BITS(5));
    case ISOBIT_BF16_EXP:
    case ISOBIT_BF16_EXP2:
    case ISOBIT_BF16_SIGMOID: return reaches(x, POWER_BITS(6));
    case ISOBIT_BF16_COS:
    case ISOBIT_BF16_SIN: return is_tiny(x, -125) | reaches(x, POWER_BITS(17));
    case ISOBIT_BF16_LOG:
    case ISOBIT_BF16_LOG10:
    case ISOBIT_BF16_LOG2:
    case ISOBIT_BF16_RSQRT:
    case ISOBIT_BF16_SQRT: return is_not_positive_normal(x);
    case ISOBIT_BF16_TANH: return is_tiny(x, -125) | is_nan(x);
    case ISOBIT_BF16_CEIL:
    case ISOBIT_BF16_FLOOR: return is_tiny(x, -126);
    case ISOBIT_BF16_ADD:
    case ISOBIT_BF16_SUB: return is_tiny(x | y, -95);
    case ISOBIT_BF16_MUL: return is_tiny(x, -63) | is_tiny(y, -63);
    case ISOBIT_BF16_DIV: return is_tiny(x, -62) | is_tiny(y, -62) | is_huge(y, 62);
    case ISOBIT_BF16_FMA: return is_tiny(x, -55) | is_tiny(y, -55) | is_tiny(z, -110);
    default: return bits_splat(0);
    }
}

FORMULA vec_bits bf16_single(isobit_bf16_function function, vec x, vec y, vec z, bool general) {
    switch (function) {
    case ISOBIT_BF16_CEIL: return bf16_ceil(x, general);
    case ISOBIT_BF16_COS: return bf16_sine(x, true, general);
    case ISOBIT_BF16_EXP:
    case ISOBIT_BF16_EXP10:
    case ISOBIT_BF16_EXP2: return bf16_exp(function, x, general);
    case ISOBIT_BF16_FLOOR: return bf16_floor(x, general);
    case ISOBIT_BF16_LOG:
    case ISOBIT_BF16_LOG10:
    case ISOBIT_BF16_LOG2: return bf16_log(function, x, general);
    case ISOBIT_BF16_RINT: return bf16_rint(x);
    case ISOBIT_BF16_RSQRT: return bf16_root(x, true, general);
    case ISOBIT_BF16_SIGMOID: return bf16_sigmoid(x, general);
    case ISOBIT_BF16_SIN: return bf16_sine(x, false, general);
    case ISOBIT_BF16_SQRT: return bf16_root(x, false, general);
    case ISOBIT_BF16_TANH: return bf16_tanh(x, general);
    case ISOBIT_BF16_TRUNC: return bf16_trunc(x);
    case ISOBIT_BF16_ADD: return bf16_add(x, y, general);
    case ISOBIT_BF16_SUB: return bf16_add(x, negated(y), general);
    case ISOBIT_BF16_MUL: return bf16_mul(x, y, general);
    case ISOBIT_BF16_DIV: return bf16_div(x, y, general);
    case ISOBIT_BF16_FMIN: return bf16_choose(place_in_order(x) < place_in_order(y), x, y);
    case ISOBIT_BF16_FMAX: return bf16_choose(place_in_order(x) > place_in_order(y), x, y);
    default: return bf16_fma(x, y, z, general);
    }
}

// Operands that the function does not take are ignored. isnan gives 0 or 1 in each half.
FORMULA vec_bits bf16_pairs_in_form(isobit_bf16_function function, vec_bits x, vec_bits y, vec_bits z, bool general) {
    if (function == ISOBIT_BF16_FABS) return bf16_fabs(x);
    if (function == ISOBIT_BF16_ISNAN) return bf16_isnan(x);
    const uint32_t upper = 0xFFFF0000U;
    const vec_bits low = bf16_single(function, as_vec(x << 16), as_vec(y << 16), as_vec(z << 16), general);
    const vec_bits high = bf16_single(function, as_vec(x & upper), as_vec(y & upper), as_vec(z & upper), general);
    return low >> 16 | (high & upper);
}

FORMULA vec_bits bf16_pairs(isobit_bf16_function function, vec_bits x, vec_bits y, vec_bits z) {
    if (UNLIKELY(any_bit(needs_general_form(function, x, y, z), BOTH_SIGNS)))
        return bf16_pairs_in_form(function, x, y, z, true);
    return bf16_pairs_in_form(function, x, y, z, false);
}
