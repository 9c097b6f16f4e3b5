// Scratch, odd addresses, and LRN's kernels.
#include "fixture/bf16.h"
#include "fixture/lrn.h"
#include "gpu_suites.h"

// One of each route that needs scratch.
static const norm_config configs[TRAINING_RECIPES] = {
    {LAYER, .shape = {2, .size = {1100, 768}}},
    {RMS, .shape = {2, .size = {5, 40000}}},
    {GROUP, .shape = {4, .size = {2, 40, 32, 32}}, .groups = 4},
    {BATCH, .shape = {4, .size = {4, 40, 48, 48}}, CHANNELS_LAST, .training = true},
    {BATCH, .shape = {4, .size = {9, 10, 3, 11}}, PADDED, .training = true},
};

norm_fixture *set_up_training(fixture *t, int index) {
    norm_config c = configs[index];
    c.type = draw_type(t);
    c.weight = c.bias = c.saved = c.backward = true;
    return set_up_norm(t, c);
}

void train(const void *norm) {
    const norm_fixture *n = norm;
    CALL(n->fixture, run_norm(n));
    CALL(n->fixture, run_norm_backward(n));
}

void expect_unwritten(fixture *t, array *a) {
    fetch(t, a);
    for (int64_t i = 0; i < a->count; i++) EXPECT(t, isnan(a->values[i]), "element %d was written", (int)i);
}

void fix_scratch_for(fixture *t, void (*calls)(const void *work), const void *work) {
    size_t bytes;
    CALL(t, isobit_scratch_measure_begin(t->context));
    calls(work);
    CALL(t, isobit_scratch_measure_end(t->context, &bytes));
    CALL(t, isobit_scratch_fix(t->context, take_on_device(t, bytes), bytes));
}

static void fixed_scratch(fixture *t, int index) {
    const norm_fixture *n = set_up_training(t, index);
    CALL(t, isobit_scratch_fix(t->context, NULL, 1));
    EXPECT(t, run_norm_backward(n) == ISOBIT_OUT_OF_MEMORY, "a byte of scratch was enough");
    expect_unwritten(t, n->dx);
    fix_scratch_for(t, train, n);
    train(n);
    verify_norm(n);
}

// Moves an array to an address that is not even a multiple of its element's size.
static isobit_tensor unsettle(fixture *t, array *a) {
    if (a) place_on_device(t, a, 1);
    return view_of(a);
}

static void odd_norm(fixture *t, int index) {
    norm_fixture *n = set_up_training(t, index);
    unsettle(t, n->x), unsettle(t, n->y);
    n->norm.weight = unsettle(t, n->weight);
    n->norm.mean = unsettle(t, n->mean);
    n->norm.statistics = unsettle(t, n->statistics);
    n->gradients.x = unsettle(t, n->dx);
    n->gradients.bias = unsettle(t, n->dbias);
    check_norm(n);
}

static void odd_lrn(fixture *t, int index) {
    const lrn_fixture *n = set_up_lrn(
        t, (lrn_config){isobit_lrn_defaults(5), draw_type(t), SHAPE(2, 9, 7), .spread = 50, .backward = index});
    unsettle(t, n->x), unsettle(t, n->result);
    check_lrn(n);
}

static void odd_bf16(fixture *t, int index) {
    bf16_fixture *n = set_up_bf16(t, (bf16_config){index, 100, true});
    n->views[0] = unsettle(t, n->operands[0]);
    unsettle(t, n->result);
    check_bf16(n);
}

// Each reach has kernels of its own, in either layout and for either size of tensor. Past the last, the window is
// summed in passes.
static void lrn_windows(fixture *t, int index) {
    const arrangement layout = index % 2 ? CHANNELS_LAST : DENSE;
    const shape of = index / 4 % 2 ? SHAPE(2, 40, 61, 67) : SHAPE(2, 39, 17, 19);
    lrn_config c = {isobit_lrn_defaults(index / 8 + 1), draw_type(t), of, layout, layout, 4, index / 2 % 2};
    c.options.alpha = 1;
    check_lrn(set_up_lrn(t, c));
}

const test_case gpu_call_cases[] = {
    {"call norm with fixed scratch", fixed_scratch, COUNT_OF(configs), false},
    {"call a norm at odd addresses", odd_norm, COUNT_OF(configs), false},
    {"call lrn at odd addresses", odd_lrn, 2, false},
    {"call bf16 at odd addresses", odd_bf16, BF16_FUNCTIONS, false},
    {"call lrn with every reach", lrn_windows, 8 * 11, false},
    {0},
};
