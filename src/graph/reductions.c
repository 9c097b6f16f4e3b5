// Operations along axes.
#include "graph/build.h"

// The result of reducing nothing.
static value neutral(graph *g, map_op op, isobit_type type) {
    if (op == OP_ADD || op == OP_MUL) return isobit_scalar(g, type, op == OP_MUL);
    if (type == ISOBIT_F32) return real(g, op == OP_MAX ? -INFINITY : INFINITY);
    const bool is_signed = type != ISOBIT_U8 && type != ISOBIT_BOOL;
    const int64_t largest = (int64_t)(UINT64_MAX >> (64 - 8 * isobit_type_size(type) + is_signed));
    return isobit_cast(g, integer(g, op == OP_MIN ? largest : is_signed ? -largest - 1 : 0), type);
}

// Sorts the axes from `first` on. The order of its terms does not change a maximum, so they can be read as they lie.
static value by_falling_stride(value x, int first) {
    for (int axis = first + 1; axis < x.rank; axis++)
        for (int at = axis; at > first && x.strides[at - 1] < x.strides[at]; at--) x = moved(x, at, at - 1);
    return x;
}

value isobit_reduce(graph *g, map_op op, value x, axis_set axes) {
    dims shape = dims_of(x);
    for (int axis = 0; axis < x.rank; axis++)
        if (has_axis(axes, axis)) shape.at[axis] = 1;
    if (extent_of(&x, axes) == 0) return isobit_broadcast(g, neutral(g, op, x.type), shape);
    const value y = isobit_new_like(g, x.type, shape, x);
    value lines = with_axes_last(y, axes);
    lines.rank -= POPCOUNT(axes);
    x = with_axes_last(x, axes);
    EMIT(g, reduce, count_of(x), lines, op == OP_MAX || op == OP_MIN ? by_falling_stride(x, lines.rank) : x, op);
    return y;
}

value isobit_cumsum(graph *g, value x, int axis) {
    const value y = isobit_new_like(g, x.type, dims_of(x), x);
    EMIT(g, cumsum, 4 * count_of(x), with_axes_last(y, 1U << axis), with_axes_last(x, 1U << axis));
    return y;
}

top_elements isobit_top(graph *g, value x, int axis, int64_t count, bool largest) {
    CHECK(g, count >= 0 && count <= x.shape[axis], "%" PRId64 " elements are wanted from an axis of %" PRId64, count,
          x.shape[axis]);
    const dims shape = with_size(dims_of(x), axis, count);
    const top_elements top = {isobit_new_value(g, x.type, shape), isobit_new_value(g, ISOBIT_I64, shape)};
    const axis_set along = 1U << axis;
    EMIT(g, top, 4 * count_of(x) * (FLOOR_LOG2(count + 1) + 1), with_axes_last(top.values, along),
         with_axes_last(top.indices, along), with_axes_last(x, along), largest);
    return top;
}
