// The recurrent cells, and the kernel for small layers. Gates are as wide as the widest vector, so that one layout
// suits every target.
#include "cpu/kernels/cell.h"
#include "cpu/kernels/small_layer.h"
#include "formulas/cell.h"
#include "packing.h"

enum { GATE_PADDING = 16, GRADIENT = 8 };

typedef struct cell_case {
    cell_kernel kernel;
    cell_rows rows;
} cell_case;

static void call_cell(void *work) {
    const cell_case *c = work;
    c->kernel(&c->rows);
}

static void test_cell(fixture *t, const cpu_kernels *kernels, int variant) {
    cell_rules rules = usual_rules();
    rules.usual = t->timed || one_in(t, 2);
    rules.peepholes = rules.clips = !rules.usual;
    rules.clip = rules.cell_clip = 0.75f;
    const int64_t rows = draw_size(t, 4), width = GATE_PADDING * draw_size(t, 8);
    cell_case c = {variant & GRADIENT ? kernels->cell->gradient : kernels->cell->step,
                   {variant % GRADIENT, &rules, rows, width, .peepholes = draw_floats(t, PEEPHOLES, width, 1).data}};
    cell_rows *r = &c.rows;
    float_matrix *states[] = {&r->hidden, &r->cell, &r->next_hidden, &r->next_cell, &r->hidden_gradient, &r->peak};
    for (int i = 0; i < COUNT_OF(states); i++) *states[i] = draw_floats(t, rows, width, 1);
    r->preacts = draw_floats(t, rows, MAX_PREACTS * width, 1);
    r->preact_gradients = draw_floats(t, rows, (MAX_PREACTS + PEEPHOLES) * width, 1);
    call_kernel(t, call_cell, &c);
    for (int i = 0; i < COUNT_OF(states); i++) hash_floats(t, *states[i], rows, width);
    hash_floats(t, r->preact_gradients, rows, r->preact_gradients.stride);
}

typedef struct small_case {
    const cpu_kernels *kernels;
    small_layer_job job;
} small_case;

static void call_small_layer(void *work) {
    const small_case *c = work;
    c->kernels->small_layer->run(&c->job);
}

static void test_small_layer(fixture *t, const cpu_kernels *kernels, int cell) {
    const int64_t steps = draw_size(t, 4), inputs = draw_size(t, 8), units = GATE_PADDING * draw_size(t, 2);
    const int64_t n = GATES_OF(cell) * units;
    const packed_matrix input =
        pack_weights(t, kernels, ISOBIT_F32, draw_matrix(t, ISOBIT_F32, n, inputs, 1), n, inputs);
    const packed_matrix recurrent =
        pack_weights(t, kernels, ISOBIT_F32, draw_matrix(t, ISOBIT_F32, n, units, 1), n, units);
    const float *bias = draw_floats(t, MAX_PREACTS, units, 1).data;
    const matrix x = draw_matrix(t, ISOBIT_F32, steps, inputs, 1), y = draw_matrix(t, ISOBIT_F32, steps, units, 1);
    const matrix state = draw_matrix(t, ISOBIT_F32, 2, units, 1);
    float *scratch = (void *)take_guarded(t, (size_t)(padded_width(kernels, inputs) + 3 * units) * sizeof(float));
    char *hidden = row_at(state, 0), *memory = row_at(state, 1);
    call_kernel(
        t, call_small_layer,
        &(small_case){kernels, {cell, &input, &recurrent, bias, steps, x, y, hidden, memory, hidden, memory, scratch}});
    hash_matrix(t, ISOBIT_F32, y, steps, units);
    hash_matrix(t, ISOBIT_F32, state, 2, units);
}

#define STEP_AND_GRADIENT(name, formula) \
    {"cell " name " step", test_cell, formula}, { "cell " name " gradient", test_cell, (formula) | GRADIENT }

const kernel_test cell_tests[] = {
    STEP_AND_GRADIENT("rnn", ISOBIT_RNN),
    STEP_AND_GRADIENT("lstm", ISOBIT_LSTM),
    STEP_AND_GRADIENT("gru", ISOBIT_GRU),
    STEP_AND_GRADIENT("gru blend", ISOBIT_GRU_RESET_FIRST),
    STEP_AND_GRADIENT("gru reset", GRU_RESET_FORMULA),
    {"small_layer lstm", test_small_layer, ISOBIT_LSTM},
    {"small_layer gru", test_small_layer, ISOBIT_GRU},
    {0},
};
