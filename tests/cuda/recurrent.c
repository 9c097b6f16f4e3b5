// Recurrent layers at the sizes where the persistent path changes its configuration. The target `general` runs them on
// the other.
#include "suites.h"

static network_config draw_layer(fixture *t, int index, int64_t steps, int64_t batch, int64_t units) {
    network_config c = {isobit_network_defaults(index % 3, 0, units), steps, batch, .bias = true, .backward = true};
    c.options.inputs = one_in(t, 3) ? draw(t, 1, 20) : 16;
    c.options.precision = ISOBIT_F32 + index / 3 % 4 % 3;
    c.options.tf32 = index / 3 % 4 == 3;
    c.options.direction = one_in(t, 2) ? ISOBIT_FORWARD : draw(t, ISOBIT_REVERSE, ISOBIT_BOTH_SUMMED);
    c.type = one_in(t, 4) ? draw_type(t) : c.options.precision;
    c.layout = one_in(t, 4) ? draw_arrangement(t) : DENSE;
    c.initial = !one_in(t, 4);
    c.ragged = one_in(t, 2);
    c.packed = c.ragged && one_in(t, 2);
    c.recompute_gates = one_in(t, 3);
    return c;
}

enum { FORMS = 3 * 4 }; // Each cell with each kind of operand.

static void in_one_block(fixture *t, int index) {
    const int batch = draw(t, 1, 5);
    network_config c = draw_layer(t, index, 5, batch, one_in(t, 2) ? 5 : draw(t, 6, 100));
    c.options.layers = draw(t, 1, 2);
    check_network(set_up_network(t, c));
}

// With directions that are not summed, since each form here has only one chance to reach its kernel.
static void check_plain_inference(fixture *t, network_config c) {
    if (c.options.cell == ISOBIT_RNN && one_in(t, 3) && c.steps < 100)
        c.options.activations[0][ISOBIT_CANDIDATE].kind = ISOBIT_RELU;
    if (c.options.direction == ISOBIT_BOTH_SUMMED) c.options.direction = ISOBIT_BOTH_JOINED;
    c.backward = c.ragged = c.packed = false;
    c.in_place = one_in(t, 2);
    c.sampled = true;
    check_network(set_up_network(t, c));
}

// Each capacity of the kernel for small layers, for more steps than it fetches ahead. The last has two spans.
static void small_layers(fixture *t, int index) {
    const int units[] = {3, 8, 13, 30, 64, 90, 100, 128, 180, 200, 256, 2}, size = units[index / FORMS];
    const int steps = size == 2 ? 8000 : draw(t, 1, 20), batch = size == 2 ? 17 : draw(t, 1, 40);
    check_plain_inference(t, draw_layer(t, index, steps, batch, size));
}

// So few steps of so large a batch have launches of their own. In f32 a smaller batch does, and its reference is slow.
static void stepwise(fixture *t, int index) {
    const bool exact = index % FORMS < 3, one_step = index < FORMS;
    const int64_t batch = one_step ? (exact ? 41 : 301) : (exact ? 201 : 701);
    check_plain_inference(t, draw_layer(t, index, one_step ? 1 : 3, batch, 521));
}

// A GRU, in bfloat16 and in TF32.
static void stepwise_spans(fixture *t, int index) {
    network_config c = draw_layer(t, ISOBIT_GRU + (index ? 9 : 3), 14, 2000, 401);
    c.options.direction = index ? ISOBIT_FORWARD : ISOBIT_REVERSE;
    check_plain_inference(t, c);
}

// These take more steps than a grid's ring has places.
static void in_several_blocks(fixture *t, int index) {
    const int batch = draw(t, 1, 3);
    check_network(set_up_network(t, draw_layer(t, index, 13, batch, draw(t, 140, 330))));
}

