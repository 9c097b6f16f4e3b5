// Norms over random shapes, strides and options.
#include "fixture/norm.h"
#include "check/check.h"
#include "core/view.h"
#include "formulas/statistics.h"

static void draw_options(fixture *t, norm_config *c) {
    c->type = draw_type(t);
    c->activation = one_in(t, 2) ? ISOBIT_IDENTITY : draw(t, ISOBIT_RELU, ISOBIT_GELU);
    c->training = c->kind == BATCH && !one_in(t, 3);
    c->weight = !one_in(t, 4);
    c->bias = !one_in(t, 4);
    c->residual = c->kind != GROUP && c->kind != INSTANCE && one_in(t, 3);
    c->narrow_parameters = one_in(t, 2);
    c->saved = one_in(t, 2);
    c->backward = !one_in(t, 4);
    c->in_place = one_in(t, 4);
    c->centre = one_in(t, 2) ? 0 : 20 * draw_signed(t);
}

static int64_t draw_divisor(fixture *t, int64_t of) {
    int64_t divisor = draw(t, 1, (int)imax(of, 1));
    while (of % divisor) divisor--;
    return divisor;
}

static norm_config draw_config(fixture *t, int index, int smallest) {
    norm_config c = {.kind = index % (BATCH + 1)};
    c.shape.rank = c.kind <= RMS ? draw(t, 1, 6) : draw(t, c.kind == INSTANCE ? 3 : 2, 5);
    for (int axis = 0; axis < c.shape.rank; axis++) c.shape.size[axis] = draw(t, smallest, c.shape.rank < 4 ? 6 : 3);
    const int longest = draw(t, 0, c.shape.rank - 1);
    c.shape.size[longest] *= draw(t, 1, 20);
    c.axis = draw(t, 0, c.shape.rank - 1);
    c.axis_count = draw(t, 1, c.shape.rank - c.axis);
    c.groups = draw_divisor(t, c.shape.size[1]);
    c.layout = draw_arrangement(t);
    c.mixed_layouts = one_in(t, 4);
    draw_options(t, &c);
    return c;
}

static void anything(fixture *t, int index) { check_norm(set_up_norm(t, draw_config(t, index, 1))); }

static void empty(fixture *t, int index) {
    norm_config c = draw_config(t, index, 0);
    c.shape.size[draw(t, 0, c.shape.rank - 1)] = 0;
    c.saved = false;
    check_norm(set_up_norm(t, c));
}

enum { LONGEST_TAIL = 66, WALKS = 4 };

// Every length of the innermost axis, with statistics along it or across it, and weights along it or across it.
static void tails(fixture *t, int index) {
    const int64_t length = index / WALKS + 1;
    const bool across = index & 1;
    norm_config c = {index & 2 ? BATCH : LAYER, .axis = across ? 1 : 2, .axis_count = 1};
    c.shape = c.kind == BATCH && across ? SHAPE(5, length) : SHAPE(2, 3, length);
    draw_options(t, &c);
    check_norm(set_up_norm(t, c));
}

// Large enough for several tiles, segments, panels and threads.
static const norm_config sizeable[] = {
    {LAYER, .shape = {2, .size = {700, 75}}},
    {LAYER, .shape = {2, .size = {2, 33001}}},
    {RMS, .shape = {2, .size = {45, 1100}}},
    {LAYER, .shape = {3, .size = {2, 70, 400}}, .axis = 1, .axis_count = 1},
    {RMS, .shape = {3, .size = {1, 1100, 45}}, .axis = 1, .axis_count = 1},
    {GROUP, .shape = {4, .size = {1, 6, 95, 99}}, .groups = 1},
    {GROUP, .shape = {4, .size = {2, 24, 33, 34}}, .layout = CHANNELS_LAST, .groups = 4},
    {GROUP, .shape = {3, .size = {2, 2200, 12}}, .layout = CHANNELS_LAST, .groups = 2},
    {INSTANCE, .shape = {4, .size = {70, 5, 12, 13}}},
    {BATCH, .shape = {4, .size = {9, 3, 45, 47}}},
    {BATCH, .shape = {4, .size = {3, 35, 21, 23}}, .layout = CHANNELS_LAST},
    {BATCH, .shape = {4, .size = {4, 3, 65, 67}}, .layout = CHANNELS_LAST},
    {BATCH, .shape = {3, .size = {40, 30, 41}}, .layout = SCRAMBLED},
    {LAYER, .shape = {2, .size = {20, 2080}}},
    {RMS, .shape = {2, .size = {600, 64}}},
};

