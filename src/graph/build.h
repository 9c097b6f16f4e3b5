// Operations on values. Each checks its operands, works out the result's shape and layout, and emits primitives.
#pragma once

#include "graph/constants.h"
#include "graph/shapes.h"

// views.c

// A new buffer whose axes lie in memory in the order of those of `like`, which has the same rank.
value isobit_new_like(graph *g, isobit_type type, dims shape, value like);

dims isobit_common_shape(graph *g, dims a, dims b);
value isobit_broadcast(graph *g, value x, dims shape);
value isobit_transposed(graph *g, value x, dims order);

// These copy only if they must.
value isobit_reshaped(graph *g, value x, dims shape);
value isobit_row_major(graph *g, value x);

void isobit_expect_type(graph *g, const char *role, value x, isobit_type type);
void isobit_expect_rank(graph *g, const char *role, value x, int lowest, int highest);
void isobit_expect_shape(graph *g, const char *role, value x, dims shape); // An absent x passes.

// movement.c

// x is broadcast to y's shape.
void isobit_copy(graph *g, value y, value x);
value isobit_concat(graph *g, const value *parts, int64_t count, int axis);

// Writes x into y from index `before` on, and `fill` around it. What falls outside y is left out.
void isobit_pad_into(graph *g, value y, value x, dims before, value fill);

// As the primitives, but x and the index are broadcast to each other.
value isobit_gather(graph *g, value x, value index);
void isobit_scatter(graph *g, map_op op, value y, value x, value index);

// As NumPy's take.
value isobit_take(graph *g, value x, int axis, value index);

// elementwise.c

// The operands broadcast, and those that the op does not take are absent.
value isobit_map(graph *g, map_op op, value a, value b, value c);
value isobit_cast(graph *g, value x, isobit_type type);

// An op in f32 whose operands and result may each be bytes instead. Bytes take only integers within their range.
value isobit_mixed_map(graph *g, map_op op, isobit_type type, value a, value b);

// The number is rounded to f32 first.
value isobit_scalar(graph *g, isobit_type type, double number);

// Whether x is a constant whose elements are all +0.
bool isobit_is_zero(graph *g, value x);

// 0, 1, 2 and so on, in int64.
value isobit_iota(graph *g, int64_t count);

static inline value real(graph *g, double number) { return isobit_scalar(g, ISOBIT_F32, number); }
static inline value integer(graph *g, int64_t number) { return isobit_literal(g, ISOBIT_I64, (dims){0}, &number); }
static inline value zero_like(graph *g, value x) { return isobit_scalar(g, x.type, 0); }
static inline value unary(graph *g, map_op op, value a) { return isobit_map(g, op, a, NO_VALUE, NO_VALUE); }
static inline value binary(graph *g, map_op op, value a, value b) { return isobit_map(g, op, a, b, NO_VALUE); }
static inline value add(graph *g, value a, value b) { return binary(g, OP_ADD, a, b); }
static inline value sub(graph *g, value a, value b) { return binary(g, OP_SUB, a, b); }
static inline value mul(graph *g, value a, value b) { return binary(g, OP_MUL, a, b); }
static inline value divide(graph *g, value a, value b) { return binary(g, OP_DIV, a, b); }
static inline value less(graph *g, value a, value b) { return binary(g, OP_LESS, a, b); }
static inline value equal(graph *g, value a, value b) { return binary(g, OP_EQUAL, a, b); }
static inline value where(graph *g, value condition, value a, value b) {
    return isobit_map(g, OP_SELECT, condition, a, b);
}
static inline value multiply_add(graph *g, value a, value b, value c) { return isobit_map(g, OP_FMA, a, b, c); }

static inline value clamped(graph *g, value x, double low, double high) {
    return binary(g, OP_MIN, binary(g, OP_MAX, x, isobit_scalar(g, x.type, low)), isobit_scalar(g, x.type, high));
}

// From f32 whole numbers to int8 or uint8. A NaN becomes the lowest value, as in ONNX Runtime.
static inline value saturated(graph *g, value x, isobit_type type) {
    const value lowest = real(g, type == ISOBIT_I8 ? -128 : 0), highest = real(g, type == ISOBIT_I8 ? 127 : 255);
    x = binary(g, OP_MIN, where(g, less(g, lowest, x), x, lowest), highest);
    return isobit_mixed_map(g, OP_IDENTITY, type, x, NO_VALUE);
}

// reductions.c

// The reduced axes stay, with a size of 1.
value isobit_reduce(graph *g, map_op op, value x, axis_set axes);
value isobit_cumsum(graph *g, value x, int axis);

typedef struct top_elements {
    value values, indices;
} top_elements;

top_elements isobit_top(graph *g, value x, int axis, int64_t count, bool largest);

// products.c

// Packs b[batch…, n, k] and an optional bias[batch…, n] for the GEMM.
value isobit_pack(graph *g, value b, value bias, isobit_type precision);

// y[batch…, m…, n] = bias[batch…, n] + Σ a[batch…, m…, k…] · b[batch…, n, k…]. The bias may be absent. A constant b is
// stored in `precision`. If b is int8, a holds floats from 0 to 255, and y is their exact int32 product.
void isobit_contract(graph *g, value y, value a, value b, value bias, int batch_axes, isobit_type precision);

// Sums over the last `k_axes` of a and b, which have one rank. Their other axes broadcast, and the bias to b's.
value isobit_product(graph *g, value a, value b, int k_axes, value bias);

// As NumPy's.
value isobit_matmul(graph *g, value a, value b, value bias);

// convolution.c. Tensors are [batch, channels, space…].

enum { MAX_SPATIAL_AXES = 3 };

typedef struct window_axis {
    int64_t taps, stride, dilation;
    int64_t before; // The padding in front, which may be negative.
    int64_t outputs;
    value first_output; // In a stream along this axis, its number in the whole run.
} window_axis;

typedef struct window {
    int axes;
    window_axis along[MAX_SPATIAL_AXES];
} window;

// The view [batch, outputs…, taps…, channels] of x, padded with `fill`.
value isobit_windows(graph *g, value x, const window *w, value fill);

// The weights are [outputs, inputs of a group, taps…].
value isobit_convolve(graph *g, value x, value weights, value bias, int64_t groups, const window *w, value fill);

// The weights are [inputs, outputs of a group, taps…], and the window's `before` is cut from the result.
value isobit_convolve_transposed(graph *g, value x, value weights, value bias, int64_t groups, const window *w);

// The op is OP_ADD or OP_MAX.
value isobit_pool(graph *g, map_op op, value x, const window *w);

// winograd.c

// It rounds differently, so this depends on nothing but the model.
bool isobit_suits_winograd(const graph *g, value weights, int64_t groups, const window *w);

// y and the padded input have their channels last.
void isobit_convolve_winograd(graph *g, value y, value padded, value weights, value bias, const window *w);

// fourier.c

// The unscaled transform of x[…, n, real and imaginary].
value isobit_fourier(graph *g, value x, bool inverse);
