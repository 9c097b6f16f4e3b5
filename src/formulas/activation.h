// Activations and their derivatives. Each passes a NaN on.
#pragma once

#include "core/compiler.h"
#include "formulas/exponential.h"

#include <isobit/activation.h>

FORMULA vec within(vec x, float limit) { return at_most(at_least(x, -limit), limit); }

// dividend / divisor, for the divisors below: they lie between 1 and 2¹²⁶, and are exactly 2 if the dividend is tiny.
// There CUDA's division never needs its slow path, and leaving out that branch lets several divisions overlap.
// tests/cuda/quotients.cu compares the two for every input of each activation.
#ifdef __CUDACC__
FORMULA vec quotient(vec dividend, vec divisor) {
    const vec guess = hardware_reciprocal(divisor), inverse = vec_fma(vec_fma(-divisor, guess, 1.0f), guess, guess);
    const vec estimate = dividend * inverse;
    const vec excess = fminf(vec_fma(divisor, estimate, -dividend), 0x1p127f); // Finite even if the dividend is not.
    return vec_fma(-inverse, excess, estimate);
}
#else
FORMULA vec quotient(vec dividend, vec divisor) { return dividend / divisor; }
#endif

// Clamping x keeps e⁻ˣ and its reciprocal normal. Whatever σ(x) multiplies must stop growing at the same place.
FORMULA vec logistic_floor(vec x) { return at_least(x, -87.0f); }

// 1 + e⁻ˣ
FORMULA vec logistic_divisor(vec x) { return exp_plus(split_exp(-at_most(logistic_floor(x), 87.0f)), 1.0f); }

// e²ˣ, up to where tanh is ±1.
FORMULA exponential tanh_exponential(vec x) { return split_exp(within(x + x, 20.0f)); }

// A kernel whose gates are rounded to 11 bits or fewer defines this, and gives up the CPU's bits.
#ifdef APPROXIMATE_GATES
FORMULA vec sigmoid(vec x) { return horner(hardware_tanh(0.5f * x), vec_splat(0.5f), 0.5f); }
FORMULA vec hyperbolic_tangent(vec x) { return hardware_tanh(x); }
#else
FORMULA vec sigmoid(vec x) { return quotient(vec_splat(1.0f), logistic_divisor(x)); }

FORMULA vec hyperbolic_tangent(vec x) {
    const exponential e = tanh_exponential(x);
    return quotient(exp_plus(e, -1.0f), exp_plus(e, 1.0f));
}
#endif

FORMULA vec silu(vec x) { return quotient(logistic_floor(x), logistic_divisor(x)); }

// `logistic` is σ(x).
FORMULA vec silu_slope_given(vec x, vec logistic) {
    return logistic * horner(logistic_floor(x), 1.0f - logistic, 1.0f);
}
FORMULA vec silu_slope(vec x) { return silu_slope_given(x, sigmoid(x)); }

typedef struct normal_distribution {
    vec density, cumulative;
} normal_distribution;

// The tail beyond |x| is the bell curve times a polynomial in 1 / (1 + 0.28·|x|), within 4e-8. Computing the tail, not
// erf, keeps small results accurate in relative terms too.
FORMULA normal_distribution standard_normal(vec x) {
    const vec size = at_most(vec_abs(x), 12.0f), t = quotient(vec_splat(1.0f), horner(size, vec_splat(0.28f), 1.0f));
    const vec bell = vec_select(size == 12.0f, vec_splat(0.0f), exp_plus(split_exp(size * size * -0.5f), 0.0f));
    vec sum = horner(horner(vec_splat(-0.100904904f), t, 0.369684309f), t, -0.203955606f);
    sum = horner(horner(horner(sum, t, 0.24206163f), t, 0.0783292204f), t, 0.11478541f);
    const vec tail = bell * (t * sum);
    const normal_distribution normal = {bell * 0.398942280f, vec_select(x > 0.0f, 1.0f - tail, tail)};
    return normal;
}

FORMULA vec gelu(vec x) { return x * standard_normal(x).cumulative; }

FORMULA vec gelu_slope(vec x) {
    const normal_distribution normal = standard_normal(x);
    return vec_fma(x, normal.density, normal.cumulative);
}

FORMULA vec affine(isobit_activation f, vec x) { return horner(x, vec_splat(f.alpha), f.beta); }

// Every kind that a recurrent gate may have.
FORMULA vec activate_gate(isobit_activation f, vec x) {
    switch (f.kind) {
    case ISOBIT_RELU: return at_least(x, 0.0f);
    case ISOBIT_LEAKY_RELU: return vec_select(x < 0.0f, x * f.alpha, x);
    case ISOBIT_SIGMOID: return sigmoid(x);
    case ISOBIT_TANH: return hyperbolic_tangent(x);
    case ISOBIT_AFFINE: return affine(f, x);
    case ISOBIT_HARD_SIGMOID: return at_most(at_least(affine(f, x), 0.0f), 1.0f);
    default: return x;
    }
}

// `above` where x > 0, and `below` where x ≤ 0.
FORMULA vec step_at_zero(vec x, float below, float above) {
    return vec_select(x > 0.0f, vec_splat(above), vec_select(x <= 0.0f, vec_splat(below), x));
}

// The derivative at x, where y = activate_gate(f, x).
FORMULA vec gate_slope(isobit_activation f, vec x, vec y) {
    switch (f.kind) {
    case ISOBIT_RELU: return step_at_zero(x, 0.0f, 1.0f);
    case ISOBIT_LEAKY_RELU: return step_at_zero(x, f.alpha, 1.0f);
    case ISOBIT_SIGMOID: return y * (1.0f - y);
    case ISOBIT_TANH: return horner(-y, y, 1.0f);
    case ISOBIT_AFFINE: return vec_splat(f.alpha);
    case ISOBIT_HARD_SIGMOID: return step_at_zero(y * (1.0f - y), 0.0f, f.alpha);
    default: return vec_splat(1.0f);
    }
}

FORMULA vec activate(isobit_activation f, vec x) {
    return f.kind == ISOBIT_SILU ? silu(x) : f.kind == ISOBIT_GELU ? gelu(x) : activate_gate(f, x);
}

FORMULA vec activation_slope(isobit_activation f, vec x, vec y) {
    return f.kind == ISOBIT_SILU ? silu_slope(x) : f.kind == ISOBIT_GELU ? gelu_slope(x) : gate_slope(f, x, y);
}