static void clips_and_peepholes(fixture *t, int index) {
    const int batch = draw(t, 1, 9), units = (const int[]){21, 200, 650}[index / FORMS];
    network_config c = draw_layer(t, index, 4, batch, units);
    c.sampled = units > 21;
    const bool is_lstm = c.options.cell == ISOBIT_LSTM;
    c.options.peepholes = is_lstm && !one_in(t, 4);
    if (!c.options.peepholes || one_in(t, 2)) c.options.clip = 0.4f, c.options.cell_clip = is_lstm ? 0.5f : INFINITY;
    // Rounded operands could move a sum across its limit, and so change its gradient wholly.
    c.backward = isinf(c.options.clip) || (c.options.precision == ISOBIT_F32 && !c.options.tf32);
    check_network(set_up_network(t, c));
}

static void sampled(fixture *t, network_config c) {
    c.sampled = true;
    check_network(set_up_network(t, c));
}

static void across_the_grid(fixture *t, int index) {
    sampled(t, draw_layer(t, index, 4, draw(t, 1, 40), index % 3 ? 650 : 1100));
}

// In a cluster and across the grid, with a projection that is narrower than a block, wider, or wider than the layer.
// The first is small enough to check the weights' gradients, and each takes more steps than a ring has slots.
static void projections(fixture *t, int index) {
    const int64_t sizes[][3] = {{21, 5, 3}, {150, 70, 2}, {40, 130, 9}, {300, 100, 70}, {1100, 200, 11}};
    const int64_t *size = sizes[index / 8];
    network_config c = draw_layer(t, ISOBIT_LSTM + 3 * index, 13, size[2], size[0]);
    c.options.projection = size[1];
    c.options.peepholes = index / 4 % 2;
    c.sampled = size[2] > 9;
    check_network(set_up_network(t, c));
}

// Rows of operands for part of a warp, a warp and several, in one turn and many. The last streams its weights.
static void integers(fixture *t, int index) {
    const int64_t sizes[][2] = {{5, 2}, {20, 5000}, {100, 3}, {200, 300}, {330, 1}, {650, 20}, {1100, 2}, {3600, 1}};
    const int64_t *size = sizes[index / 4];
    network_config c =
        draw_layer(t, index % 4 == 3 ? ISOBIT_LSTM : index % 4, size[0] * size[1] > 3000 ? 3 : 13, size[1], size[0]);
    c.options.precision = ISOBIT_I8;
    c.options.tf32 = c.backward = false;
    c.options.projection = index % 4 == 3 ? size[0] / 3 : 0;
    c.options.peepholes = c.options.cell == ISOBIT_LSTM && one_in(t, 3);
    if (one_in(t, 4)) c.options.static_scale = 120, c.options.static_shift = 125.5f;
    sampled(t, c);
}

// The kernel reads and writes a state of floats where it lies, and must leave one of bytes to the moves.
static void byte_state(fixture *t, int index) {
    const isobit_type type = index % 2 ? ISOBIT_I8 : ISOBIT_U8;
    const double scale = 64, shift = 120, zero = type == ISOBIT_I8 ? shift - 128 : shift;
    network_config c = {isobit_network_defaults(index / 2, 5, 17), 16, 2, .bias = true, .initial = true};
    c.options.precision = ISOBIT_I8;
    c.options.static_scale = (float)scale, c.options.static_shift = (float)shift;
    network_fixture *n = set_up_network(t, c);
    const array *initial = random_array(t, type, SHAPE(1, 2, 17), DENSE, zero, scale);
    array *final = new_array(t, type, SHAPE(1, 2, 17), DENSE);
    for (int64_t i = 0; i < initial->count; i++) n->in[HIDDEN]->values[i] = (initial->values[i] - zero) / scale;
    store(t, n->in[HIDDEN]);
    double *expected = copy_of_values(t, check_network(n)->out[HIDDEN]);
    for (int64_t i = 0; i < final->count; i++) expected[i] = expected[i] * scale + zero;
    n->run.initial.hidden = initial->view, n->run.final.hidden = final->view;
    CALL(t, run_network(n));
    fetch(t, final);
    expect_each(t, "the hidden state", final, expected, NULL, 1e-4);
}