// Rows of whole strips have a faster path, as long as they have only the usual options.
static void draw_options_for_size(fixture *t, norm_config *c) {
    draw_options(t, c);
    if (c->kind > RMS || c->shape.size[1] % 32 != 0) return;
    c->activation = ISOBIT_IDENTITY;
    c->residual = c->mixed_layouts = false;
    c->backward = c->weight = true;
    c->bias = c->kind == LAYER;
    c->centre = 0;
}

static void many_tiles(fixture *t, int index) {
    norm_config c = sizeable[index];
    draw_options_for_size(t, &c);
    check_norm(set_up_norm(t, c));
}

// Results this large may bypass the cache.
static void streamed(fixture *t, int index) {
    const norm_config configs[] = {{LAYER, .shape = {2, .size = {2200, 4100}}},
                                   {BATCH, .shape = {4, .size = {9, 256, 64, 64}}, CHANNELS_LAST},
                                   {LAYER, .shape = {2, .size = {8400, 768}}}};
    norm_config c = configs[index % COUNT_OF(configs)];
    draw_options_for_size(t, &c);
    c.in_place = false;
    check_norm(set_up_norm(t, c));
}

// The mean is a million deviations from zero, or the values are near an end of f32's range.
static void extremes(fixture *t, int index) {
    static const double data[][2] = {{5e5, 1}, {-3e9, 6e3}, {0, 1e30}, {1e30, 2e24}, {1e-22, 1e-25}, {0, 1e-30}};
    const int which = index % COUNT_OF(data);
    norm_config c = index < COUNT_OF(sizeable) ? sizeable[index] : draw_config(t, index, 2);
    c.type = ISOBIT_F32;
    c.training = c.kind == BATCH;
    c.activation = ISOBIT_IDENTITY;
    c.backward = which < 4;
    c.centre = data[which][0];
    c.spread = data[which][1];
    norm_fixture *n = set_up_norm(t, c);
    if (c.spread < 1) n->norm.eps = 1e-60;
    check_norm(n);
}

static void longest_groups(fixture *t, int index) {
    const norm_config configs[] = {{LAYER, .shape = {1, .size = {1 << 25}}},
                                   {BATCH, .shape = {2, .size = {1 << 25, 2}}, .training = true}};
    norm_config c = configs[index];
    c.centre = 5e5;
    c.backward = true;
    check_norm(set_up_norm(t, c));
}

static void constant_groups(fixture *t, int index) {
    norm_config c = draw_config(t, index, 1);
    c = (norm_config){
        c.kind == RMS ? LAYER : c.kind, c.type,         c.shape,     c.layout, c.axis, c.axis_count, c.groups,
        .training = c.kind == BATCH,    .weight = true, .bias = true};
    norm_fixture *n = set_up_norm(t, c);
    const double value = ldexp(draw_signed(t), c.type == ISOBIT_F16 ? 12 : index % 200 - 100);
    fill(t, n->x, VALUES(value));
    fill(t, n->bias, VALUES(0.375));
    expect_values(t, "y", check_norm(n)->y, 0, VALUES(0.375));
}

// The reference spoils exactly what depends on the NaN, and the comparison wants NaNs in just those places.
static void one_nan(fixture *t, int index) {
    norm_config c = draw_config(t, index, 2);
    c.backward = false;
    norm_fixture *n = set_up_norm(t, c);
    n->x->values[draw(t, 0, (int)n->x->count - 1)] = NAN;
    store(t, n->x);
    check_norm(n);
}

// A row that must be measured twice makes its neighbours take another path, which must give them the same bits.
static void one_row_off_centre(fixture *t, int index) {
    const int64_t widths[] = {32, 96, 768, 2080}, width = widths[index % COUNT_OF(widths)], rows = 1 + 6000 / width * 3;
    const norm_config c = {index & 4 ? RMS : LAYER, draw_type(t), SHAPE(rows, width), .weight = true, .saved = true};
    const norm_fixture *n = check_norm(set_up_norm(t, c));
    const double *before = copy_of_values(t, n->y);
    const int64_t first = draw(t, 0, (int)rows - 1) * width, end = first + width;
    for (int64_t i = first; i < end; i++) n->x->values[i] += c.kind == RMS && c.type != ISOBIT_F16 ? 1e25 : 50;
    store(t, n->x);
    CALL(t, run_norm(n));
    verify_norm(n);
    expect_same_bits(t, "an earlier row", n->y->values, before, first);
    expect_same_bits(t, "a later row", n->y->values + end, before + end, n->y->count - end);
}

