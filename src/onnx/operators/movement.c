// Operators that rearrange elements. Most are only views.
#include "onnx/streaming.h"

static value lower_transpose(graph *g, const invocation *op) {
    const value x = input(op, 0);
    dims order = {.rank = x.rank};
    for (int axis = 0; axis < x.rank; axis++) order.at[axis] = x.rank - 1 - axis;
    return isobit_transposed(g, x,
                             isobit_attribute(op, "perm", INTS) ? isobit_short_list(op, "perm", NO_INPUT) : order);
}

static value slice_axis(const invocation *op, value x, int axis, int64_t start, int64_t end, int64_t step) {
    const int64_t size = x.shape[axis];
    CHECK(op, step != 0, "a step is 0");
    step = iclamp(step, -MAX_SIZE, MAX_SIZE);
    start = iclamp(start < 0 ? start + size : start, 0, step > 0 ? size : size - 1);
    // Exporters write the largest integer for "to the end", whichever way that is.
    end = step < 0 && (end == INT32_MAX || end == INT64_MAX)
              ? -1
              : iclamp(end < 0 ? end + size : end, step > 0 ? 0 : -1, size);
    return stepped(x, axis, start, size ? div_up(imax(step > 0 ? end - start : start - end, 0), iabs(step)) : 0, step);
}

// Dropping the first frames is a delay. Dropping the last ones concerns only the end, which a stream never reaches.
static int64_t frames_dropped(const invocation *op, int64_t size, int64_t start, int64_t end, int64_t step) {
    if (start < 0 || start > INT32_MAX || step != 1) CANNOT_STREAM(op, "it picks or reorders time steps");
    op->stream->time_parameters = (uint64_t)start << 32 ^ (uint64_t)(end < 0 || end >= INT32_MAX ? 0 : end - size);
    return start;
}

static value lower_slice(graph *g, const invocation *op) {
    value x = input(op, 0);
    const dims starts = isobit_short_list(op, "starts", 1), ends = isobit_short_list(op, "ends", 2);
    const integers axes = isobit_integers(op, "axes", 3), steps = isobit_integers(op, "steps", 4);
    CHECK(g,
          ends.rank == starts.rank && (!axes.at || axes.count == starts.rank) &&
              (!steps.at || steps.count == starts.rank),
          "starts, ends, axes and steps differ in length");
    timing time = timing_of(op, 0);
    bool cuts_time = false;
    for (int i = 0; i < starts.rank; i++) {
        const int axis = isobit_axis(op, axes.at ? axes.at[i] : i, x.rank);
        const int64_t step = steps.at ? steps.at[i] : 1;
        cuts_time |= axis == time.axis;
        if (axis == time.axis) time.delay += frames_dropped(op, x.shape[axis], starts.at[i], ends.at[i], step);
        if (axis != time.axis) x = slice_axis(op, x, axis, starts.at[i], ends.at[i], step);
    }
    return cuts_time ? isobit_streamed_result(op, x, time) : x;
}

static value lower_split(graph *g, const invocation *op) {
    const value x = input(op, 0);
    const int axis = axis_attribute(op, 0, x), parts = op->node->outputs.count;
    const integers sizes = isobit_integers(op, "split", 1);
    CHECK(g, parts > 0 && (sizes.count ? sizes.count : int_attribute(op, "num_outputs", parts)) == parts,
          "it has %d outputs, but another number of parts", parts);
    int64_t first = 0;
    for (int i = 0; i < parts; i++) {
        const int64_t left = x.shape[axis] - first,
                      size = sizes.count ? sizes.at[i] : imin(div_up(x.shape[axis], parts), left);
        CHECK(g, size >= 0 && (i == parts - 1 ? size == left : size <= left), "the parts do not add up to %" PRId64,
              x.shape[axis]);
        op->outputs[i].x = sliced(x, axis, first, size);
        first += size;
    }
    return op->outputs[0].x;
}