// From one sequence for each thread to the most, in a block, a cluster and a grid, and with several windows of
// operands.
static void exact_chains(fixture *t, int index) {
    const int64_t sizes[][2] = {{24, 2000}, {60, 9000}, {128, 1},   {200, 50},
                                {256, 150}, {400, 3},   {400, 130}, {1024, 30}};
    network_config c = draw_layer(t, index % 3, 3, sizes[index / 3][1], sizes[index / 3][0]);
    c.options.direction = index % 5 ? ISOBIT_FORWARD : ISOBIT_BOTH_JOINED;
    sampled(t, c);
}

// Registers hold only a part of these weights.
static void widest(fixture *t, int index) { sampled(t, draw_layer(t, index, 2, 9, 1500)); }

// The inputs' GEMM, in small tiles and in large ones.
static void check_integer_gemm(fixture *t, int index, int64_t batch, int64_t inputs, int64_t units) {
    network_config c = draw_layer(t, index, 2, batch, units);
    c.options.inputs = inputs;
    c.options.precision = ISOBIT_I8;
    c.backward = false;
    c.options.static_scale = index % 2 ? 120 : 0;
    c.options.static_shift = index % 2 ? 125.5f : 0;
    sampled(t, c);
}

static void integer_tiles(fixture *t, int index) {
    index < 4 ? check_integer_gemm(t, index, 40, 16, 1100) : check_integer_gemm(t, index, 1501, 300, 140);
}

// Their rows do not all fit in the workspace.
static void many_integer_inputs(fixture *t, int index) { check_integer_gemm(t, index + 1, 200, 60000, 20); }

// The tape keeps these preacts in f16, where they must not become infinite.
static void huge_preacts(fixture *t, int index) {
    network_config c = {isobit_network_defaults(index ? ISOBIT_GRU : ISOBIT_LSTM, 3, 5), 3, 2, .bias = true,
                        .backward = true};
    c.options.precision = ISOBIT_BF16;
    network_fixture *n = set_up_network(t, c);
    fill(t, n->weights->of[RECURRENT_BIAS], VALUES(1e6));
    load_weights(n);
    check_network(n);
}

// A subnormal x counts as zero in the weights' gradient too, even where cuBLAS could read it in place.
static void subnormal_inputs(fixture *t, int index) {
    network_fixture *n =
        set_up_network(t, (network_config){isobit_network_defaults(index, 16, 16), 2, 4, .backward = true});
    fill(t, n->in[SEQUENCE], VALUES(1e-39));
    fill(t, n->dout[SEQUENCE], VALUES(1e30));
    CALL(t, run_network(n));
    CALL(t, run_network_backward(n));
    fetch(t, n->dweights->of[INPUT_MATRIX]);
    expect_values(t, "the input matrix's gradient", n->dweights->of[INPUT_MATRIX], 0, VALUES(0));
}

static void many_waves(fixture *t, int index) {
    const int64_t batches[] = {9000, 700, 300}, units[] = {40, 200, 650};
    sampled(t, draw_layer(t, index * 5, 3, batches[index / 2], units[index / 2]));
}

static void many_spans(fixture *t, int index) {
    network_config c = draw_layer(t, index * 5, 70000, 2, 2);
    c.options.inputs = 16;
    c.recompute_gates = index % 4 == 0;
    if (index >= 4) c.ragged = c.packed = true, c.batch = 6;
    check_network(set_up_network(t, c));
}

// The persistent path leaves such a tape to the general one, so this also tests that each reads the other's.
static void unaligned_tape(fixture *t, int index) {
    network_fixture *n = set_up_network(t, draw_layer(t, index, 4, 5, 21));
    const size_t bytes = (size_t)n->run.tape.shape[0];
    char *const places[] = {take_on_device(t, bytes), take_on_device(t, bytes + 1) + 1};
    expect_success(t, cudaMemset(places[index % 2], POISON, bytes));
    n->run.tape.data = places[index % 2];
    n->run.tape.offset = 0;
    CALL(t, run_network(n));
    t->device->driver->copy(places[1 - index % 2], 0, places[index % 2], 0, bytes);
    n->run.tape.data = places[1 - index % 2];
    CALL(t, run_network_backward(n));
    verify_network(n);
}

