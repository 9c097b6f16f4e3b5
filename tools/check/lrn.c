// Local response normalisation: random problems, and inputs that broke other libraries.
#include "fixture/lrn.h"
#include "check/check.h"

static lrn_config draw_config(fixture *t, shape of, bool within_channel) {
    lrn_config c = {isobit_lrn_defaults(draw(t, 1, 6)), .shape = of, .spread = 4};
    c.options.within_channel = within_channel;
    c.options.convention = draw(t, ISOBIT_LRN_ONNX, ISOBIT_LRN_TENSORFLOW);
    c.options.window |= c.options.convention == ISOBIT_LRN_TENSORFLOW;
    c.options.alpha = one_in(t, 4) ? 1e-4 : 1 + draw_signed(t);
    c.options.beta = one_in(t, 3) ? draw_signed(t) : one_in(t, 3) ? 0.5 : 0.75;
    c.options.k = 1.5 + draw_signed(t);
    c.type = draw_type(t);
    c.backward = one_in(t, 2);
    return c;
}

static lrn_config draw_anything(fixture *t, int smallest) {
    shape of = {.rank = draw(t, 2, 5)};
    for (int axis = 0; axis < of.rank; axis++) of.size[axis] = draw(t, smallest, 11 - of.rank);
    lrn_config c = draw_config(t, of, one_in(t, 3));
    c.layout = draw_arrangement(t);
    c.other_layout = one_in(t, 3) ? draw_arrangement(t) : c.layout;
    return c;
}

static void anything(fixture *t, int index) { check_lrn(set_up_lrn(t, draw_anything(t, index % 10 ? 1 : 0))); }

enum { LONGEST_TAIL = 66 };

// Every length of the innermost axis, with the window along it and across it.
static void tails(fixture *t, int index) {
    const int64_t length = index / 2 + 1;
    check_lrn(set_up_lrn(t, draw_config(t, index % 2 ? SHAPE(3, length) : SHAPE(1, 7, length), false)));
}

static void many_boxes(fixture *t, int index) {
    const shape shapes[] = {SHAPE(1, 40, 25, 27), SHAPE(30, 1100), SHAPE(1, 2, 45, 600), SHAPE(1, 2, 24, 25, 26)};
    lrn_config c = draw_config(t, shapes[index / 2], index >= 4);
    c.layout = c.other_layout = index % 2 ? CHANNELS_LAST : DENSE;
    if (c.options.within_channel) c.options.window = 3;
    check_lrn(set_up_lrn(t, c));
}

// Windows that reach several blocks, or take several chains, and tensors of several boxes.
static void blocked(fixture *t, int index) {
    const shape large[] = {SHAPE(1, 150, 9, 11), SHAPE(2, 21, 600), SHAPE(1, 1100, 3)};
    lrn_config c = index % 10 ? draw_anything(t, index % 9 ? 1 : 0) : draw_config(t, large[index / 10 % 3], false);
    if (index % 10 && one_in(t, 2)) c.shape.size[1] = draw(t, 1, 50);
    if (!c.options.within_channel && one_in(t, 5)) c.options.window = 2 * draw(t, 4, 40) + 1;
    if (one_in(t, 2)) c.layout = c.other_layout = DENSE;
    c.shape.block = draw_block(t);
    check_lrn(set_up_lrn(t, c));
}

// Results this large may bypass the cache.
static void streamed(fixture *t, int index) {
    lrn_config c = draw_config(t, SHAPE(2, 96, 111, 112), false);
    c.layout = c.other_layout = index % 2 ? CHANNELS_LAST : DENSE;
    c.backward = index / 2;
    check_lrn(set_up_lrn(t, c));
}

// The base ω ranges over 10^±6. A running sum would not survive the one huge value.
static void extremes(fixture *t, int index) {
    lrn_config c = draw_config(t, SHAPE(2, 37, 3), false);
    c.type = ISOBIT_F32;
    c.backward = false;
    c.options.alpha = 1;
    c.options.k = index % 2 ? 1e-6 : 0;
    c.spread = ldexp(1, index % 20 - 10);
    const lrn_fixture *n = set_up_lrn(t, c);
    n->x->values[7] = 1000;
    store(t, n->x);
    check_lrn(n);
}

// Equal terms round the same way, so their errors add up.
static void long_window(fixture *t, int index) {
    lrn_config c = {isobit_lrn_defaults(index ? 1023 : 255), ISOBIT_F32, SHAPE(1, index ? 1100 : 300), .spread = 1};
    c.options.alpha = c.options.beta = 1;
    c.options.k = 1e-3;
    const lrn_fixture *n = set_up_lrn(t, c);
    fill(t, n->x, VALUES(0.7));
    check_lrn(n);
}

static void one_nan(fixture *t, int index) {
    (void)index;
    const lrn_fixture *n = set_up_lrn(t, draw_anything(t, 2));
    n->x->values[draw(t, 0, (int)n->x->count - 1)] = NAN;
    store(t, n->x);
    check_lrn(n);
}

// With alpha / n = beta = k = 1.
static lrn_fixture *with_channels(fixture *t, int window, bool backward, const double *x, int64_t channels) {
    lrn_config c = {isobit_lrn_defaults(window), ISOBIT_F32, SHAPE(1, channels), .backward = backward};
    c.options.alpha = window;
    c.options.beta = 1;
    lrn_fixture *n = set_up_lrn(t, c);
    fill(t, n->x, x, channels);
    return n;
}

static void even_windows(fixture *t, int index) {
    static const double y[][4] = {[ISOBIT_LRN_ONNX] = {1.0 / 6, 1.0 / 7, 3.0 / 26, 4.0 / 17},
                                  [ISOBIT_LRN_TORCH] = {1.0 / 2, 1.0 / 3, 3.0 / 14, 2.0 / 13},
                                  [ISOBIT_LRN_ONEDNN] = {1.0 / 2, 2.0 / 5, 3.0 / 10, 4.0 / 17}};
    lrn_fixture *n = with_channels(t, 2, false, VALUES(1, 2, 3, 4));
    n->config.options.convention = index;
    expect_values(t, "y", check_lrn(n)->result, 2e-6, y[index], 4);
}

static void batch_for_channels(fixture *t, int index) {
    (void)index;
    expect_values(t, "y", check_lrn(with_channels(t, 3, false, VALUES(1, 1, 1, 1, 1)))->result, 2e-6,
                  VALUES(1.0 / 3, 0.25, 0.25, 0.25, 1.0 / 3));
}

static void integer_accumulator(fixture *t, int index) {
    (void)index;
    require_backward(t);
    const lrn_fixture *n = with_channels(t, 3, true, VALUES(0.5, 0.25, -0.75));
    fill(t, n->dy, VALUES(1));
    expect_values(t, "dx", check_lrn(n)->result, 2e-6, VALUES(0.4005442, 0.4946649, 0.2960158));
}

const test_case lrn_cases[] = {
    {"lrn random", anything, 100, false},
    {"lrn tails", tails, 2 * LONGEST_TAIL, false},
    {"lrn many boxes", many_boxes, 8, false},
    {"lrn blocked channels", blocked, 90, false},
    {"lrn extreme values", extremes, 40, false},
    {"lrn long windows", long_window, 2, false},
    {"lrn one NaN", one_nan, 15, false},
    {"lrn trap: even windows", even_windows, 3, false},
    {"lrn trap: batch taken for channels", batch_for_channels, 1, false},
    {"lrn trap: an integer accumulator", integer_accumulator, 1, false},
    {"lrn beyond the cache", streamed, 4, true},
    {0},
};
