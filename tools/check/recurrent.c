// Recurrent layers over random sizes, strides and options.
#include "fixture/recurrent.h"
#include "check/check.h"
#include "core/view.h"
#include "formulas/cell_rules.h"

static isobit_activation draw_activation(fixture *t) {
    static const isobit_activation choices[] = {{ISOBIT_SIGMOID, 0, 0},
                                                {ISOBIT_TANH, 0, 0},
                                                {ISOBIT_RELU, 0, 0},
                                                {ISOBIT_LEAKY_RELU, 0.125f, 0},
                                                {ISOBIT_AFFINE, 0.25f, 0.125f},
                                                {ISOBIT_HARD_SIGMOID, 0.7f, 0.5f}};
    return choices[draw(t, 0, COUNT_OF(choices) - 1)];
}

static void draw_rules(fixture *t, isobit_network_options *o) {
    for (int direction = 0; direction < 2; direction++)
        for (int role = 0; role < ISOBIT_ROLES; role++)
            if (one_in(t, 3)) o->activations[direction][role] = draw_activation(t);
    if (one_in(t, 2)) o->clip = 0.75f;
    if (o->cell != ISOBIT_LSTM) return;
    if (one_in(t, 2)) o->cell_clip = 0.5f;
    o->peepholes = one_in(t, 2);
}

static network_config sized(isobit_cell cell, int64_t steps, int64_t batch, int64_t inputs, int64_t units) {
    return (network_config){isobit_network_defaults(cell, inputs, units), steps, batch, .bias = true, .initial = true};
}

static network_config draw_config(fixture *t, int index) {
    network_config c = sized(index % CELLS, 0, 0, 0, 0);
    isobit_network_options *o = &c.options;
    c.steps = draw(t, 1, 4);
    c.batch = draw(t, 1, 4);
    o->inputs = draw(t, 1, 9);
    o->units = draw(t, 2, 10);
    o->projection = o->cell == ISOBIT_LSTM && one_in(t, 3) ? draw(t, 1, 12) : 0;
    o->layers = one_in(t, 3) ? draw(t, 2, 3) : 1;
    o->direction = draw(t, ISOBIT_FORWARD, ISOBIT_BOTH_SUMMED);
    o->precision = draw_type(t);
    c.type = one_in(t, 2) ? ISOBIT_F32 : draw_type(t);
    c.weight_layout = draw(t, ISOBIT_LAYOUT_TORCH,
                           o->layers > 1 && directions_of(o) == 2 ? ISOBIT_LAYOUT_KERAS : ISOBIT_LAYOUT_ONEDNN);
    c.layout = draw_arrangement(t);
    c.bias = !one_in(t, 4);
    c.initial = !one_in(t, 4);
    c.ragged = one_in(t, 2);
    c.packed = c.ragged && one_in(t, 2);
    c.in_place = one_in(t, 2);
    return c;
}

static void anything(fixture *t, int index) {
    network_config c = draw_config(t, index);
    if (one_in(t, 2)) draw_rules(t, &c.options);
    c.backward = one_in(t, 2);
    c.recompute_gates = one_in(t, 2);
    check_network(set_up_network(t, c));
}

static void empty(fixture *t, int index) {
    network_config c = draw_config(t, index);
    *(index % 3 == 0 ? &c.steps : index % 3 == 1 ? &c.batch : &c.options.inputs) = 0;
    c.packed &= c.batch > 0;
    c.backward = one_in(t, 2);
    check_network(set_up_network(t, c));
}

static void quantised(fixture *t, int index) {
    network_config c = draw_config(t, index);
    c.options.precision = ISOBIT_I8;
    c.options.units += 16;
    if (c.options.layers == 1 && !c.options.projection && one_in(t, 2)) {
        c.options.static_scale = 120;
        c.options.static_shift = 125.5f;
    }
    check_network(set_up_network(t, c));
}

