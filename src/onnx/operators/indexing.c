// Gathers and scatters. Each is brought to the primitives' one form, x[i…, index[i…]].
#include "onnx/operators.h"

static value lower_gather(graph *g, const invocation *op) {
    const value x = input(op, 0);
    return isobit_take(g, x, axis_attribute(op, 0, x), input(op, 1));
}

// The part of x that an index of the same rank covers, with the indexed axis last.
static value lines_for(graph *g, value x, int axis, value index) {
    isobit_expect_rank(g, "the indices", index, x.rank, x.rank);
    for (int other = 0; other < x.rank; other++) {
        if (other == axis) continue;
        CHECK(g, index.shape[other] <= x.shape[other], "the indices have shape %s; expected it within %s",
              SHAPE_TEXT(index), SHAPE_TEXT(x));
        x = sliced(x, other, 0, index.shape[other]);
    }
    return unsqueezed(g, moved(x, axis, x.rank - 1), axis);
}

static value lower_gather_elements(graph *g, const invocation *op) {
    const value x = input(op, 0), index = input(op, 1);
    return isobit_gather(g, lines_for(g, x, axis_attribute(op, 0, x), index), index);
}

typedef struct indexed {
    value x, index;
} indexed;

// The last axis of `tuples` indexes the axes of x that follow the batch's. Those become one, with one index.
static indexed join_tuples(graph *g, value x, value tuples, int64_t batch_axes) {
    isobit_expect_rank(g, "the indices", tuples, 1, ISOBIT_MAX_RANK);
    const int last = tuples.rank - 1;
    CHECK(g,
          batch_axes >= 0 && batch_axes <= last && tuples.shape[last] >= 1 && batch_axes + tuples.shape[last] <= x.rank,
          "indices of shape %s do not suit data of shape %s", SHAPE_TEXT(tuples), SHAPE_TEXT(x));
    const int first = (int)batch_axes, end = first + (int)tuples.shape[last];
    tuples = isobit_cast(g, tuples, ISOBIT_I64);
    value index = selected(tuples, last, 0);
    for (int axis = first; end - first > 1 && axis < end; axis++) {
        const value size = integer(g, x.shape[axis]),
                    own = binary(g, OP_WRAP_INDEX, selected(tuples, last, axis - first), size);
        index = axis == first ? own : add(g, mul(g, index, size), own);
    }
    const dims slices = dims_between(x, end, x.rank);
    x = isobit_reshaped(
        g, x, joined(g, joined(g, dims_between(x, 0, first), DIMS(product_of(dims_between(x, first, end)))), slices));
    x = moved(x, first, x.rank - 1);
    for (int axis = first; axis < last; axis++) x = unsqueezed(g, x, first);
    for (int axis = 0; axis < slices.rank; axis++) index = unsqueezed(g, index, index.rank);
    return (indexed){x, index};
}

static value lower_gather_nd(graph *g, const invocation *op) {
    const indexed lines = join_tuples(g, input(op, 0), input(op, 1), int_attribute(op, "batch_dims", 0));
    return isobit_gather(g, lines.x, lines.index);
}

// A row-major copy of x, which the node's other inputs will change.
static value copy_for_scatter(graph *g, const invocation *op, value x) {
    const value y = isobit_new_value(g, x.type, dims_of(x));
    buffer_of(y)->is_overwritten = true;
    for (int i = 0; i < op->node->inputs.count; i++) isobit_depend(y, optional_input(op, i));
    isobit_copy(g, y, x);
    return y;
}

enum { BY_ELEMENTS, BY_TUPLES };

static value scattered(graph *g, const invocation *op, map_op reduction, value x, value updates) {
    const value y = copy_for_scatter(g, op, x), index = input(op, 1);
    const indexed lines = op->variant == BY_TUPLES ? join_tuples(g, y, index, 0)
                                                   : (indexed){lines_for(g, y, axis_attribute(op, 0, y), index), index};
    isobit_expect_shape(g, "the updates", updates,
                        isobit_common_shape(g, dims_between(lines.x, 0, lines.x.rank - 1), dims_of(lines.index)));
    isobit_scatter(g, reduction, lines.x, updates, lines.index);
    return y;
}