// The first sample gives the same bits alone as in its batch.
static void alone(fixture *t, int index) {
    const norm_config configs[] = {
        {RMS, .shape = {2, .size = {300, 77}}},
        {LAYER, .shape = {2, .size = {3, 17000}}},
        {LAYER, .shape = {2, .size = {40, 70}}, .layout = BATCH_MAJOR},
        {LAYER, .shape = {3, .size = {4, 40, 9}}, .axis = 1, .axis_count = 1},
        {GROUP, .shape = {4, .size = {3, 12, 9, 7}}, .groups = 3},
        {GROUP, .shape = {4, .size = {3, 12, 40, 30}}, .layout = CHANNELS_LAST, .groups = 3},
    };
    norm_config c = configs[index];
    c.centre = 0.5;
    norm_fixture *n = check_norm(set_up_norm(t, c));
    const double *in_batch = copy_of_values(t, n->y);
    const isobit_tensor x = n->x->view, y = n->y->view;
    fill(t, n->y, VALUES(NAN));
    n->x->view.shape[0] = n->y->view.shape[0] = 1;
    CALL(t, run_norm(n));
    n->x->view = x;
    n->y->view = y;
    fetch(t, n->y);
    expect_same_bits(t, "y", n->y->values, in_batch, n->y->count / c.shape.size[0]);
}

// Lines that end just before, at and after the end of a span or a block, and that have an odd number of blocks.
static const int64_t long_lengths[] = {255, 257, 1023, 1024, 1025, 2049, 3072, 5 * 1024 + 70};

static void long_lines(fixture *t, int index) {
    const int64_t length = long_lengths[index / 4];
    const norm_config configs[] = {{LAYER, .shape = SHAPE(3, length)},
                                   {RMS, .shape = SHAPE(3, length), BATCH_MAJOR},
                                   {INSTANCE, .shape = SHAPE(1, 3, length)},
                                   {GROUP, .shape = SHAPE(1, 3, length), CHANNELS_LAST, .groups = 1}};
    norm_config c = configs[index % 4];
    draw_options(t, &c);
    check_norm(set_up_norm(t, c));
}

// A channel's line goes on from one sample to the next, in the middle of a leaf's stride, a span and a block.
static const int64_t uneven_runs[] = {3, 49, 63, 65, 196, 257, 1030};

static void batch_runs(fixture *t, int index) {
    const int64_t run = uneven_runs[index / 2];
    norm_config c = {BATCH, .shape = SHAPE(2 + 2100 / run, 2, run), index % 2 ? PADDED : DENSE};
    draw_options(t, &c);
    c.training = true;
    check_norm(set_up_norm(t, c));
}

// The first is just too small to be sampled. In half of them an outlier makes the guess a bad one.
static const norm_config sampled[] = {
    {LAYER, .shape = {2, .size = {2, UNSAMPLED_GROUP}}},
    {LAYER, .shape = {2, .size = {2, UNSAMPLED_GROUP + 1}}},
    {GROUP, .shape = {3, .size = {1, 3, 2800}}, .groups = 1},
    {GROUP, .shape = {3, .size = {1, 21, 400}}, CHANNELS_LAST, .groups = 1},
    {BATCH, .shape = {3, .size = {83, 2, 100}}, .training = true},
};

static void sampled_groups(fixture *t, int index) {
    norm_config c = sampled[index / 2];
    c.centre = 300;
    c.saved = true;
    norm_fixture *n = set_up_norm(t, c);
    if (index % 2) n->x->values[sample_position(0, c.shape.size[c.shape.rank - 1])] = 1e4;
    store(t, n->x);
    check_norm(n);
}

static void copy_values(fixture *t, array *to, const array *from) {
    if (from) fill(t, to, from->values, from->count);
}

static void expect_alike(fixture *t, const char *name, const array *result, const array *expected) {
    if (result) expect_same_bits(t, name, result->values, expected->values, result->count);
}

