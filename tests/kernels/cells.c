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
    cell_case c = {
        variant & GRADIENT ? kernels->cell->gradient : kernels->cell->step,
        {variant % GRADIENT, &rules, rows, width, width, .peepholes = draw_floats(t, PEEPHOLES, width, 1).data}};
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
    int directions;
    small_layer_job jobs[2];
} small_case;

static void call_small_layer(void *work) {
    const small_case *c = work;
    c->kernels->small_layer->run(c->jobs, c->directions);
}

static void test_small_layer(fixture *t, const cpu_kernels *kernels, int cell) {
    const int64_t steps = draw_size(t, 4), inputs = draw_size(t, 8), units = GATE_PADDING * draw_size(t, 2);
    const int64_t n = GATES_OF(cell) * units;
    small_case c = {kernels, .directions = (int)draw_size(t, 2)};
    packed_matrix input[2], recurrent[2];
    matrix states[2];
    for (int d = 0; d < c.directions; d++) {
        input[d] = pack_weights(t, kernels, ISOBIT_F32, draw_matrix(t, ISOBIT_F32, n, inputs, 1), n, inputs);
        recurrent[d] = pack_weights(t, kernels, ISOBIT_F32, draw_matrix(t, ISOBIT_F32, n, units, 1), n, units);
        const float *bias = draw_floats(t, MAX_PREACTS, units, 1).data;
        const matrix x = draw_matrix(t, ISOBIT_F32, steps, inputs, 1), y = draw_matrix(t, ISOBIT_F32, steps, units, 1);
        states[d] = draw_matrix(t, ISOBIT_F32, 2, units, 1);
        char *hidden = row_at(states[d], 0), *memory = row_at(states[d], 1);
        c.jobs[d] =
            (small_layer_job){cell, &input[d], &recurrent[d], bias, steps, x, y, hidden, memory, hidden, memory};
    }
    call_kernel(t, call_small_layer, &c);
    for (int d = 0; d < c.directions; d++) {
        hash_matrix(t, ISOBIT_F32, c.jobs[d].y, steps, units);
        hash_matrix(t, ISOBIT_F32, states[d], 2, units);
    }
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
