// Convolution and pooling.
#include "onnx/streaming.h"

enum { NOTSET, VALID, SAME_UPPER, SAME_LOWER };

static int padding_rule(const invocation *op) {
    return isobit_choice(op, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER");
}

// One number of a list that has `count`.
static int64_t list_element(const invocation *op, const char *name, int count, int index, int64_t least) {
    const integers list = isobit_integers(op, name, NO_INPUT);
    if (list.count == 0) return least;
    CHECK(op, list.count == count, "%s has %" PRId64 " numbers; expected %d", name, list.count, count);
    CHECK(op, list.at[index] >= least && list.at[index] <= INT32_MAX,
          "%s has %" PRId64 "; expected %" PRId64 " to 2^31", name, list.at[index], least);
    return list.at[index];
}

// All but the padding and the outputs.
static window read_taps(const invocation *op, value x, dims taps) {
    isobit_expect_rank(op->g, "the input", x, 3, 2 + MAX_SPATIAL_AXES);
    window w = {.axes = x.rank - 2};
    CHECK(op, taps.rank == w.axes, "the kernel has %d axes; expected %d", taps.rank, w.axes);
    for (int axis = 0; axis < w.axes; axis++) {
        CHECK(op, taps.at[axis] >= 1 && taps.at[axis] <= 1 << 24,
              "the kernel has shape %s; expected sizes from 1 to 2^24", DIMS_TEXT(taps));
        CHECK(op,
              !isobit_integers(op, "kernel_shape", NO_INPUT).count ||
                  list_element(op, "kernel_shape", w.axes, axis, 1) == taps.at[axis],
              "kernel_shape is not the weight's, %s", DIMS_TEXT(taps));
        w.along[axis] = (window_axis){taps.at[axis], list_element(op, "strides", w.axes, axis, 1),
                                      .dilation = list_element(op, "dilations", w.axes, axis, 1)};
    }
    return w;
}

static int64_t span_of(const window_axis *w) { return (w->taps - 1) * w->dilation + 1; }

static int64_t explicit_pad(const invocation *op, int axes, int index) {
    return padding_rule(op) == NOTSET ? list_element(op, "pads", 2 * axes, index, 0) : 0;
}

static void count_outputs(const invocation *op, window *w, int axis, int64_t size) {
    window_axis *a = &w->along[axis];
    const int64_t room = size + a->before + explicit_pad(op, w->axes, w->axes + axis) - span_of(a);
    const bool rounds_up = int_attribute(op, "ceil_mode", 0) && padding_rule(op) == NOTSET;
    CHECK(op, room >= 0 || (rounds_up && room > -a->stride),
          "its input has an axis of %" PRId64 ", which is smaller than the kernel's %" PRId64
          "; expected the model's inputs to be longer",
          size, span_of(a));
    a->outputs = (rounds_up ? div_up(room, a->stride) : room / a->stride) + 1;
    if (rounds_up && (a->outputs - 1) * a->stride >= size + a->before) a->outputs--; // It would start in the padding.
}

// The result's delay is the least that lets a chunk's last window end within that chunk.
static void slide_along_time(const invocation *op, windowed *in, value fill) {
    const timing time = timing_of(op, 0);
    window_axis *a = &in->w.along[time.axis - 2];
    const int64_t steps = in->x.shape[time.axis];
    CHECK(op, steps % a->stride == 0 && steps / stretch_of(op->stream) % a->stride == 0,
          "a chunk reaches it with %" PRId64 " time steps; expected a multiple of its stride, %" PRId64,
          steps / stretch_of(op->stream), a->stride);
    in->time_axis = time.axis;
    in->delay = imax(span_of(a) - 1 - a->before + time.delay, 0) / a->stride;
    const int64_t history = in->delay * a->stride + a->before - time.delay;
    a->outputs = steps / a->stride;
    a->before = imin(history, 0);
    if (a->stride == 1)
        a->first_output = sub(op->g, isobit_frames_before(op, in->x, time.axis), integer(op->g, in->delay));
    in->x = isobit_with_history(op, in->x, time, imax(history, 0), fill);
}

windowed isobit_read_window(const invocation *op, value x, dims taps, value fill) {
    windowed in = {x, read_taps(op, x, taps), .time_axis = -1};
    const int rule = padding_rule(op);
    for (int axis = 0; axis < in.w.axes; axis++) {
        window_axis *a = &in.w.along[axis];
        const int64_t size = x.shape[2 + axis];
        a->outputs = div_up(size, a->stride);
        const int64_t same_padding = imax((a->outputs - 1) * a->stride + span_of(a) - size, 0);
        a->before = rule >= SAME_UPPER ? (same_padding + (rule == SAME_LOWER)) / 2 : explicit_pad(op, in.w.axes, axis);
        if (timing_of(op, 0).axis == 2 + axis) {
            if (rule >= SAME_UPPER && a->stride > 1) CANNOT_STREAM(op, "its padding depends on the sequence's length");
            slide_along_time(op, &in, fill);
        } else if (rule < SAME_UPPER) {
            count_outputs(op, &in.w, axis, size);
        }
    }
    return in;
}

value isobit_window_result(const invocation *op, const windowed *in, value y) {
    return in->time_axis < 0 ? y : isobit_streamed_result(op, y, (timing){in->time_axis, in->delay});
}

static dims taps_of(const invocation *op, value weights) {
    isobit_expect_rank(op->g, "the weight", weights, 3, ISOBIT_MAX_RANK);
    return dims_between(weights, 2, weights.rank);
}

static value lower_conv(graph *g, const invocation *op) {
    const value weights = input(op, 1);
    const windowed in = isobit_read_window(op, input(op, 0), taps_of(op, weights), NO_VALUE);
    isobit_expect_type(g, "the weight", weights, ISOBIT_F32);
    return isobit_window_result(
        op, &in,
        isobit_convolve(g, in.x, weights, optional_input(op, 2), int_attribute(op, "group", 1), &in.w, real(g, 0)));
}

// A chunk completes the outputs that its own inputs start, given the inputs before it that still reach them.
static void spread_along_time(const invocation *op, windowed *in) {
    const timing time = timing_of(op, 0);
    window_axis *a = &in->w.along[time.axis - 2];
    const int64_t history = (span_of(a) - 1) / a->stride;
    in->time_axis = time.axis;
    in->delay = mul_sat(time.delay, a->stride) + a->before;
    op->stream->time_parameters = (uint64_t)a->before;
    a->outputs = mul_sat(in->x.shape[time.axis], a->stride);
    a->before = history * a->stride;
    in->x = isobit_with_history(op, in->x, time, history, NO_VALUE);
}

static value lower_conv_transpose(graph *g, const invocation *op) {
    const value x = input(op, 0), weights = input(op, 1);
    window w = read_taps(op, x, taps_of(op, weights));
    const int rule = padding_rule(op),
              given = (int)imin(isobit_integers(op, "output_shape", NO_INPUT).count, x.rank + 1);
    for (int axis = 0; axis < w.axes; axis++) {
        window_axis *a = &w.along[axis];
        const int64_t size = x.shape[2 + axis];
        const int64_t whole =
            mul_sat(imax(size - 1, 0), a->stride) + span_of(a) + list_element(op, "output_padding", w.axes, axis, 0);
        if (given || rule >= SAME_UPPER) {
            const int skipped = given == x.rank ? 2 : 0; // Some files give the batch and the channels too.
            a->outputs = given ? list_element(op, "output_shape", skipped + w.axes, skipped + axis, 0)
                               : mul_sat(size, a->stride);
            a->before = (imax(whole - a->outputs, 0) + (rule != SAME_UPPER)) / 2;
        } else {
            a->before = explicit_pad(op, w.axes, axis);
            a->outputs = whole - a->before - explicit_pad(op, w.axes, w.axes + axis);
        }
    }
    windowed in = {x, w, .time_axis = -1};
    if (timing_of(op, 0).axis >= 2) spread_along_time(op, &in);
    return isobit_window_result(
        op, &in,
        isobit_convolve_transposed(g, in.x, weights, optional_input(op, 2), int_attribute(op, "group", 1), &in.w));
}

// Each window's first largest element, as its place in the flattened input.
static value places_of_maxima(graph *g, const invocation *op, value x, const window *w) {
    value places = isobit_reshaped(g, isobit_iota(g, count_of(x)), dims_of(x));
    if (int_attribute(op, "storage_order", 0))
        for (int64_t axis = 2, stride = 1; axis < x.rank; stride *= x.shape[axis++]) places.strides[axis] = stride;
    value both[] = {isobit_windows(g, x, w, real(g, -INFINITY)), isobit_windows(g, places, w, integer(g, -1))};
    for (int i = 0; i < COUNT_OF(both); i++) {
        const value all = moved(both[i], both[i].rank - 1, 1);
        both[i] = isobit_reshaped(
            g, all, joined(g, dims_between(all, 0, x.rank), DIMS(product_of(dims_between(all, x.rank, all.rank)))));
    }
    return isobit_gather(g, both[1], selected(isobit_top(g, both[0], x.rank, 1, true).indices, x.rank, 0));
}

static value lower_max_pool(graph *g, const invocation *op) {
    const value x = input(op, 0);
    if (isobit_type_size(x.type) != 1) isobit_expect_type(g, "the input", x, ISOBIT_F32);
    const windowed in = isobit_read_window(op, isobit_cast(g, x, ISOBIT_F32),
                                           isobit_short_list(op, "kernel_shape", NO_INPUT), real(g, -INFINITY));
    const value y = isobit_pool(g, OP_MAX, in.x, &in.w);
    if (wants_output(op, 1) && in.time_axis >= 0) CANNOT_STREAM(op, "its indices depend on the sequence's length");
    if (wants_output(op, 1))
        op->outputs[1].x = is_empty(y) ? isobit_cast(g, y, ISOBIT_I64) : places_of_maxima(g, op, in.x, &in.w);
    return isobit_window_result(op, &in, x.type == ISOBIT_F32 ? y : saturated(g, y, x.type));
}

// The divisors are the same sums over ones. Padding that ceil_mode adds never counts.
static value lower_average_pool(graph *g, const invocation *op) {
    const windowed in = isobit_read_window(op, input(op, 0), isobit_short_list(op, "kernel_shape", NO_INPUT), NO_VALUE);
    const bool counts_padding = int_attribute(op, "count_include_pad", 0), is_same = padding_rule(op) >= SAME_UPPER;
    window counted = in.w;
    dims ones = with_size(with_size(dims_of(in.x), 0, 1), 1, 1);
    for (int axis = 0; axis < counted.axes; axis++) {
        window_axis *a = &counted.along[axis];
        if (2 + axis == in.time_axis && !counts_padding && (is_same || explicit_pad(op, counted.axes, axis)))
            CANNOT_STREAM(op, "its divisor depends on the number of the time step");
        if (2 + axis == in.time_axis) a->outputs = 1;
        if (!counts_padding) continue;
        ones.at[2 + axis] += a->before + (is_same ? span_of(a) : explicit_pad(op, counted.axes, counted.axes + axis));
        a->before = 0;
    }
    const value divisors = isobit_pool(g, OP_ADD, isobit_broadcast(g, real(g, 1), ones), &counted);
    return isobit_window_result(op, &in, divide(g, isobit_pool(g, OP_ADD, in.x, &in.w), divisors));
}

#define WINDOW "auto_pad dilations kernel_shape pads strides"

const onnx_operator isobit_onnx_windows[] = {
    {"Conv", lower_conv, 3, 1, .attributes = WINDOW " group"},
    {"ConvTranspose", lower_conv_transpose, 3, 1, .attributes = WINDOW " group output_padding output_shape"},
    {"MaxPool", lower_max_pool, 1, 2, .attributes = WINDOW " ceil_mode storage_order"},
    {"AveragePool", lower_average_pool, 1, 1, .attributes = WINDOW " ceil_mode count_include_pad"},
    {0},
};
