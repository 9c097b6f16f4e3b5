// Convolution and pooling.
#include "onnx/operators.h"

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

window isobit_read_window(const invocation *op, value x, dims taps) {
    window w = read_taps(op, x, taps);
    const int rule = padding_rule(op);
    for (int axis = 0; axis < w.axes; axis++) {
        window_axis *a = &w.along[axis];
        const int64_t size = x.shape[2 + axis];
        if (rule >= SAME_UPPER) {
            a->outputs = div_up(size, a->stride);
            a->before = (imax((a->outputs - 1) * a->stride + span_of(a) - size, 0) + (rule == SAME_LOWER)) / 2;
            continue;
        }
        a->before = explicit_pad(op, w.axes, axis);
        const int64_t room = size + a->before + explicit_pad(op, w.axes, w.axes + axis) - span_of(a);
        const bool rounds_up = int_attribute(op, "ceil_mode", 0) && rule == NOTSET;
        CHECK(op, room >= 0 || (rounds_up && room > -a->stride),
              "the input has shape %s, which is smaller than the kernel", SHAPE_TEXT(x));
        a->outputs = (rounds_up ? div_up(room, a->stride) : room / a->stride) + 1;
        if (rounds_up && (a->outputs - 1) * a->stride >= size + a->before)
            a->outputs--; // It would start in the padding.
    }
    return w;
}

static dims taps_of(const invocation *op, value weights) {
    isobit_expect_rank(op->g, "the weight", weights, 3, ISOBIT_MAX_RANK);
    return dims_between(weights, 2, weights.rank);
}

static value lower_conv(graph *g, const invocation *op) {
    const value x = input(op, 0), weights = input(op, 1);
    const window w = isobit_read_window(op, x, taps_of(op, weights));
    isobit_expect_type(g, "the weight", weights, ISOBIT_F32);
    return isobit_convolve(g, x, weights, optional_input(op, 2), int_attribute(op, "group", 1), &w, real(g, 0));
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
    return isobit_convolve_transposed(g, x, weights, optional_input(op, 2), int_attribute(op, "group", 1), &w);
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
    const value floats = isobit_cast(g, x, ISOBIT_F32);
    const window w = isobit_read_window(op, x, isobit_short_list(op, "kernel_shape", NO_INPUT));
    const value y = isobit_pool(g, OP_MAX, floats, &w);
    if (wants_output(op, 1))
        op->outputs[1].x = is_empty(y) ? isobit_cast(g, y, ISOBIT_I64) : places_of_maxima(g, op, floats, &w);
    return x.type == ISOBIT_F32 ? y : isobit_narrowed(g, y, x.type);
}

// The divisors are the same sums over ones. Padding that ceil_mode adds never counts.
static value lower_average_pool(graph *g, const invocation *op) {
    const value x = input(op, 0);
    const window w = isobit_read_window(op, x, isobit_short_list(op, "kernel_shape", NO_INPUT));
    window counted = w;
    dims ones = with_size(with_size(dims_of(x), 0, 1), 1, 1);
    for (int axis = 0; axis < w.axes && int_attribute(op, "count_include_pad", 0); axis++) {
        const int64_t after =
            padding_rule(op) >= SAME_UPPER ? span_of(&w.along[axis]) : explicit_pad(op, w.axes, w.axes + axis);
        ones.at[2 + axis] += w.along[axis].before + after;
        counted.along[axis].before = 0;
    }
    return divide(g, isobit_pool(g, OP_ADD, x, &w),
                  isobit_pool(g, OP_ADD, isobit_broadcast(g, real(g, 1), ones), &counted));
}

#define WINDOW "auto_pad dilations kernel_shape pads strides"

const onnx_operator isobit_onnx_windows[] = {
    {"Conv", lower_conv, 3, 1, .attributes = WINDOW " group"},
    {"ConvTranspose", lower_conv_transpose, 3, 1, .attributes = WINDOW " group output_padding output_shape"},
    {"MaxPool", lower_max_pool, 1, 2, .attributes = WINDOW " ceil_mode storage_order"},
    {"AveragePool", lower_average_pool, 1, 1, .attributes = WINDOW " ceil_mode count_include_pad"},
    {0},
};