static void augru(fixture *t, int index) {
    network_config c = draw_config(t, ISOBIT_GRU + index % 2);
    if (index % 8 > 5) c.steps = 40, c.batch = 9, c.options.units = 35;
    if (one_in(t, 3)) draw_rules(t, &c.options);
    c.options.layers = 1;
    c.options.direction = draw(t, ISOBIT_FORWARD, ISOBIT_REVERSE);
    c.attends = true;
    c.backward = index % 5;
    c.recompute_gates = one_in(t, 2);
    if (index % 10 == 0) c.options.precision = ISOBIT_I8, c.options.units += 16;
    check_network(set_up_network(t, c));
}

// Every fourth case has several blocks along each side of its matrices.
static void unpacked(fixture *t, int index) {
    network_config c = draw_config(t, index % (ISOBIT_GRU + 1));
    isobit_network_options *o = &c.options;
    if (index % 4 == 3)
        c.batch = index % 8 == 3 ? 1 : draw(t, 2, 70), o->inputs = draw(t, 60, 140), o->units = draw(t, 60, 80),
        o->layers = 1;
    if (index % 16 < 12) o->precision = ISOBIT_F32;
    if (index % 16 == 0) *(index % 32 ? &c.batch : &o->inputs) = 0;
    if (one_in(t, 3)) draw_rules(t, o);
    o->unpacked = true;
    o->direction = ISOBIT_FORWARD;
    o->peepholes = c.ragged = c.packed = false;
    o->projection = 0;
    c.steps = 1;
    c.backward = !one_in(t, 3);
    c.recompute_gates = one_in(t, 3);
    check_network(set_up_network(t, c));
}

// With a scale that is a power of two, 8-bit tensors hold exactly what the f32 ones do, and so must give the same.
static void integer_tensors(fixture *t, int index) {
    const isobit_type type = index % 2 ? ISOBIT_I8 : ISOBIT_U8;
    network_config c = sized(index / 2 % CELLS, 3, 2, 5, 17);
    c.options.precision = ISOBIT_I8;
    c.options.static_scale = 64;
    c.options.static_shift = 120;
    const double zero = c.options.static_shift - (type == ISOBIT_I8 ? 128.0 : 0.0);
    network_fixture *n = set_up_network(t, c);
    const arrangement layout = draw_arrangement(t);
    array *x = random_array(t, type, SHAPE(3, 2, 5), layout, zero, 64);
    array *y = new_array(t, type, SHAPE(3, 2, 17), layout);
    for (int64_t i = 0; i < x->count; i++) n->in[SEQUENCE]->values[i] = (x->values[i] - zero) / 64;
    store(t, n->in[SEQUENCE]);
    double *expected = copy_of_values(t, check_network(n)->out[SEQUENCE]);
    for (int64_t i = 0; i < y->count; i++) expected[i] = expected[i] * 64 + zero;
    CALL(t, isobit_network_run(t->context, n->network, &n->run, &x->view, &y->view));
    fetch(t, y);
    expect_each(t, "y", y, expected, NULL, 1e-4);
}

// Stacks each plane's weights as [layers, sides, …], and loads them whole, or a layer or a side at a time.
static void whole_weights(fixture *t, int index) {
    network_config c = draw_config(t, index);
    c.options.inputs = output_size(&c.options);
    network_fixture *n = set_up_network(t, c);
    const int layers = c.options.layers, sides = directions_of(&c.options);
    weight_arrays all = {{0}};
    for (weight_name name = 0; name < WEIGHT_NAMES; name++) {
        const array *first = n->weights->of[name];
        if (!first) continue;
        shape of = {first->view.rank + 2, .size = {layers, sides}};
        memcpy(of.size + 2, first->view.shape, (size_t)first->view.rank * sizeof(int64_t));
        all.of[name] = random_array(t, first->view.type, of, draw_arrangement(t), 0, 0.3);
        for (int plane = 0; plane < layers * sides; plane++)
            fill(t, n->weights[plane].of[name], all.of[name]->values + plane * first->count, first->count);
    }
    const isobit_weights whole = describe_weights(n, &all);
    const int axis = index / CELLS % 3;
    for (int i = 0; i < (axis == 0 ? layers : axis == 1 ? sides : 1); i++) {
        const isobit_weights part = axis < 2 ? isobit_select_weights(&whole, axis, i) : whole;
        CALL(t, isobit_network_load(t->context, n->network, axis == 0 ? i : ISOBIT_EVERY, axis == 1 ? i : ISOBIT_EVERY,
                                    &part));
    }
    check_network(n);
}

