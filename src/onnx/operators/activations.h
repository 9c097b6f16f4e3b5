// The activations that are both operators and choices for a recurrent layer's gates.
#pragma once

#include "onnx/operators.h"

static inline value elu(graph *g, value x, double alpha) {
    return where(g, less(g, x, real(g, 0)), mul(g, unary(g, OP_EXPM1, x), real(g, alpha)), x);
}

static inline value affine_of(graph *g, value x, double alpha, double beta) {
    return multiply_add(g, x, real(g, alpha), real(g, beta));
}
static inline value hard_sigmoid(graph *g, value x, double alpha, double beta) {
    return clamped(g, affine_of(g, x, alpha, beta), 0, 1);
}
static inline value softsign(graph *g, value x) { return divide(g, x, add(g, unary(g, OP_ABS, x), real(g, 1))); }

// Written so that eˣ cannot overflow.
static inline value softplus(graph *g, value x) {
    return add(g, unary(g, OP_RELU, x), unary(g, OP_LOG1P, unary(g, OP_EXP, unary(g, OP_NEG, unary(g, OP_ABS, x)))));
}

static inline value thresholded_relu(graph *g, value x, double alpha) {
    return where(g, less(g, real(g, alpha), x), x, real(g, 0));
}
