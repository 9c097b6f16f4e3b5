// Linear layers over random sizes, strides and options.
#include "fixture/linear.h"
#include "check/check.h"

enum { PRECISIONS = 4, ACTIVATIONS = ISOBIT_HARD_SIGMOID + 1 };

static isobit_activation activation_of(int kind) { return (isobit_activation){kind, 0.375f, 0.5f}; }

// Cases go through the precisions in turn.
static linear_config draw_config(fixture *t, int index, shape of, int64_t outputs) {
    linear_config c = {of, outputs, .precision = ISOBIT_F32 + index % PRECISIONS};
    c.x_type = draw_type(t);
    c.y_type = draw_type(t);
    c.weight_layout = draw_arrangement(t);
    c.activation = activation_of(one_in(t, 2) ? ISOBIT_IDENTITY : draw(t, 0, ACTIVATIONS - 1));
    c.bias = !one_in(t, 4);
    c.given_scales = c.precision == ISOBIT_I8 && one_in(t, 2);
    c.integers = c.given_scales && one_in(t, 2);
    return c;
}

// Every number of rows and outputs that can be left over from a tile or a vector.
static void tails(fixture *t, int index) {
    const int64_t inputs = draw(t, 1, 40);
    linear_config c = draw_config(t, index, SHAPE(index % 15 + 1, inputs), index * 5 % 141 + 1);
    c.x_layout = c.y_layout = PADDED;
    check_linear(set_up_linear(t, c));
}

// y is written in place if its rows are whole vectors, and otherwise through a copy.
static void activations(fixture *t, int index) {
    linear_config c = {SHAPE(5, 9), index % 2 ? 32 : 21, ISOBIT_F32 + index / 2 % PRECISIONS, .bias = true};
    c.activation = activation_of(index / (2 * PRECISIONS));
    check_linear(set_up_linear(t, c));
}

// Most of these layouts have leading axes that cannot be merged into one.
static void ranks(fixture *t, int index) {
    shape of = {.rank = index / 10 + 1};
    for (int axis = 0; axis < of.rank; axis++)
        of.size[axis] = draw(t, 1, axis == of.rank - 1 ? 20 : of.rank < 5 ? 6 : 3);
    const int64_t outputs = one_in(t, 2) ? 16 : draw(t, 1, 20);
    linear_config c = draw_config(t, index, of, outputs);
    c.x_layout = index % ARRANGEMENTS;
    c.y_layout = draw_arrangement(t);
    check_linear(set_up_linear(t, c));
}

static void empty(fixture *t, int index) {
    shape of = SHAPE(2, 3, 4);
    of.size[index / PRECISIONS] = 0;
    check_linear(set_up_linear(t, draw_config(t, index, of, 5)));
}

// Large enough for several blocks of K, of rows and of columns, and for threads to share the rows or the columns.
static void many_blocks(fixture *t, int index) {
    const linear_config sizes[] = {{SHAPE(19, 1100), .outputs = 32},
                                   {SHAPE(3, 7, 1601), .outputs = 9, .x_layout = BATCH_MAJOR},
                                   {SHAPE(11, 29, 50), .outputs = 48, .y_layout = BATCH_MAJOR},
                                   {SHAPE(2, 300), .outputs = 530}};
    const linear_config size = sizes[index / PRECISIONS];
    linear_config c = draw_config(t, index, size.shape, size.outputs);
    c.x_type = ISOBIT_F32; // So that the GEMM reads x where it lies.
    c.x_layout = size.x_layout;
    c.y_layout = size.y_layout;
    check_linear(set_up_linear(t, c));
}

static void static_scale(fixture *t, int index) {
    const int64_t rows = index % 8 ? draw(t, 1, 9) : 110, inputs = draw(t, 1, 150);
    const int64_t outputs = draw(t, 1, 40);
    linear_config c = draw_config(t, ISOBIT_I8 - ISOBIT_F32, SHAPE(2, rows, inputs), outputs);
    if (index % 3) c.x_type = index % 3 == 1 ? ISOBIT_U8 : ISOBIT_I8;
    c.x_layout = one_in(t, 2) ? DENSE : draw_arrangement(t);
    c.static_scale = 120;
    c.static_shift = index % 2 ? 128 : 125.5f;
    check_linear(set_up_linear(t, c));
}

static void one_nan(fixture *t, int index) {
    linear_fixture *n = set_up_linear(t, draw_config(t, index, SHAPE(3, 19), 7));
    n->x->values[draw(t, 0, (int)n->x->count - 1)] = NAN;
    store(t, n->x);
    check_linear(n);
}

// Neither a subnormal input nor a subnormal weight may be flushed, since the other can be huge.
static void subnormal_factor(fixture *t, int index) {
    linear_fixture *n =
        set_up_linear(t, (linear_config){SHAPE(1, 1), 1, .precision = index < 2 ? ISOBIT_F32 : ISOBIT_BF16});
    fill(t, n->weight, VALUES(index % 2 ? 1e-38 : 1e38));
    fill(t, n->x, VALUES(index % 2 ? 1e38 : 1e-38));
    create_linear(n);
    expect_values(t, "y", check_linear(n)->y, index < 2 ? 1e-6 : 1e-2, VALUES(1));
}

// A product that underflows keeps its sign, which adding a padded +0 would lose.
static void negative_zero(fixture *t, int index) {
    linear_fixture *n = set_up_linear(t, (linear_config){SHAPE(1, index ? 16 : 3), 1, .precision = ISOBIT_F32});
    fill(t, n->weight, VALUES(1e-30));
    fill(t, n->x, VALUES(-1e-30));
    create_linear(n);
    expect_same_bits(t, "y", check_linear(n)->y->values, &(double){-0.0}, 1);
}

// Few sums with long chains, which a GPU takes in its narrowest tiles.
static void long_chains(fixture *t, int index) {
    const int64_t rows = draw(t, 1, 12), inputs = draw(t, 200, 700), outputs = draw(t, 1, 20);
    check_linear(set_up_linear(t, draw_config(t, index, SHAPE(rows, inputs), outputs)));
}

// Enough for a GPU's largest tiles and its tensor cores. The last has more rows than a GPU's scratch takes.
static void large(fixture *t, int index) {
    const bool longest = index == 2 * PRECISIONS;
    const int64_t tail = index / PRECISIONS ? 3 : 0;
    linear_config c =
        draw_config(t, index, longest ? SHAPE(2, 300000, 3) : SHAPE(1501, 80 + tail), longest ? 5 : 1400 + tail);
    if (!tail) c.x_type = c.y_type = ISOBIT_F32;
    c.sampled = true;
    check_linear(set_up_linear(t, c));
}

const test_case linear_cases[] = {
    {"linear tails", tails, 60, false},
    {"linear activations", activations, 2 * PRECISIONS *ACTIVATIONS, false},
    {"linear ranks", ranks, 10 * ISOBIT_MAX_RANK, false},
    {"linear empty", empty, 3 * PRECISIONS, false},
    {"linear many blocks", many_blocks, 4 * PRECISIONS, false},
    {"linear long chains", long_chains, 3 * PRECISIONS, false},
    {"linear static scale", static_scale, 36, false},
    {"linear one NaN", one_nan, 2 * PRECISIONS, false},
    {"linear trap: subnormal times huge", subnormal_factor, 4, false},
    {"linear trap: negative zero", negative_zero, 2, false},
    {"linear large", large, 2 * PRECISIONS + 1, true},
    {0},
};
