#include "onnx/operators/activations.h"

static double alpha_of(const invocation *op, float otherwise) { return float_attribute(op, "alpha", otherwise); }

static value lower_relu(graph *g, const invocation *op) {
    const value x = input(op, 0);
    return x.type == ISOBIT_F32 ? unary(g, OP_RELU, x) : binary(g, OP_MAX, x, zero_like(g, x));
}

static value lower_prelu(graph *g, const invocation *op) {
    const value x = input(op, 0), slope = isobit_broadcast(g, input(op, 1), dims_of(x));
    return x.type == ISOBIT_F32 ? binary(g, OP_PRELU, x, slope)
                                : where(g, less(g, x, zero_like(g, x)), mul(g, x, slope), x);
}

static value lower_leaky_relu(graph *g, const invocation *op) {
    return binary(g, OP_PRELU, input(op, 0), real(g, alpha_of(op, 0.01f)));
}
static value lower_thresholded_relu(graph *g, const invocation *op) {
    return thresholded_relu(g, input(op, 0), alpha_of(op, 1));
}
static value lower_elu(graph *g, const invocation *op) { return elu(g, input(op, 0), alpha_of(op, 1)); }
static value lower_softplus(graph *g, const invocation *op) { return softplus(g, input(op, 0)); }
static value lower_softsign(graph *g, const invocation *op) { return softsign(g, input(op, 0)); }
static value lower_mish(graph *g, const invocation *op) {
    return mul(g, input(op, 0), unary(g, OP_TANH, softplus(g, input(op, 0))));
}
static value lower_hard_swish(graph *g, const invocation *op) {
    return mul(g, input(op, 0), hard_sigmoid(g, input(op, 0), 1.0 / 6, 0.5));
}

static value lower_selu(graph *g, const invocation *op) {
    return mul(g, elu(g, input(op, 0), alpha_of(op, 1.67326319f)), real(g, float_attribute(op, "gamma", 1.05070102f)));
}

static value lower_celu(graph *g, const invocation *op) {
    const value x = input(op, 0), alpha = real(g, alpha_of(op, 1));
    return where(g, less(g, x, real(g, 0)), mul(g, unary(g, OP_EXPM1, divide(g, x, alpha)), alpha), x);
}

static value lower_hard_sigmoid(graph *g, const invocation *op) {
    return hard_sigmoid(g, input(op, 0), alpha_of(op, 0.2f), float_attribute(op, "beta", 0.5f));
}

static value lower_shrink(graph *g, const invocation *op) {
    const value x = isobit_cast(g, input(op, 0), ISOBIT_F32), bias = real(g, float_attribute(op, "bias", 0));
    const double limit = float_attribute(op, "lambd", 0.5f);
    const value above = where(g, less(g, real(g, limit), x), sub(g, x, bias), real(g, 0));
    return isobit_cast(g, where(g, less(g, x, real(g, -limit)), add(g, x, bias), above), input(op, 0).type);
}

// The gated forms multiply by a second input.
static value gated(graph *g, const invocation *op, value y) {
    if (op->node->operator->max_inputs == 1) return y;
    isobit_expect_shape(g, "the second input", input(op, 1), dims_of(y));
    return mul(g, y, input(op, 1));
}

static value lower_swish(graph *g, const invocation *op) {
    const value x = input(op, 0);
    const double alpha = alpha_of(op, 1);
    return gated(g, op, alpha == 1 ? unary(g, OP_SILU, x) : mul(g, x, unary(g, OP_SIGMOID, mul(g, x, real(g, alpha)))));
}

// ½·(1 + tanh u) is σ(2u), which does not cancel.
static value lower_gelu(graph *g, const invocation *op) {
    const value x = input(op, 0);
    if (isobit_choice(op, "approximate", "none tanh") == 0) return gated(g, op, unary(g, OP_GELU, x));
    const double scale = 2 * 0.7978845608028654; // 2·√(2/π)
    return gated(g, op,
                 mul(g, x, unary(g, OP_SIGMOID, mul(g, x, affine_of(g, mul(g, x, x), 0.044715 * scale, scale)))));
}

const onnx_operator isobit_onnx_activations[] = {
    {"Relu", lower_relu, 1, .max_outputs = 1},
    {"PRelu", lower_prelu, 2, 1, .oldest_opset = 7},
    {"LeakyRelu", lower_leaky_relu, 1, 1, .attributes = "alpha"},
    {"ThresholdedRelu", lower_thresholded_relu, 1, 1, .attributes = "alpha"},
    {"Elu", lower_elu, 1, 1, .attributes = "alpha"},
    {"Selu", lower_selu, 1, 1, .attributes = "alpha gamma"},
    {"Celu", lower_celu, 1, 1, .attributes = "alpha"},
    {"Softplus", lower_softplus, 1, .max_outputs = 1},
    {"Softsign", lower_softsign, 1, .max_outputs = 1},
    {"Mish", lower_mish, 1, .max_outputs = 1},
    {"HardSigmoid", lower_hard_sigmoid, 1, 1, .attributes = "alpha beta"},
    {"HardSwish", lower_hard_swish, 1, .max_outputs = 1},
    {"Shrink", lower_shrink, 1, 1, .attributes = "bias lambd"},
    {"Swish", lower_swish, 1, 1, .attributes = "alpha"},
    {"SwiGLU", lower_swish, 2, 1, .attributes = "alpha"},
    {"Gelu", lower_gelu, 1, 1, .attributes = "approximate"},
    {"GeGLU", lower_gelu, 2, 1, .attributes = "approximate"},
    {0},
};
