// Views that need a check, a choice of layout or perhaps a copy.
#include "graph/build.h"

// An axis that does not move through the model's memory keeps its place.
value isobit_new_like(graph *g, isobit_type type, dims shape, value like) {
    value y = isobit_new_value(g, type, shape);
    int order[ISOBIT_MAX_RANK];
    axes_in_memory_order(&like, order);
    int64_t stride = 1;
    for (int place = y.rank - 1, next = place; place >= 0; place--) {
        const int axis = pitch_of(&like, place) ? order[next--] : place;
        y.strides[axis] = stride;
        stride *= imax(shape.at[axis], 1);
    }
    return y;
}

dims isobit_common_shape(graph *g, dims a, dims b) {
    dims common = a.rank > b.rank ? a : b;
    for (int back = 1; back <= a.rank && back <= b.rank; back++) {
        const int64_t one = a.at[a.rank - back], other = b.at[b.rank - back];
        CHECK(g, one == other || one == 1 || other == 1, "shapes %s and %s do not broadcast", DIMS_TEXT(a),
              DIMS_TEXT(b));
        common.at[common.rank - back] = one == 1 ? other : one;
    }
    return common;
}

value isobit_broadcast(graph *g, value x, dims shape) {
    if (!is_present(x)) return x;
    isobit_check_dims(g, shape);
    CHECK(g, same_dims(isobit_common_shape(g, dims_of(x), shape), shape), "shape %s does not broadcast to %s",
          SHAPE_TEXT(x), DIMS_TEXT(shape));
    while (x.rank < shape.rank) x = unsqueezed(g, x, 0);
    for (int axis = 0; axis < x.rank; axis++) {
        if (x.shape[axis] == 1) x.strides[axis] = 0;
        x.shape[axis] = shape.at[axis];
    }
    return x;
}

value isobit_transposed(graph *g, value x, dims order) {
    int axes[ISOBIT_MAX_RANK];
    axis_set seen = 0;
    for (int place = 0; place < order.rank; place++) {
        axes[place] = (int)iclamp(order.at[place], -1, ISOBIT_MAX_RANK);
        if (axes[place] >= 0) seen |= 1U << axes[place];
    }
    CHECK(g, order.rank == x.rank && seen == axes_from(0, x.rank), "the order of axes is %s; expected each of %d once",
          DIMS_TEXT(order), x.rank);
    return permuted(&x, axes);
}

// Deals the runs of evenly spaced elements out to the new axes, from the innermost. Fails if an axis would span two.
static bool find_strides(value x, value *y) {
    flat_axis runs;
    flatten(&x, ALL_AXES, &runs);
    int level = 0;
    int64_t taken = 1;
    for (int axis = y->rank - 1; axis >= 0; axis--) {
        if (taken == runs.extent[level] && level + 1 < runs.levels) level++, taken = 1;
        y->strides[axis] = taken * runs.pitch[level] / isobit_type_size(x.type);
        taken *= y->shape[axis];
        if (runs.extent[level] % taken != 0) return false;
    }
    return true;
}

static value row_major_copy(graph *g, value x) {
    const value y = isobit_new_value(g, x.type, dims_of(x));
    isobit_copy(g, y, x);
    return y;
}

value isobit_reshaped(graph *g, value x, dims shape) {
    if (!is_present(x)) return x;
    isobit_check_dims(g, shape);
    CHECK(g, product_of(shape) == count_of(x), "shape %s cannot become %s", SHAPE_TEXT(x), DIMS_TEXT(shape));
    if (count_of(x) == 0) return isobit_new_value(g, x.type, shape);
    value y = isobit_dense(x.data, x.type, shape.rank, shape.at);
    y.offset = x.offset;
    return find_strides(x, &y) ? y : isobit_reshaped(g, row_major_copy(g, x), shape);
}

value isobit_row_major(graph *g, value x) {
    flat_axis runs;
    flatten(&x, ALL_AXES, &runs);
    return runs.levels == 1 && runs.pitch[0] == isobit_type_size(x.type) ? x : row_major_copy(g, x);
}

void isobit_expect_type(graph *g, const char *role, value x, isobit_type type) {
    if (is_present(x) && x.type != type)
        isobit_refuse(g->on_failure, ISOBIT_BAD_TYPE, "%s is %s; expected %s", role, isobit_type_name(x.type),
                      isobit_type_name(type));
}

void isobit_expect_rank(graph *g, const char *role, value x, int lowest, int highest) {
    refuse_on_error(g->on_failure, isobit_check_rank(role, &x, lowest, highest));
}

void isobit_expect_shape(graph *g, const char *role, value x, dims shape) {
    refuse_on_error(g->on_failure, isobit_check_shape(role, &x, shape.rank, shape.at));
}
