// Convolution and pooling. Both work on a view of the input's windows, with the channels last, so that vectors run
// along the channels. Each output is one chain over the taps in row-major order, and within a tap over the channels.
#include "graph/build.h"

static int64_t reach_of(const window_axis *w) {
    return imin(mul_sat(w->outputs - 1, w->stride) + mul_sat(w->taps - 1, w->dilation) + 1, MAX_SIZE);
}

static value channels_last(value x) { return moved(x, 1, x.rank - 1); }
static value channels_first(value x) { return moved(x, x.rank - 1, 1); }

// All that the windows reach, with dense channels last.
static value padded_input(graph *g, value x, const window *w, value fill) {
    x = channels_last(x);
    dims shape = dims_of(x), before = {.rank = x.rank};
    bool copies = x.shape[x.rank - 1] > 1 && x.strides[x.rank - 1] != 1;
    for (int axis = 1; axis <= w->axes; axis++) {
        before.at[axis] = w->along[axis - 1].before;
        shape.at[axis] = reach_of(&w->along[axis - 1]);
        copies |= before.at[axis] > 0 || shape.at[axis] - before.at[axis] > x.shape[axis];
    }
    if (copies) {
        const value padded = isobit_new_value(g, x.type, shape);
        isobit_pad_into(g, padded, x, before, fill);
        return padded;
    }
    for (int axis = 1; axis <= w->axes; axis++) x = sliced(x, axis, -before.at[axis], shape.at[axis]);
    return x;
}

value isobit_windows(graph *g, value x, const window *w, value fill) {
    x = padded_input(g, x, w, fill);
    for (int axis = 1; axis <= w->axes; axis++) {
        const window_axis *along = &w->along[axis - 1];
        const int64_t tap_stride = along->taps > 1 ? along->dilation * x.strides[axis] : 0;
        x = stepped(x, axis, 0, along->outputs, along->stride);
        x = with_axis(g, x, x.rank - 1, along->taps, tap_stride);
    }
    isobit_check_dims(g, dims_of(x));
    return x;
}

// [batch, outputs…, channels]
static value new_output(graph *g, isobit_type type, int64_t batch, const window *w, int64_t channels) {
    dims shape = DIMS(batch);
    for (int axis = 0; axis < w->axes; axis++) shape = joined(g, shape, DIMS(w->along[axis].outputs));
    return isobit_new_value(g, type, joined(g, shape, DIMS(channels)));
}

// The weights are [channels, 1, taps…].
static void convolve_depthwise(graph *g, value y, value windows, value weights, value bias) {
    const int64_t channels = weights.shape[0];
    isobit_expect_type(g, "the weight", weights, ISOBIT_F32);
    weights = isobit_reshaped(g, moved(weights, 0, weights.rank - 1), DIMS(count_of(weights) / channels, channels));
    bias = isobit_broadcast(g, is_present(bias) ? bias : real(g, 0), DIMS(channels));
    EMIT(g, window, count_of(windows), y, windows, isobit_row_major(g, weights), isobit_row_major(g, bias));
}

// The groups are the GEMM's batch.
static void convolve_groups(graph *g, value y, value windows, value weights, value bias, int64_t groups) {
    if (windows.rank == ISOBIT_MAX_RANK) { // In three dimensions, the samples' axis must make room for the groups'.
        isobit_depend(y, windows);
        isobit_depend(y, weights);
        isobit_depend(y, bias);
        for (int64_t sample = 0; sample < y.shape[0]; sample++)
            convolve_groups(g, selected(y, 0, sample), selected(windows, 0, sample), weights, bias, groups);
        return;
    }
    y = moved(split_axis(g, y, y.rank - 1, groups), y.rank - 1, 0);
    windows = moved(split_axis(g, windows, windows.rank - 1, groups), windows.rank - 1, 0);
    if (is_present(bias)) bias = split_axis(g, bias, 0, groups);
    isobit_contract(g, y, windows, split_axis(g, weights, 0, groups), bias, 1, g->precision);
}

// y has its channels last.
static void convolve_into(graph *g, value y, value x, value weights, value bias, int64_t groups, const window *w,
                          value fill) {
    if (is_empty(y)) return;
    if (is_empty(weights)) {
        isobit_copy(g, y, is_present(bias) ? bias : zero_like(g, y));
        return;
    }
    value windows = isobit_windows(g, x, w, fill);
    if (groups > 1 && groups == weights.shape[0] && weights.shape[1] == 1 && y.type == ISOBIT_F32) {
        convolve_depthwise(g, y, windows, weights, bias);
        return;
    }
    if (groups > 1) {
        convolve_groups(g, y, windows, channels_last(weights), bias, groups);
    } else {
        isobit_contract(g, y, windows, channels_last(weights), bias, 0, g->precision);
    }
}

