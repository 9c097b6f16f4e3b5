// Reductions, and the other operators that work along an axis.
#include "onnx/operators.h"

enum { SUM, MEAN, PRODUCT, MAX, MIN, L1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP };

static value sum_of(graph *g, value x, axis_set axes) { return isobit_reduce(g, OP_ADD, x, axes); }

// The largest element is taken out, so that nothing overflows. An infinite one is left in, so that it gives no NaN.
static value log_sum_exp(graph *g, value x, axis_set axes) {
    const value largest = isobit_reduce(g, OP_MAX, x, axes);
    const value shift = where(g, less(g, unary(g, OP_ABS, largest), real(g, INFINITY)), largest, real(g, 0));
    return add(g, unary(g, OP_LOG, sum_of(g, unary(g, OP_EXP, sub(g, x, shift)), axes)), shift);
}

static value reduce_by(graph *g, int kind, value x, axis_set axes) {
    if (x.type != ISOBIT_F32 && (kind == L2 || kind >= LOG_SUM))
        return isobit_cast(g, reduce_by(g, kind, isobit_cast(g, x, ISOBIT_F32), axes), x.type);
    switch (kind) {
    case MEAN: return divide(g, sum_of(g, x, axes), isobit_cast(g, integer(g, extent_of(&x, axes)), x.type));
    case PRODUCT: return isobit_reduce(g, OP_MUL, x, axes);
    case MAX: return isobit_reduce(g, OP_MAX, x, axes);
    case MIN: return isobit_reduce(g, OP_MIN, x, axes);
    case L1: return sum_of(g, unary(g, OP_ABS, x), axes);
    case L2: return unary(g, OP_SQRT, sum_of(g, mul(g, x, x), axes));
    case SUM_SQUARE: return sum_of(g, mul(g, x, x), axes);
    case LOG_SUM: return unary(g, OP_LOG, sum_of(g, x, axes));
    case LOG_SUM_EXP: return log_sum_exp(g, x, axes);
    default: return sum_of(g, x, axes);
    }
}

static value keeping_axes(const invocation *op, value y, axis_set axes) {
    for (int axis = y.rank - 1; axis >= 0 && !int_attribute(op, "keepdims", 1); axis--)
        if (has_axis(axes, axis)) y = selected(y, axis, 0);
    return y;
}

axis_set isobit_reduced_axes(const invocation *op) {
    const int rank = input(op, 0).rank;
    const integers list = isobit_integers(op, "axes", 1);
    return list.count || int_attribute(op, "noop_with_empty_axes", 0) ? isobit_axes(op, list, rank)
                                                                      : axes_from(0, rank);
}

static value lower_reduce(graph *g, const invocation *op) {
    const axis_set axes = isobit_reduced_axes(op);
    return keeping_axes(op, reduce_by(g, op->variant, input(op, 0), axes), axes);
}

static value lower_global_pool(graph *g, const invocation *op) {
    const value x = input(op, 0);
    isobit_expect_rank(g, "the input", x, 2, ISOBIT_MAX_RANK);
    return reduce_by(g, op->variant, x, axes_from(2, x.rank - 2));
}

static value lower_arg(graph *g, const invocation *op) {
    const value x = input(op, 0);
    const int axis = axis_attribute(op, 0, x);
    const bool last = int_attribute(op, "select_last_index", 0);
    const value index = isobit_top(g, last ? reversed(x, axis) : x, axis, 1, op->variant == MAX).indices;
    return keeping_axes(op, last ? sub(g, integer(g, x.shape[axis] - 1), index) : index, 1U << axis);
}

// The results are always sorted, which `sorted` = 0 allows.
static value lower_top_k(graph *g, const invocation *op) {
    const value x = input(op, 0);
    const int64_t count = op->node->opset < 10 ? required_int(op, "k") : isobit_known_integer(op, "K", input(op, 1));
    const top_elements top = isobit_top(g, x, axis_attribute(op, -1, x), count, int_attribute(op, "largest", 1));
    op->outputs[1].x = top.indices;
    return top.values;
}