// Only a GPU's gradients, and those of a layer or RMS norm's parameters, may depend on the layout.
static void any_layout(fixture *t, int index) {
    norm_config c = {index % (BATCH + 1), .shape = SHAPE(2, 6, 11, 17), .axis = 1, .axis_count = 3, .groups = 2};
    draw_options(t, &c);
    c.in_place = false;
    norm_fixture *dense = set_up_norm(t, c);
    c.layout = 1 + index / (BATCH + 1);
    norm_fixture *n = set_up_norm(t, c);
    array *const from[] = {dense->x,    dense->weight,   dense->bias, dense->residual,
                           dense->mean, dense->variance, dense->dy,   dense->dsum};
    array *const to[] = {n->x, n->weight, n->bias, n->residual, n->mean, n->variance, n->dy, n->dsum};
    for (int i = 0; i < COUNT_OF(from); i++) copy_values(t, to[i], from[i]);
    n->norm.unbiased = dense->norm.unbiased;
    check_norm(dense);
    check_norm(n);
    expect_alike(t, "y", n->y, dense->y);
    expect_alike(t, "statistics", n->statistics, dense->statistics);
    expect_alike(t, "variance", n->variance, dense->variance);
    if (!is_cpu(t->device)) return;
    expect_alike(t, "dx", n->dx, dense->dx);
    if (c.kind > RMS) expect_alike(t, "dweight", n->dweight, dense->dweight);
}

enum { PARTS = 3 };

static const range parts[PARTS] = {{0, 2}, {2, 0}, {2, 5}}; // Uneven, and one is empty.

static isobit_tensor part_of(const array *whole, int part) { return slice_of(&whole->view, 0, parts[part]); }

static void forward_in_steps(const norm_fixture *n) {
    fixture *t = n->fixture;
    for (int part = 0; part < PARTS; part++) {
        const isobit_tensor x = part_of(n->x, part), own = index_of(&n->moments->view, 0, part);
        CALL(t, isobit_batch_norm_moments(t->context, &x, &own));
    }
    CALL(t, isobit_batch_norm_merge(t->context, &n->norm, &n->moments->view));
    for (int part = 0; part < PARTS; part++) {
        const isobit_tensor x = part_of(n->x, part), y = part_of(n->y, part);
        CALL(t, isobit_batch_norm_apply(t->context, &n->norm, &x, &y));
    }
}

static void add_fetched(fixture *t, array *part, double *total) {
    fetch(t, part);
    for (int64_t i = 0; i < part->count; i++) total[i] += part->values[i];
}

static void backward_in_steps(const norm_fixture *n) {
    fixture *t = n->fixture;
    array *reduced[] = {new_array(t, ISOBIT_F32, SHAPE(ISOBIT_SUMS_ROWS, n->config.shape.size[1]), DENSE), n->dweight,
                        n->dbias};
    double *totals[COUNT_OF(reduced)];
    for (int i = 0; i < COUNT_OF(reduced); i++) totals[i] = take_doubles(t, reduced[i]->count);
    isobit_norm_gradients gradients[PARTS];
    for (int part = 0; part < PARTS; part++) {
        const isobit_tensor x = part_of(n->x, part);
        gradients[part] = n->gradients;
        gradients[part].y = part_of(n->dy, part);
        gradients[part].x = part_of(n->dx, part);
        CALL(t, isobit_batch_norm_gradient_sums(t->context, &n->norm, &x, &gradients[part], &reduced[0]->view));
        for (int i = 0; i < COUNT_OF(reduced); i++) add_fetched(t, reduced[i], totals[i]);
    }
    for (int i = 0; i < COUNT_OF(reduced); i++) fill(t, reduced[i], totals[i], reduced[i]->count);
    for (int part = 0; part < PARTS; part++) {
        const isobit_tensor x = part_of(n->x, part);
        CALL(t, isobit_batch_norm_gradient_apply(t->context, &n->norm, &x, &gradients[part], &reduced[0]->view));
    }
}