void train_network(const void *work) {
    const network_fixture *n = work;
    load_weights(n);
    CALL(n->fixture, run_network(n));
    CALL(n->fixture, run_network_backward(n));
}

network_fixture *set_up_each_scope(fixture *t, int index) {
    network_config c = draw_layer(t, 4, 3, 9, (const int[]){20, 256, 650}[index]);
    c.options.layers = index ? 1 : 3;
    c.sampled = true;
    return set_up_network(t, c);
}

static void captured(fixture *t, int index) {
    const network_fixture *n = set_up_each_scope(t, index);
    run_as_graph(t, train_network, n, n->out[SEQUENCE]);
    verify_network(n);
}

static void plans_captured(fixture *t, int index) {
    const network_fixture *n = set_up_each_scope(t, index);
    run_as_graph(t, run_plans, plan_network_training(n), n->out[SEQUENCE]);
    verify_network(n);
}

static void repeated(fixture *t, int index) {
    const network_fixture *n = set_up_each_scope(t, index);
    array *const results[] = {n->out[SEQUENCE], n->din[SEQUENCE], n->dweights->of[RECURRENT_MATRIX],
                              n->dweights->of[BIAS]};
    uint64_t first = 0;
    for (int run = 0; run < 5; run++) {
        train_network(n);
        t->hash = 0;
        for (int i = 0; i < COUNT_OF(results); i++) fetch(t, results[i]);
        if (run == 0) first = t->hash;
        EXPECT(t, t->hash == first, "run %d gave other bits", run);
    }
}

static void fixed_scratch(fixture *t, int index) {
    const network_fixture *n = set_up_each_scope(t, index);
    fix_scratch_for(t, train_network, n);
    train_network(n);
    verify_network(n);
}

static void infer(const void *work) {
    const network_fixture *n = work;
    CALL(n->fixture, run_network(n));
}

// A stack's chunk has more rows with 256 sequences than with 257.
static void smaller_batch(fixture *t, int index) {
    network_config c = draw_layer(t, index, 70, 257, 16);
    c.options.layers = 2;
    c.options.direction = ISOBIT_FORWARD;
    c.backward = c.packed = false;
    c.sampled = true;
    fix_scratch_for(t, infer, set_up_network(t, c));
    c.batch = 256;
    check_network(set_up_network(t, c));
}

const test_case cuda_recurrent_cases[] = {
    {"recurrent in one block", in_one_block, 4 * FORMS, false},
    {"recurrent small layers", small_layers, 12 * FORMS, false},
    {"recurrent stepwise", stepwise, 2 * FORMS, false},
    {"recurrent stepwise with two spans", stepwise_spans, 2, true},
    {"recurrent in several blocks", in_several_blocks, 2 * FORMS, false},
    {"recurrent clips and peepholes", clips_and_peepholes, 3 * FORMS, false},
    {"recurrent across the grid", across_the_grid, FORMS, false},
    {"recurrent projections", projections, 5 * 8, false},
    {"recurrent int8", integers, 8 * 4, false},
    {"recurrent int8 with a state of bytes", byte_state, 3 * 2, false},
    {"recurrent exact chains", exact_chains, 8 * 3, false},
    {"recurrent widest", widest, FORMS, true},
    {"recurrent int8 in tiles", integer_tiles, 8, false},
    {"recurrent widest int8 inputs", many_integer_inputs, 1, true},
    {"recurrent huge preacts", huge_preacts, 2, false},
    {"recurrent subnormal inputs", subnormal_inputs, 3, false},
    {"recurrent many waves", many_waves, 6, true},
    {"recurrent long spans", many_spans, 6, true},
    {"recurrent unaligned tape", unaligned_tape, FORMS, false},
    {"recurrent call captured in a graph", captured, 3, false},
    {"recurrent plan captured in a graph", plans_captured, 3, false},
    {"recurrent call repeated", repeated, 3, false},
    {"recurrent call with fixed scratch", fixed_scratch, 3, false},
    {"recurrent call with a smaller batch", smaller_batch, 3, false},
    {0},
};