enum { SOFTMAX, LOG_SOFTMAX, HARDMAX };

static value softmax_along(graph *g, int kind, value x, int axis) {
    if (is_empty(x)) return x;
    if (kind == HARDMAX) {
        const value places = along_axis(g, isobit_iota(g, x.shape[axis]), axis, x.rank);
        return isobit_cast(g, equal(g, places, isobit_top(g, x, axis, 1, true).indices), x.type);
    }
    const value shifted = sub(g, x, isobit_reduce(g, OP_MAX, x, 1U << axis)), powers = unary(g, OP_EXP, shifted);
    if (kind == SOFTMAX) return mul(g, powers, divide(g, real(g, 1), sum_of(g, powers, 1U << axis)));

    // The largest element's 1 is kept out of the sum, so that a probability near 1 keeps its accuracy.
    const value ones = unary(g, OP_FLOOR, powers), more_ones = sub(g, sum_of(g, ones, 1U << axis), real(g, 1));
    return sub(g, shifted, unary(g, OP_LOG1P, add(g, sum_of(g, sub(g, powers, ones), 1U << axis), more_ones)));
}

// Before opset 13, all the axes from the given one on count as one.
static value lower_softmax(graph *g, const invocation *op) {
    const value x = input(op, 0);
    if (op->node->opset >= 13) return softmax_along(g, op->variant, x, axis_attribute(op, -1, x));
    const int axis = axis_attribute(op, 1, x);
    const dims flat = joined(g, dims_between(x, 0, axis), DIMS(product_of(dims_between(x, axis, x.rank))));
    return isobit_reshaped(g, softmax_along(g, op->variant, isobit_reshaped(g, x, flat), axis), dims_of(x));
}

static value lower_cumsum(graph *g, const invocation *op) {
    const value x = input(op, 0);
    const int axis = isobit_axis(op, isobit_known_integer(op, "the axis", input(op, 1)), x.rank);
    const bool backward = int_attribute(op, "reverse", 0);
    value y = isobit_cumsum(g, backward ? reversed(x, axis) : x, axis);
    if (int_attribute(op, "exclusive", 0)) {
        const value inclusive = y;
        y = isobit_new_like(g, x.type, dims_of(x), x);
        isobit_pad_into(g, y, inclusive, with_size((dims){.rank = x.rank}, axis, 1), zero_like(g, x));
    }
    return backward ? reversed(y, axis) : y;
}

#define REDUCE(name, kind) \
    { name, lower_reduce, 2, 1, "axes keepdims noop_with_empty_axes", .variant = (kind) }

const onnx_operator isobit_onnx_reductions[] = {
    REDUCE("ReduceSum", SUM),
    REDUCE("ReduceMean", MEAN),
    REDUCE("ReduceProd", PRODUCT),
    REDUCE("ReduceMax", MAX),
    REDUCE("ReduceMin", MIN),
    REDUCE("ReduceL1", L1),
    REDUCE("ReduceL2", L2),
    REDUCE("ReduceSumSquare", SUM_SQUARE),
    REDUCE("ReduceLogSum", LOG_SUM),
    REDUCE("ReduceLogSumExp", LOG_SUM_EXP),
    {"GlobalAveragePool", lower_global_pool, 1, 1, .variant = MEAN},
    {"GlobalMaxPool", lower_global_pool, 1, 1, .variant = MAX},
    {"ArgMax", lower_arg, 1, 1, "axis keepdims select_last_index", .variant = MAX},
    {"ArgMin", lower_arg, 1, 1, "axis keepdims select_last_index", .variant = MIN},
    {"TopK", lower_top_k, 2, 2, .attributes = "axis k largest sorted"},
    {"Softmax", lower_softmax, 1, 1, "axis", .variant = SOFTMAX},
    {"LogSoftmax", lower_softmax, 1, 1, "axis", .variant = LOG_SOFTMAX},
    {"Hardmax", lower_softmax, 1, 1, "axis", .variant = HARDMAX},
    {"CumSum", lower_cumsum, 2, 1, .attributes = "exclusive reverse"},
    {0},
};