enum { LONGEST_TAIL = 34 };

// Every number of units, inputs and rows that can be left over from a vector or a tile.
static void tails(fixture *t, int index) {
    network_config c = sized(index % CELLS, 2, index % 13 + 1, LONGEST_TAIL - index / 2, index / 2 + 1);
    c.options.precision = draw_type(t);
    c.sampled = index % 3 != 0;
    c.backward = index / 4 % 2;
    check_network(set_up_network(t, c));
}

// Large enough for several blocks of steps, chunks of a stack, and threads.
static void many_blocks(fixture *t, int index) {
    network_config configs[] = {sized(ISOBIT_LSTM, 45, 7, 3, 5),    sized(ISOBIT_GRU, 1, 270, 2, 3),
                                sized(ISOBIT_GRU, 130, 9, 3, 4),    sized(ISOBIT_LSTM, 130, 9, 3, 4),
                                sized(ISOBIT_LSTM, 2, 2, 140, 150), sized(ISOBIT_GRU_RESET_FIRST, 3, 17, 30, 150)};
    const bool packed = index >= COUNT_OF(configs);
    index %= COUNT_OF(configs);
    network_config c = configs[index];
    const bool stacked = index == 2 || index == 3;
    c.options.layers = stacked ? 2 : 1;
    c.options.direction = stacked ? index - 2 : index == 0 ? ISOBIT_BOTH_JOINED : ISOBIT_FORWARD;
    c.ragged = packed || index % 3 == 0;
    c.packed = packed;
    c.backward = !stacked;
    c.sampled = index == 5;
    check_network(set_up_network(t, c));
}

// A GPU takes up to 8,192 rows at a time, with state and summed directions carried from one such span to the next.
static void many_spans(fixture *t, int index) {
    network_config c = sized(index % CELLS, index < CELLS ? 170 : 400, 101, 2, 3);
    c.options.direction = (index + 2) % 4;
    c.options.projection = c.options.cell == ISOBIT_LSTM ? 2 : 0;
    c.ragged = index != 1;
    c.packed = index >= CELLS;
    c.backward = true;
    c.recompute_gates = index % 2 == 0;
    check_network(set_up_network(t, c));
}

// Too wide for one block of a GPU, with few sequences and with many.
static void wide(fixture *t, int index) {
    network_config c = sized(index % CELLS, 3, index / 4 % 2 ? 45 : 5, 7, index % CELLS == ISOBIT_RNN ? 530 : 310);
    c.options.direction = index % 3 ? ISOBIT_BOTH_JOINED : ISOBIT_REVERSE;
    c.options.projection = index == 5 ? 70 : 0;
    c.options.precision = index < 8 ? draw_type(t) : ISOBIT_I8;
    c.ragged = one_in(t, 2);
    c.packed = c.ragged && one_in(t, 2);
    c.backward = index < 8;
    c.sampled = c.batch > 5;
    check_network(set_up_network(t, c));
}

static void one_nan(fixture *t, int index) {
    network_config c = draw_config(t, index);
    if (index >= 12) c.options.precision = ISOBIT_I8;
    if (index < 8) draw_rules(t, &c.options);
    network_fixture *n = set_up_network(t, c);
    n->in[SEQUENCE]->values[draw(t, 0, (int)n->in[SEQUENCE]->count - 1)] = NAN;
    store(t, n->in[SEQUENCE]);
    check_network(n);
}

static isobit_state state_part(const isobit_state *whole, range rows) {
    return (isobit_state){slice_of(&whole->hidden, 1, rows), slice_of(&whole->cell, 1, rows)};
}

