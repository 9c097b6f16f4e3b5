// Constants, and the operators that change only a shape.
#include "onnx/operators.h"

static value lower_identity(graph *g, const invocation *op) {
    (void)g;
    return input(op, 0);
}

static value lower_constant(graph *g, const invocation *op) {
    const onnx_attribute *tensor = isobit_attribute(op, "value", TENSOR),
                         *ints = isobit_attribute(op, "value_ints", INTS);
    const onnx_attribute *floats = isobit_attribute(op, "value_floats", FLOATS);
    if (tensor) return (op->outputs[0] = bound_constant(g, tensor->tensor)).x;
    if (ints) return isobit_literal(g, ISOBIT_I64, DIMS(ints->count), ints->ints);
    if (floats) return isobit_literal(g, ISOBIT_F32, DIMS(floats->count), floats->floats);
    if (isobit_attribute(op, "value_float", FLOAT)) return real(g, float_attribute(op, "value_float", 0));
    return integer(g, required_int(op, "value_int"));
}

static value lower_constant_of_shape(graph *g, const invocation *op) {
    const onnx_attribute *given = isobit_attribute(op, "value", TENSOR);
    const value element = given ? (op->outputs[0] = bound_constant(g, given->tensor)).x : real(g, 0);
    return isobit_broadcast(g, as_scalar(g, element), isobit_short_list(op, "the shape", 0));
}

static int clamped_axis(int64_t axis, int rank) { return (int)iclamp(axis < 0 ? axis + rank : axis, 0, rank); }

static value lower_shape(graph *g, const invocation *op) {
    const value x = input(op, 0);
    const int first = clamped_axis(int_attribute(op, "start", 0), x.rank),
              end = clamped_axis(int_attribute(op, "end", x.rank), x.rank);
    return isobit_literal(g, ISOBIT_I64, DIMS(imax(end - first, 0)), x.shape + first);
}

static value lower_size(graph *g, const invocation *op) { return integer(g, count_of(input(op, 0))); }

static double known_number(graph *g, const invocation *op, int index) {
    const value x = as_scalar(g, input(op, index));
    return x.type == ISOBIT_F32 ? *(const float *)isobit_elements(g, x, ISOBIT_F32, "a range")
                                : (double)isobit_known_integer(op, "a range", x);
}

static value lower_range(graph *g, const invocation *op) {
    const value start = as_scalar(g, input(op, 0)), step = as_scalar(g, input(op, 2));
    const double steps = (known_number(g, op, 1) - known_number(g, op, 0)) / known_number(g, op, 2);
    CHECK(op, steps < (double)MAX_ELEMENTS && known_number(g, op, 2) != 0,
          "the range has no end, or more than 2^40 elements");
    const int64_t whole = steps > 0 ? (int64_t)steps : 0;
    const value places = isobit_cast(g, isobit_iota(g, whole + (steps > (double)whole)), start.type);
    return start.type == ISOBIT_F32 ? multiply_add(g, places, step, start) : add(g, mul(g, places, step), start);
}

static value lower_reshape(graph *g, const invocation *op) {
    const value x = input(op, 0);
    dims shape = isobit_short_list(op, "the shape", 1);
    int open = -1;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.at[axis] == 0 && !int_attribute(op, "allowzero", 0))
            shape.at[axis] = x.shape[isobit_axis(op, axis, x.rank)];
        if (shape.at[axis] == -1 && open < 0) open = axis;
    }
    if (open < 0) return isobit_reshaped(g, x, shape);
    isobit_check_dims(g, with_size(shape, open, 1));
    const int64_t others = product_of(with_size(shape, open, 1));
    CHECK(op, others > 0 && count_of(x) % others == 0, "shape %s cannot become %s", SHAPE_TEXT(x), DIMS_TEXT(shape));
    return isobit_reshaped(g, x, with_size(shape, open, count_of(x) / others));
}

static value lower_flatten(graph *g, const invocation *op) {
    const value x = input(op, 0);
    const int axis = int_attribute(op, "axis", 1) == x.rank ? x.rank : axis_attribute(op, 1, x);
    return isobit_reshaped(g, x, DIMS(product_of(dims_between(x, 0, axis)), product_of(dims_between(x, axis, x.rank))));
}

static value lower_squeeze(graph *g, const invocation *op) {
    value x = input(op, 0);
    const integers list = isobit_integers(op, "axes", 1);
    const axis_set axes = isobit_axes(op, list, x.rank);
    for (int axis = x.rank - 1; axis >= 0; axis--) {
        CHECK(g, !has_axis(axes, axis) || x.shape[axis] == 1, "axis %d has size %" PRId64 "; expected 1", axis,
              x.shape[axis]);
        if (list.count ? has_axis(axes, axis) : x.shape[axis] == 1) x = selected(x, axis, 0);
    }
    return x;
}

static value lower_unsqueeze(graph *g, const invocation *op) {
    value x = input(op, 0);
    const dims list = isobit_short_list(op, "axes", 1);
    const int rank = x.rank + list.rank;
    check_rank_limit(g, rank);
    const axis_set axes = isobit_axes(op, (integers){list.rank, list.at}, rank);
    CHECK(op, POPCOUNT(axes) == list.rank, "the axes are %s; expected none twice", DIMS_TEXT(list));
    for (int axis = 0; axis < rank; axis++)
        if (has_axis(axes, axis)) x = unsqueezed(g, x, axis);
    return x;
}

const onnx_operator isobit_onnx_shapes[] = {
    {"Constant", lower_constant, 0, 1, .attributes = "value value_int value_ints value_float value_floats"},
    {"Unsqueeze", lower_unsqueeze, 2, 1, .attributes = "axes"},
    {"Shape", lower_shape, 1, 1, .attributes = "start end"},
    {"Reshape", lower_reshape, 2, 1, .attributes = "allowzero"},
    {"Squeeze", lower_squeeze, 2, 1, .attributes = "axes"},
    {"Flatten", lower_flatten, 1, 1, .attributes = "axis"},
    {"Identity", lower_identity, 1, .max_outputs = 1},
    {"ConstantOfShape", lower_constant_of_shape, 1, 1, .attributes = "value"},
    {"Size", lower_size, 1, .max_outputs = 1},
    {"Range", lower_range, 3, 1, .attributes = "stash_type"},
    {0},
};