static void in_steps(fixture *t, int index) {
    norm_config c = {
        BATCH,           .layout = index % ARRANGEMENTS, .training = true, .weight = true, .bias = true, .saved = true,
        .backward = true};
    c.type = draw_type(t);
    c.shape = SHAPE(7, draw(t, 1, 40), 5, 3);
    c.activation = draw(t, ISOBIT_IDENTITY, ISOBIT_GELU);
    c.centre = c.type == ISOBIT_F32 ? 5e5 : 3;
    norm_fixture *n = set_up_norm(t, c);
    n->parts = parts;
    n->part_count = PARTS;
    n->moments = new_array(t, ISOBIT_F32, SHAPE(PARTS, ISOBIT_MOMENTS_ROWS, c.shape.size[1]), DENSE);
    forward_in_steps(n);
    if (n->config.backward) backward_in_steps(n);
    verify_norm(n);
}

// Lines of every kind of length: within a span, in runs that cross spans, of several blocks, and sampled.
static void blocked(fixture *t, int index) {
    const shape large[] = {SHAPE(9, 19, 49), SHAPE(2, 40, 1, 600), SHAPE(3, 5, 2900), SHAPE(40, 600, 2),
                           SHAPE(300, 12)};
    const int kind = GROUP + index % 3, size = index / 3 % 12;
    norm_config c = draw_config(t, kind, index % 11 ? 1 : 0);
    if (size < COUNT_OF(large) - (kind == INSTANCE)) c.shape = large[size];
    if (size > 8) c.shape.size[1] = draw(t, 1, 70);
    if (!one_in(t, 4)) c.layout = DENSE, c.mixed_layouts = false;
    c.groups = draw_divisor(t, c.shape.size[1]);
    c.saved &= product_of(&c.shape, 0, c.shape.rank) > 0;
    c.shape.block = draw_block(t);
    check_norm(set_up_norm(t, c));
}

static void mixed_types(fixture *t, int index) {
    norm_config c = draw_config(t, index, 1);
    if (index % 7 == 0) c = sizeable[index / 7 % COUNT_OF(sizeable)], draw_options_for_size(t, &c);
    c.y_type = draw(t, ISOBIT_F32, c.backward && one_in(t, 2) ? ISOBIT_F16 : ISOBIT_U8);
    if (one_in(t, 4)) c.type = draw(t, ISOBIT_I8, ISOBIT_U8), c.residual = false;
    if (c.kind >= GROUP && one_in(t, 4)) c.shape.block = draw_block(t);
    c.backward &= is_floating(c.type) && is_floating(c.y_type);
    check_norm(set_up_norm(t, c));
}

// Among them are rows of zeros, rows with a NaN, and rows too long for one tile or for a GPU's registers.
static void row_scales(fixture *t, int index) {
    const shape long_rows[] = {SHAPE(3, 9000), SHAPE(9, 4096), SHAPE(2, 140001)};
    norm_config c = draw_config(t, index % 2, index % 13 ? 1 : 0);
    if (index < 2 * COUNT_OF(long_rows)) c.shape = long_rows[index / 2], c.axis = c.axis_count = 1;
    c.row_scales = true;
    c.backward = c.saved = false;
    norm_fixture *n = set_up_norm(t, c);
    if (index % 5 == 1) fill(t, n->x, VALUES(0));
    if (index % 5 == 2 && n->x->count) n->x->values[0] = NAN, store(t, n->x);
    check_norm(n);
}

const test_case norm_cases[] = {
    {"norm random", anything, 200, false},
    {"norm empty", empty, 25, false},
    {"norm tails", tails, LONGEST_TAIL *WALKS, false},
    {"norm many tiles", many_tiles, COUNT_OF(sizeable), false},
    {"norm extreme values", extremes, 60, false},
    {"norm constant groups", constant_groups, 40, false},
    {"norm one NaN", one_nan, 25, false},
    {"norm one row off centre", one_row_off_centre, 8, false},
    {"norm alone or in a batch", alone, 6, false},
    {"norm long lines", long_lines, 4 * COUNT_OF(long_lengths), false},
    {"norm batch of uneven runs", batch_runs, 2 * COUNT_OF(uneven_runs), false},
    {"norm sampled groups", sampled_groups, 2 * COUNT_OF(sampled), false},
    {"norm in any layout", any_layout, (BATCH + 1) * (ARRANGEMENTS - 1), false},
    {"norm batch in steps", in_steps, 10, false},
    {"norm blocked channels", blocked, 108, false},
    {"norm mixed types", mixed_types, 105, false},
    {"norm row scales", row_scales, 40, false},
    {"norm beyond the cache", streamed, 5, true},
    {"norm longest groups", longest_groups, 2, true},
    {0},
};
