#include "cpu/recurrent/layer.h"
#include "core/threads.h"
#include "cpu/routines.h"

int64_t isobit_open_layer(const cpu_kernels *kernels, const layer_spec *spec, int direction, const char *memory,
                          packed_layer *layer) {
    arena packed = {(char *)memory, 0};
    layer->spec = spec;
    layer->rules = &spec->rules[direction];
    layer->width = padded_width(kernels, spec->units);
    layer->bias = TAKE(&packed, float, spec->preacts * layer->width);
    layer->peepholes = TAKE(&packed, float, layer->rules->peepholes ? PEEPHOLES * layer->width : 0);
    layer->input = take_packed(kernels, &packed, spec->precision, spec->gates * layer->width, spec->inputs);
    layer->recurrent =
        take_packed(kernels, &packed, spec->precision, spec->feedback ? spec->gates * layer->width : 0, spec->feedback);
    layer->projection =
        take_packed(kernels, &packed, spec->precision, spec->projected ? spec->outputs : 0, spec->units);
    return packed.used;
}

int64_t isobit_cpu_packed_size(const isobit_context *context, const layer_spec *spec) {
    return isobit_open_layer(kernels_of(context), spec, 0, NULL, &(packed_layer){0});
}

int isobit_threads_for(const isobit_context *context, const layer_spec *spec, int64_t rows) {
    enum {
        WORTH_A_THREAD = 1 << 19, // Multiply-adds.
        CELL_COST = 128,          // Those that take as long as one gate's activation.
    };
    return tasks_for(context, mul_sat(rows, spec->gates * spec->units * (spec->inputs + spec->feedback + CELL_COST)),
                     WORTH_A_THREAD);
}

int isobit_gate_tasks(const isobit_context *context, const layer_spec *spec) {
    const int64_t weights = spec->gates * spec->units * (spec->inputs + spec->feedback);
    return (int)imin(tasks_for(context, weights, ELEMENTS_WORTH_A_THREAD), spec->gates);
}

int isobit_batch_shares(const layer_spec *spec, int64_t batch_size, int threads) {
    if (has_few_weights(spec)) return (int)iclamp(batch_size, 1, threads);
    const int shares = (int)imin(batch_size / ROWS_TO_REUSE_WEIGHTS, threads);
    return 2 * shares > threads ? shares : 1;
}

static void copy_bias(const multiplier *with, const packed_layer *layer, float_matrix preacts, int64_t rows,
                      int first) {
    const int64_t column = first * layer->width;
    with->kernels->product->copy(matrix_at(preacts, 0, column), (float_matrix){layer->bias + column, 0}, rows,
                                 layer->spec->preacts * layer->width - column);
}

void isobit_start_slots(const multiplier *with, const packed_layer *layer, float_matrix preacts, float_matrix x,
                        int64_t rows) {
    if (layer->spec->preacts > layer->spec->gates) copy_bias(with, layer, preacts, rows, layer->spec->gates);
    isobit_add_terms(with, preacts, (float_matrix){layer->bias, 0}, rows, &(term){x, layer->input, 0}, 1);
}

static term recurrent_term(const multiplier *with, const packed_layer *layer, float_matrix inputs, int preact,
                           int preacts) {
    return (term){inputs, recurrent_part(with->kernels, layer, preact, preacts), preact * layer->width};
}

static term whole_recurrent_term(const packed_layer *layer, const step_rows *rows) {
    return (term){rows->hidden, layer->recurrent, first_recurrent_preact(layer->spec) * layer->width};
}

static void add_term(const multiplier *with, const step_rows *rows, term added) {
    isobit_add_terms(with, rows->preacts, rows->preacts, rows->count, &added, 1);
}

void isobit_finish_slots(const multiplier *with, const packed_layer *layer, const step_rows *rows) {
    if (!layer->spec->feedback) return;
    if (layer->spec->cell != ISOBIT_GRU_RESET_FIRST) {
        add_term(with, rows, whole_recurrent_term(layer, rows));
        return;
    }
    add_term(with, rows, recurrent_term(with, layer, rows->hidden, GRU_RESET, 2));
    const cell_rows reset = cell_job(layer, GRU_RESET_FORMULA, rows);
    with->kernels->cell->step(&reset);
    add_term(with, rows, recurrent_term(with, layer, rows->inner, GRU_CANDIDATE, 1));
}

void isobit_fill_slots(const multiplier *with, const packed_layer *layer, float_matrix x, const step_rows *rows) {
    if (!layer->spec->feedback || layer->spec->cell == ISOBIT_GRU_RESET_FIRST) {
        isobit_start_slots(with, layer, rows->preacts, x, rows->count);
        isobit_finish_slots(with, layer, rows);
        return;
    }
    const term both[] = {{x, layer->input, 0}, whole_recurrent_term(layer, rows)};
    copy_bias(with, layer, rows->preacts, rows->count, 0);
    isobit_add_terms(with, rows->preacts, rows->preacts, rows->count, both, COUNT_OF(both));
}
