// Operations that only move elements. Constant indices that are evenly spaced become views.
#include "core/overlap.h"
#include "graph/build.h"

void isobit_copy(graph *g, value y, value x) { EMIT(g, copy, count_of(y), y, isobit_broadcast(g, x, dims_of(y))); }

value isobit_concat(graph *g, const value *parts, int64_t count, int axis) {
    value largest = parts[0];
    int64_t total = 0;
    for (int64_t i = 0; i < count; i++) {
        isobit_expect_type(g, "a part", parts[i], parts[0].type);
        isobit_expect_shape(g, "a part", parts[i], with_size(dims_of(parts[0]), axis, parts[i].shape[axis]));
        total = imin(total + parts[i].shape[axis], MAX_SIZE);
        if (count_of(without_repeats(parts[i])) >= count_of(without_repeats(largest))) largest = parts[i];
    }
    if (largest.shape[axis] == total) return largest;
    const value y = isobit_new_like(g, largest.type, with_size(dims_of(largest), axis, total), largest);
    for (int64_t i = 0; i < count; i++)
        if (count_of(parts[i])) isobit_depend(y, parts[i]);
    for (int64_t i = 0, first = 0; i < count; first += parts[i++].shape[axis])
        isobit_copy(g, sliced(y, axis, first, parts[i].shape[axis]), parts[i]);
    return y;
}

void isobit_pad_into(graph *g, value y, value x, dims before, value fill) {
    isobit_expect_type(g, "the padding", fill, x.type);
    isobit_depend(y, x);
    isobit_depend(y, fill);
    for (int axis = 0; axis < x.rank; axis++) {
        const int64_t size = y.shape[axis], first = iclamp(before.at[axis], 0, size);
        const int64_t end = iclamp(before.at[axis] + x.shape[axis], first, size);
        isobit_copy(g, sliced(y, axis, 0, first), fill);
        isobit_copy(g, sliced(y, axis, end, size - end), fill);
        y = sliced(y, axis, first, end - first);
        x = sliced(x, axis, first - before.at[axis], end - first);
    }
    isobit_copy(g, y, x);
}

static int64_t wrapped(int64_t index, int64_t extent) { return index < 0 ? index + extent : index; }

// If the index is constant, in range and evenly spaced along each axis, replaces x[i…, j] by x[i…, index[i…]].
static bool index_by_strides(graph *g, value *x, value index) {
    if (!is_constant(index) || count_of(index) == 0) return false;
    index = without_repeats(index);
    const int64_t *at = isobit_elements(g, index, ISOBIT_I64, "an index"), extent = x->shape[index.rank],
                  count = count_of(index);
    for (int64_t i = 0; i < count; i++)
        if (at[i] < -extent || at[i] >= extent) return false;

    const int64_t first = wrapped(at[0], extent);
    value view = selected(*x, index.rank, first);
    // Each block along an axis must be the one before it, plus that axis's step.
    for (int64_t axis = index.rank - 1, block = 1; axis >= 0; block *= index.shape[axis--]) {
        const int64_t step = index.shape[axis] > 1 ? wrapped(at[block], extent) - first : 0;
        for (int64_t i = block; i < block * index.shape[axis]; i++)
            if (wrapped(at[i], extent) != wrapped(at[i - block], extent) + step) return false;
        view.strides[axis] += step * x->strides[index.rank];
    }
    *x = view;
    return true;
}

static value broadcast_but_last(graph *g, value x, dims shape) {
    const int last = x.rank - 1;
    const int64_t extent = x.shape[last], stride = x.strides[last];
    x.rank--;
    return with_axis(g, isobit_broadcast(g, x, shape), shape.rank, extent, stride);
}

static void expect_indices(graph *g, value index) {
    if (index.type != ISOBIT_I32) isobit_expect_type(g, "an index", index, ISOBIT_I64);
}

value isobit_gather(graph *g, value x, value index) {
    expect_indices(g, index);
    const dims shape = isobit_common_shape(g, dims_between(x, 0, x.rank - 1), dims_of(index));
    x = broadcast_but_last(g, x, shape);
    index = isobit_broadcast(g, index, shape);
    if (index_by_strides(g, &x, index)) return x;

    value like = x; // The index's axes lie where the indexed one did.
    like.rank--;
    for (int axis = 0; axis < like.rank; axis++)
        if (!like.strides[axis]) like.strides[axis] = x.strides[like.rank];
    const value y = isobit_new_like(g, x.type, shape, like);
    EMIT(g, gather, count_of(y), y, x, index);
    return y;
}

// As the padding of a reflection gives: a few evenly spaced runs, each of which is a view.
static bool take_runs(graph *g, value *x, int axis, value index) {
    enum { MAX_RUNS = 4, LEAST_COUNT = 4 * MAX_RUNS };
    const int64_t count = count_of(index), extent = x->shape[axis];
    if (!is_constant(index) || index.rank != 1 || count < LEAST_COUNT) return false;
    const int64_t *at = isobit_elements(g, index, ISOBIT_I64, "an index");
    for (int64_t i = 0; i < count; i++)
        if (at[i] < 0 || at[i] >= extent) return false;
    value runs[MAX_RUNS];
    int found = 0;
    for (int64_t first = 0, end = 0; first < count; first = end) {
        const int64_t step = first + 1 < count ? at[first + 1] - at[first] : 0;
        for (end = first + 1; end < count && at[end] - at[end - 1] == step;) end++;
        if (found == MAX_RUNS) return false;
        runs[found++] = stepped(*x, axis, at[first], end - first, step);
        isobit_check_dims(g, dims_of(runs[found - 1]));
    }
    *x = isobit_concat(g, runs, found, axis);
    return true;
}

value isobit_take(graph *g, value x, int axis, value index) {
    expect_indices(g, index);
    if (take_runs(g, &x, axis, index)) return x;
    const int after = x.rank - 1 - axis;
    x = moved(x, axis, x.rank - 1);
    for (int i = 0; i < index.rank; i++) x = unsqueezed(g, x, axis);
    for (int i = 0; i < after; i++) index = unsqueezed(g, index, index.rank);
    return isobit_gather(g, x, index);
}

void isobit_scatter(graph *g, map_op op, value y, value x, value index) {
    expect_indices(g, index);
    isobit_expect_type(g, "an update", x, y.type);
    y = broadcast_but_last(g, y, dims_of(x));
    index = isobit_broadcast(g, index, dims_of(x));
    if (count_of(x) == 0) return;
    CHECK(g, y.shape[x.rank] > 0, "there are updates for an empty tensor");
    value view = y;
    if (op == OP_IDENTITY && index_by_strides(g, &view, index) && !isobit_overlaps_itself(&view)) {
        isobit_copy(g, view, x);
    } else {
        EMIT(g, scatter, count_of(x), y, x, index, op);
    }
}
