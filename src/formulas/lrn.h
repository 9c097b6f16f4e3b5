// Local response normalisation, given the sum of squares over an element's window.
#pragma once

#include "core/compiler.h"
#include "formulas/exponential.h"

typedef struct lrn_constants {
    float scale; // alpha / n
    float beta, k;
} lrn_constants;

FORMULA vec lrn_base(lrn_constants constants, vec squares) {
    return horner(squares, vec_splat(constants.scale), constants.k);
}

// base^−¾ for a normal, positive base, within 3e-7. A guess r at base^−¼ comes from the bits, and is off by a factor of
// (1 − e)^¼, where e = 1 − base·r⁴ is under 0.13. Two square roots and a quotient would queue for one divider.
FORMULA vec inverse_three_quarters(vec base) {
    const vec r = as_vec(0x4F581000U - (as_bits(base) >> 2)), square = r * r;
    const vec e = horner(-(base * square), square, 1.0f);
    const vec high = horner(horner(vec_splat(0.548253238f), e, 0.576010764f), e, 0.601478398f);
    return square * r * horner(horner(horner(high, e, 0.656180143f), e, 0.750000119f), e, 1.00000012f);
}

// Its sign bit is set unless x is normal and positive.
FORMULA vec_bits outside_normal(vec x) { return (as_bits(x) - 0x00800000U) | (as_bits(x) + 0x00800000U); }

// x · base^−beta
FORMULA vec lrn_scale(vec x, vec base, float beta) {
    if (beta == 0.5f) return x / vec_sqrt(base);
    if (beta != 0.75f) return x * power(base, -beta);
    const vec usual = x * inverse_three_quarters(base);
    if (!any_bit(outside_normal(base), 0x80000000U)) return usual;
    const vec root = vec_sqrt(base);
    return vec_select(outside_normal(base) >> 31 != 0U, x / (root * vec_sqrt(root)), usual);
}

// An element's *ratio*, as Caffe calls it: dy · x · base^(−beta − 1). It reaches every element of its window.
FORMULA vec lrn_ratio(vec scaled_dy, vec x, vec base) { return scaled_dy * x / base; }

FORMULA vec lrn_gradient(lrn_constants constants, vec scaled_dy, vec x, vec ratios) {
    return vec_fma(x * (-2.0f * constants.scale * constants.beta), ratios, scaled_dy);
}