static value lower_concat(graph *g, const invocation *op) {
    const int axis = isobit_axis(op, required_int(op, "axis"), input(op, 0).rank);
    value *parts = NEW(&g->memory, value, op->node->inputs.count);
    for (int i = 0; i < op->node->inputs.count; i++) parts[i] = input(op, i);
    return isobit_concat(g, parts, op->node->inputs.count, axis);
}

typedef enum pad_mode { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } pad_mode;

static value pad_with_own_elements(graph *g, value x, int axis, int64_t before, int64_t total, pad_mode mode) {
    const int64_t first = iclamp(-before, 0, x.shape[axis]),
                  size = iclamp(total - before, first, x.shape[axis]) - first;
    if (size == total) return sliced(x, axis, first, size);
    CHECK(g, size > 0, "an empty axis has no elements to pad with");
    isobit_charge_planning(g, 8 * total);
    int64_t *index = NEW(&g->memory, int64_t, total);
    const int64_t period = mode == PAD_WRAP ? size : imax(2 * size - 2, 1);
    for (int64_t i = 0; i < total; i++) {
        const int64_t place = i - imax(before, 0), wrapped = (place % period + period) % period;
        index[i] = first + (mode == PAD_EDGE ? iclamp(place, 0, size - 1)
                            : wrapped < size ? wrapped
                                             : period - wrapped);
    }
    return isobit_take(g, x, axis, isobit_literal(g, ISOBIT_I64, DIMS(total), index));
}

static value pad(graph *g, const invocation *op, value x, dims before, dims shape, value fill) {
    isobit_check_dims(g, shape);
    const pad_mode mode = isobit_choice(op, "mode", "constant reflect edge wrap");
    if (mode != PAD_CONSTANT) {
        for (int axis = 0; axis < x.rank; axis++)
            x = pad_with_own_elements(g, x, axis, before.at[axis], shape.at[axis], mode);
        return x;
    }
    const value y = isobit_new_like(g, x.type, shape, x);
    isobit_pad_into(g, y, x, before, fill);
    return y;
}

// Zeros in front of a stream are only a negative delay.
static value pad_stream(graph *g, const invocation *op, value x, dims before, dims shape, value fill) {
    const timing time = timing_of(op, 0);
    const int64_t frames = before.at[time.axis];
    if (iabs(frames) > INT32_MAX ||
        (frames > 0 &&
         (isobit_choice(op, "mode", "constant reflect edge wrap") != PAD_CONSTANT || !isobit_is_zero(g, fill))))
        CANNOT_STREAM(op, "it puts something other than zeros before the first time step");
    x = isobit_with_history(op, x, time, 0, NO_VALUE);
    const value y =
        pad(g, op, x, with_size(before, time.axis, 0), with_size(shape, time.axis, x.shape[time.axis]), fill);
    op->stream->time_parameters = (uint64_t)frames;
    return isobit_streamed_result(op, y, (timing){time.axis, time.delay - frames});
}

static value lower_pad(graph *g, const invocation *op) {
    const value x = input(op, 0), given = optional_input(op, 2);
    const integers pads = isobit_integers(op, "pads", 1), axes = isobit_integers(op, "axes", 3);
    const int64_t count = axes.at ? axes.count : x.rank;
    CHECK(op, pads.count == 2 * count && count <= x.rank, "there are %" PRId64 " pads; expected two for each axis",
          pads.count);
    dims shape = dims_of(x), before = {.rank = x.rank};
    for (int i = 0; i < count; i++) {
        const int axis = isobit_axis(op, axes.at ? axes.at[i] : i, x.rank);
        before.at[axis] = iclamp(pads.at[i], -MAX_SIZE, MAX_SIZE);
        shape.at[axis] = x.shape[axis] + before.at[axis] + iclamp(pads.at[count + i], -MAX_SIZE, MAX_SIZE);
    }
    const value fill = is_present(given) && !is_empty(given)
                           ? as_scalar(g, given)
                           : isobit_scalar(g, x.type, float_attribute(op, "value", 0));
    return (timing_of(op, 0).axis >= 0 ? pad_stream : pad)(g, op, x, before, shape, fill);
}