static value lower_scatter(graph *g, const invocation *op) {
    static const map_op reductions[] = {OP_IDENTITY, OP_ADD, OP_MUL, OP_MAX, OP_MIN};
    const value x = input(op, 0), updates = input(op, 2);
    const int choice = isobit_choice(op, "reduction", "none add mul max min mean");
    if (choice < COUNT_OF(reductions)) return scattered(g, op, reductions[choice], x, updates);

    const isobit_type wide = x.type == ISOBIT_F32 ? ISOBIT_F32 : ISOBIT_I64;
    const value one = isobit_scalar(g, wide, 1);
    const value sums = scattered(g, op, OP_ADD, isobit_cast(g, x, wide), isobit_cast(g, updates, wide));
    const value counts =
        scattered(g, op, OP_ADD, isobit_broadcast(g, one, dims_of(x)), isobit_broadcast(g, one, dims_of(updates)));
    const value mean = divide(g, sums, counts); // For integers it must round down.
    return wide == ISOBIT_F32
               ? mean
               : isobit_cast(g, where(g, less(g, sums, mul(g, mean, counts)), sub(g, mean, one), mean), x.type);
}

// Writes a sequence into each sample's cache, from that sample's own place on.
static value lower_tensor_scatter(graph *g, const invocation *op) {
    const value y = copy_for_scatter(g, op, input(op, 0)), updates = input(op, 1), places = optional_input(op, 2);
    const int axis = axis_attribute(op, -2, y);
    isobit_expect_shape(g, "the update", updates, with_size(dims_of(y), axis, updates.shape[axis]));
    value index = along_axis(g, isobit_iota(g, updates.shape[axis]), axis, y.rank);
    if (is_present(places)) index = add(g, index, along_axis(g, places, 0, y.rank));
    if (isobit_choice(op, "mode", "linear circular")) index = binary(g, OP_FMOD, index, integer(g, y.shape[axis]));
    index = isobit_broadcast(g, index, dims_of(updates));
    isobit_scatter(g, OP_IDENTITY, lines_for(g, y, axis, index), updates, index);
    return y;
}

// The gather makes the check. It would count a negative index from the end, so those are moved out of its reach.
value isobit_checked_lengths(graph *g, value lengths, int64_t steps) {
    lengths = isobit_cast(g, lengths, ISOBIT_I64);
    const value index = where(g, less(g, lengths, integer(g, 0)), sub(g, lengths, integer(g, steps + 1)), lengths);
    return isobit_take(g, isobit_iota(g, steps + 1), 0, index);
}

value isobit_reverse_sequences(graph *g, value x, value lengths, int time_axis, int batch_axis) {
    isobit_expect_shape(g, "the lengths", lengths, DIMS(x.shape[batch_axis]));
    if (is_empty(x)) return x;
    const value time = along_axis(g, isobit_iota(g, x.shape[time_axis]), time_axis, x.rank);
    lengths = along_axis(g, isobit_checked_lengths(g, lengths, x.shape[time_axis]), batch_axis, x.rank);
    const value mirrored = sub(g, sub(g, lengths, integer(g, 1)), time);
    const value index = isobit_broadcast(g, where(g, less(g, time, lengths), mirrored, time), dims_of(x));
    return isobit_gather(g, lines_for(g, x, time_axis, index), index);
}

static value lower_reverse_sequence(graph *g, const invocation *op) {
    const value x = input(op, 0);
    const int time = isobit_axis(op, int_attribute(op, "time_axis", 0), x.rank),
              batch = isobit_axis(op, int_attribute(op, "batch_axis", 1), x.rank);
    CHECK(op, time != batch, "time_axis and batch_axis are the same");
    return isobit_reverse_sequences(g, x, input(op, 1), time, batch);
}

const onnx_operator isobit_onnx_indexing[] = {
    {"Gather", lower_gather, 2, 1, .attributes = "axis"},
    {"GatherElements", lower_gather_elements, 2, 1, .attributes = "axis"},
    {"GatherND", lower_gather_nd, 2, 1, .attributes = "batch_dims"},
    {"Scatter", lower_scatter, 3, 1, "axis", .variant = BY_ELEMENTS},
    {"ScatterElements", lower_scatter, 3, 1, "axis reduction", .variant = BY_ELEMENTS},
    {"ScatterND", lower_scatter, 3, 1, "reduction", .variant = BY_TUPLES},
    {"TensorScatter", lower_tensor_scatter, 3, 1, .attributes = "axis mode"},
    {"ReverseSequence", lower_reverse_sequence, 2, 1, .attributes = "time_axis batch_axis"},
    {0},
};
