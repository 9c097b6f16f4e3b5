// Shapes, and the views that need neither a check nor a copy.
#pragma once

#include "core/check.h"
#include "graph/graph.h"

#define DIMS_TEXT(shape) (isobit_shape_text((shape).rank, (shape).at).text)
#define SHAPE_TEXT(x) (isobit_shape_text((x).rank, (x).shape).text)

// The sizes of the axes from `first` up to `end`.
static inline dims dims_between(value x, int first, int end) {
    dims part = {.rank = end - first};
    for (int axis = first; axis < end; axis++) part.at[axis - first] = x.shape[axis];
    return part;
}

static inline dims dims_of(value x) { return dims_between(x, 0, x.rank); }

static inline void check_rank_limit(graph *g, int64_t rank) {
    if (rank > ISOBIT_MAX_RANK)
        UNSUPPORTED(g, "a tensor needs %" PRId64 " axes; expected at most %d", rank, ISOBIT_MAX_RANK);
}

static inline dims joined(graph *g, dims a, dims b) {
    check_rank_limit(g, a.rank + b.rank);
    for (int axis = 0; axis < b.rank; axis++) a.at[a.rank++] = b.at[axis];
    return a;
}

static inline dims with_size(dims shape, int axis, int64_t size) {
    shape.at[axis] = size;
    return shape;
}

static inline bool same_dims(dims a, dims b) {
    return a.rank == b.rank && memcmp(a.at, b.at, (size_t)a.rank * sizeof a.at[0]) == 0;
}

static inline int64_t product_of(dims shape) {
    int64_t product = 1;
    for (int axis = 0; axis < shape.rank; axis++) product = mul_sat(product, shape.at[axis]);
    return product;
}

// `count` elements along an axis, `step` apart. They must exist.
static inline value stepped(value x, int axis, int64_t first, int64_t count, int64_t step) {
    x = slice_of(&x, axis, (range){count ? first : 0, count});
    if (count > 1) x.strides[axis] *= step;
    return x;
}

static inline value sliced(value x, int axis, int64_t first, int64_t count) {
    return stepped(x, axis, first, count, 1);
}
static inline value reversed(value x, int axis) { return stepped(x, axis, x.shape[axis] - 1, x.shape[axis], -1); }
static inline value selected(value x, int axis, int64_t index) { return index_of(&x, axis, index); }
static inline value moved(value x, int from, int to) { return isobit_move_axis(x, from, to); }

// With a new axis that steps over `stride` elements. The caller answers for its reach.
static inline value with_axis(graph *g, value x, int axis, int64_t size, int64_t stride) {
    check_rank_limit(g, x.rank + 1);
    x.shape[x.rank] = size;
    x.strides[x.rank++] = stride;
    return moved(x, x.rank - 1, axis);
}

static inline value unsqueezed(graph *g, value x, int axis) { return with_axis(g, x, axis, 1, 0); }

// The axis becomes [outer, the rest].
static inline value split_axis(graph *g, value x, int axis, int64_t outer) {
    x.shape[axis] /= outer;
    return with_axis(g, x, axis, outer, x.strides[axis] * x.shape[axis]);
}

// Each element once, where x repeats it along an axis.
static inline value without_repeats(value x) {
    for (int axis = 0; axis < x.rank; axis++)
        if (x.strides[axis] == 0) x.shape[axis] = imin(x.shape[axis], 1);
    return x;
}

// The axes outside the set, and then those in it.
static inline value with_axes_last(value x, axis_set axes) {
    for (int axis = x.rank - 1, place = axis; axis >= 0; axis--)
        if (has_axis(axes, axis)) x = moved(x, axis, place--);
    return x;
}