static value lower_expand(graph *g, const invocation *op) {
    const value x = input(op, 0);
    return isobit_broadcast(g, x, isobit_common_shape(g, dims_of(x), isobit_short_list(op, "the shape", 1)));
}

static value lower_tile(graph *g, const invocation *op) {
    value x = input(op, 0);
    const dims repeats = isobit_short_list(op, "repeats", 1);
    CHECK(op, repeats.rank == x.rank, "there are %d repeats; expected one for each of %d axes", repeats.rank, x.rank);
    for (int axis = repeats.rank - 1; axis >= 0; axis--) {
        if (repeats.at[axis] == 1) continue;
        const value repeated = with_axis(g, x, axis, repeats.at[axis], 0);
        isobit_check_dims(g, dims_of(repeated));
        x = isobit_reshaped(g, repeated, with_size(dims_of(x), axis, repeats.at[axis] * x.shape[axis]));
    }
    return x;
}

static value lower_trilu(graph *g, const invocation *op) {
    const value x = input(op, 0), k = is_present(optional_input(op, 1)) ? as_scalar(g, input(op, 1)) : integer(g, 0);
    isobit_expect_rank(g, "the input", x, 2, ISOBIT_MAX_RANK);
    const value diagonal =
        sub(g, isobit_iota(g, x.shape[x.rank - 1]), along_axis(g, isobit_iota(g, x.shape[x.rank - 2]), 0, 2));
    const value kept =
        int_attribute(op, "upper", 1) ? binary(g, OP_LESS_EQUAL, k, diagonal) : binary(g, OP_LESS_EQUAL, diagonal, k);
    return where(g, kept, x, zero_like(g, x));
}

enum { TO_SPACE, TO_DEPTH };

static value lower_blocks(graph *g, const invocation *op) {
    const value x = input(op, 0);
    const int64_t b = required_int(op, "blocksize"), n = x.shape[0], c = x.shape[1], h = x.shape[2], w = x.shape[3];
    const bool channels_first = isobit_choice(op, "mode", "DCR CRD");
    isobit_expect_rank(g, "the input", x, 4, 4);
    CHECK(op, b >= 1 && b <= 1 << 10, "blocksize is %" PRId64 "; expected 1 to 1,024", b);
    if (op->variant == TO_DEPTH) {
        const value blocks = isobit_reshaped(g, x, DIMS(n, c, h / b, b, w / b, b));
        const value depth =
            isobit_transposed(g, blocks, channels_first ? DIMS(0, 1, 3, 5, 2, 4) : DIMS(0, 3, 5, 1, 2, 4));
        return isobit_reshaped(g, depth, DIMS(n, c * b * b, h / b, w / b));
    }
    const value blocks =
        isobit_reshaped(g, x, channels_first ? DIMS(n, c / b / b, b, b, h, w) : DIMS(n, b, b, c / b / b, h, w));
    const value space = isobit_transposed(g, blocks, channels_first ? DIMS(0, 1, 4, 2, 5, 3) : DIMS(0, 3, 4, 1, 5, 2));
    return isobit_reshaped(g, space, DIMS(n, c / b / b, h * b, w * b));
}

const onnx_operator isobit_onnx_movement[] = {
    {"Transpose", lower_transpose, 1, 1, .attributes = "perm"},
    {"Slice", lower_slice, 5, 1, .attributes = "starts ends axes"},
    {"Split", lower_split, 2, ANY_NUMBER, .attributes = "axis split num_outputs"},
    {"Concat", lower_concat, ANY_NUMBER, 1, .attributes = "axis"},
    {"Pad", lower_pad, 4, 1, .attributes = "mode pads value"},
    {"Expand", lower_expand, 2, .max_outputs = 1},
    {"Tile", lower_tile, 2, 1, .oldest_opset = 6},
    {"Trilu", lower_trilu, 2, 1, .attributes = "upper"},
    {"DepthToSpace", lower_blocks, 1, 1, "blocksize mode", .variant = TO_SPACE},
    {"SpaceToDepth", lower_blocks, 1, 1, "blocksize mode", .variant = TO_DEPTH},
    {0},
};