// Runs some steps of some sequences, and leaves the state where the next steps will look for it.
static void run_part(const network_fixture *n, range steps, range rows) {
    isobit_run run = isobit_run_defaults();
    run.initial = state_part(steps.first ? &n->run.final : &n->run.initial, rows);
    run.final = state_part(&n->run.final, rows);
    isobit_tensor x = slice_of(&n->in[SEQUENCE]->view, 0, steps), y = slice_of(&n->out[SEQUENCE]->view, 0, steps);
    x = slice_of(&x, 1, rows);
    y = slice_of(&y, 1, rows);
    CALL(n->fixture, isobit_network_run(n->fixture->context, n->network, &run, &x, &y));
}

static void expect_same_in_pieces(fixture *t, network_config c, int64_t steps, int64_t rows) {
    const network_fixture *n = check_network(set_up_network(t, c));
    if (t->rounds_operands) end_test(t, SKIPPED, "tensor cores do not promise this");
    const double *whole[SIGNALS];
    for (int which = 0; which < SIGNALS && n->out[which]; which++) {
        whole[which] = copy_of_values(t, n->out[which]);
        fill(t, n->out[which], VALUES(NAN));
    }
    for (int64_t step = 0; step < div_up(c.steps, steps); step++)
        for (int64_t row = 0; row < div_up(c.batch, rows); row++)
            run_part(n, block_of(c.steps, steps, step), block_of(c.batch, rows, row));
    for (int which = 0; which < SIGNALS && n->out[which]; which++) {
        fetch(t, n->out[which]);
        expect_same_bits(t, "in pieces", n->out[which]->values, whole[which], n->out[which]->count);
    }
}

static void in_pieces(fixture *t, int index) {
    network_config c = sized(index % CELLS, 5, 7, 5, draw(t, 17, 24));
    c.options.layers = draw(t, 1, 2);
    c.options.precision = ISOBIT_F32 + index / 4;
    c.sampled = true;
    const int steps = draw(t, 1, 3);
    expect_same_in_pieces(t, c, steps, draw(t, 1, 3));
}

static void length_limit(fixture *t, int index) {
    (void)index;
    const network_config c = sized(ISOBIT_LSTM, 65536, 1, 3, 5);
    expect_same_in_pieces(t, c, 32768, 1);
}

static void halved_batch(fixture *t, int index) {
    (void)index;
    network_config c = sized(ISOBIT_GRU, 4, 100, 22, 512);
    c.sampled = true;
    expect_same_in_pieces(t, c, c.steps, 50);
}

static void either_tape(fixture *t, int index) {
    require_backward(t);
    network_config c = draw_config(t, index);
    c.backward = true;
    uint64_t hashes[2];
    const uint64_t seed = t->random;
    for (int recompute = 0; recompute < 2; recompute++) {
        t->random = seed;
        t->hash = 0;
        c.recompute_gates = recompute;
        check_network(set_up_network(t, c));
        hashes[recompute] = t->hash;
    }
    EXPECT(t, t->rounds_operands || hashes[0] == hashes[1], "recomputing the gates gave other bits");
}

const test_case recurrent_cases[] = {
    {"recurrent random", anything, 120, false},
    {"recurrent empty", empty, 24, false},
    {"recurrent int8", quantised, 32, false},
    {"recurrent 8-bit tensors", integer_tensors, 2 * CELLS, false},
    {"recurrent AUGRU", augru, 40, false},
    {"recurrent unpacked", unpacked, 48, false},
    {"recurrent whole weights", whole_weights, 6 * CELLS, false},
    {"recurrent tails", tails, 2 * LONGEST_TAIL, false},
    {"recurrent many blocks", many_blocks, 12, false},
    {"recurrent one NaN", one_nan, 16, false},
    {"recurrent whole or in pieces", in_pieces, 16, false},
    {"recurrent either tape", either_tape, 8, false},
    {"recurrent many spans", many_spans, 2 * CELLS, true},
    {"recurrent wide", wide, 16, true},
    {"recurrent trap: a length limit", length_limit, 1, true},
    {"recurrent trap: bits depend on the batch", halved_batch, 1, true},
    {0},
};