static void check_operands(graph *g, value x, value bias, int64_t inputs, int64_t outputs, int64_t groups) {
    isobit_expect_type(g, "the input", x, ISOBIT_F32);
    isobit_expect_type(g, "the bias", bias, ISOBIT_F32);
    CHECK(g, x.shape[1] == inputs, "the input has %" PRId64 " channels; expected %" PRId64, x.shape[1], inputs);
    CHECK(g, groups > 0 && inputs % groups == 0 && outputs % groups == 0,
          "there are %" PRId64 " groups; expected a number that divides the channels", groups);
    isobit_expect_shape(g, "the bias", bias, DIMS(outputs));
}

value isobit_convolve(graph *g, value x, value weights, value bias, int64_t groups, const window *w, value fill) {
    check_operands(g, x, bias, mul_sat(weights.shape[1], imax(groups, 0)), weights.shape[0], groups);
    const value y = new_output(g, weights.type == ISOBIT_I8 ? ISOBIT_I32 : ISOBIT_F32, x.shape[0], w, weights.shape[0]);
    if (!is_empty(y) && isobit_suits_winograd(g, weights, groups, w)) {
        isobit_convolve_winograd(g, y, padded_input(g, x, w, fill), weights, bias, w);
    } else {
        convolve_into(g, y, x, weights, bias, groups, w, fill);
    }
    return channels_first(y);
}

static int64_t greatest_common_divisor(int64_t a, int64_t b) { return b ? greatest_common_divisor(b, a % b) : a; }

// The outputs at one phase of the stride see only some evenly spaced taps, as an ordinary convolution with those taps
// in reverse. So no zero is ever multiplied.
static window_axis take_phase(graph *g, const window_axis *w, int64_t phase, value *weights, int axis) {
    const int64_t divisor = greatest_common_divisor(w->stride, w->dilation), tap_step = w->stride / divisor;
    int64_t first = 0;
    while (first < w->taps && (phase + w->before - first * w->dilation) % w->stride != 0) first++;
    isobit_charge_planning(g, first);
    window_axis own = {div_up(w->taps - first, tap_step), 1, w->dilation / divisor,
                       .outputs = div_up(w->outputs - phase, w->stride)};
    own.before = (own.taps - 1) * own.dilation - (phase + w->before - first * w->dilation) / w->stride;
    *weights = stepped(*weights, axis, first + (own.taps - 1) * tap_step, own.taps, -tap_step);
    return own;
}

value isobit_convolve_transposed(graph *g, value x, value weights, value bias, int64_t groups, const window *w) {
    const int64_t inputs = weights.shape[0], outputs = mul_sat(weights.shape[1], imax(groups, 0));
    isobit_expect_type(g, "the weight", weights, ISOBIT_F32);
    check_operands(g, x, bias, inputs, outputs, groups);
    const value y = new_output(g, ISOBIT_F32, x.shape[0], w, outputs);
    if (is_empty(y)) return channels_first(y);
    const dims usual = with_size(with_size(dims_of(weights), 0, outputs), 1, inputs / groups);
    weights = isobit_reshaped(g, moved(split_axis(g, weights, 0, groups), 2, 1), usual);
    isobit_depend(y, x);
    isobit_depend(y, weights);
    isobit_depend(y, bias);

    int64_t phases = 1;
    for (int axis = 0; axis < w->axes; axis++) phases *= imin(w->along[axis].stride, w->along[axis].outputs);
    for (int64_t number = 0; number < phases; number++) {
        window own = {.axes = w->axes};
        value part = y, taps = weights;
        for (int64_t axis = 0, rest = number; axis < w->axes; axis++) {
            const window_axis *along = &w->along[axis];
            const int64_t count = imin(along->stride, along->outputs), phase = rest % count;
            own.along[axis] = take_phase(g, along, phase, &taps, 2 + (int)axis);
            part = stepped(part, 1 + (int)axis, phase, own.along[axis].outputs, along->stride);
            rest /= count;
        }
        convolve_into(g, part, x, taps, bias, groups, &own, real(g, 0));
    }
    return channels_first(y);
}

value isobit_pool(graph *g, map_op op, value x, const window *w) {
    isobit_expect_type(g, "the input", x, ISOBIT_F32);
    const value y = new_output(g, ISOBIT_F32, x.shape[0], w, x.shape[1]);
    if (is_empty(y)) return channels_first(y);
    const value windows = isobit_windows(g, x, w, real(g, op == OP_MAX ? -INFINITY : 0));
    if (op == OP_MAX) {
        EMIT(g, window, count_of(windows), y, .x = windows);
    } else {
        const dims taps = DIMS(x.shape[1], count_of(windows) / count_of(y));
        convolve_depthwise(g, y, windows, isobit_broadcast(g, real(g, 1), taps), NO_VALUE);
    }
    return channels_first(y);
}
