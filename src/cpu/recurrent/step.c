#include "cpu/recurrent/step.h"
#include "cpu/recurrent/unpacked.h"

// A GRU's last preact has no part in W·x, and so is given its bias apart.
static void start_last_preact(const gemm_context *with, const packed_layer *layer, float_matrix preacts, int64_t rows) {
    const int64_t column = layer->spec->gates * layer->width;
    if (layer->spec->preacts > layer->spec->gates)
        with->kernels->matrix->copy(matrix_at(preacts, 0, column), (float_matrix){layer->bias + column, 0}, rows,
                                    layer->width);
}

// With dense gates, the GEMM's padding reaches into that last preact.
void isobit_start_preacts(const gemm_context *with, const packed_layer *layer, float_matrix preacts, float_matrix x,
                          int64_t rows) {
    isobit_gemm(with, &(gemm){rows, {layer->bias, 0}, preacts, &(gemm_term){x, .b = &layer->input}, .term_count = 1});
    start_last_preact(with, layer, preacts, rows);
}

static void add_recurrent_part(const gemm_context *with, const packed_layer *layer, const step_rows *rows,
                               float_matrix inputs, int preact, int count) {
    const packed_matrix part = recurrent_part(with->kernels, layer, preact, count);
    gemm_add(with, matrix_at(rows->preacts, 0, preact * layer->width), inputs, rows->count, &part);
}

static int64_t first_recurrent_column(const packed_layer *layer) {
    return first_recurrent_preact(layer->spec) * layer->width;
}

void isobit_finish_preacts(const gemm_context *with, const packed_layer *layer, const step_rows *rows) {
    if (layer->spec->cell != ISOBIT_GRU_RESET_FIRST) {
        gemm_add(with, matrix_at(rows->preacts, 0, first_recurrent_column(layer)), rows->hidden, rows->count,
                 &layer->recurrent);
        return;
    }
    add_recurrent_part(with, layer, rows, rows->hidden, GRU_RESET, 2);
    const cell_rows reset = cell_job(layer, GRU_RESET_FORMULA, rows);
    with->kernels->cell->step(&reset);
    add_recurrent_part(with, layer, rows, rows->inner, GRU_CANDIDATE, 1);
}

void isobit_compute_preacts(const gemm_context *with, const packed_layer *layer, float_matrix x,
                            const step_rows *rows) {
    if (layer->unpacked) {
        isobit_unpacked_preacts(with, layer, x, rows);
        return;
    }
    const bool starts_at_panel = !missing_lanes(with->kernels, first_recurrent_column(layer));
    if (layer->spec->cell == ISOBIT_GRU_RESET_FIRST || !starts_at_panel) {
        isobit_start_preacts(with, layer, rows->preacts, x, rows->count);
        isobit_finish_preacts(with, layer, rows);
        return;
    }
    const gemm_term both[] = {{x, .b = &layer->input},
                              {rows->hidden, &layer->recurrent, .column = first_recurrent_column(layer)}};
    start_last_preact(with, layer, rows->preacts, rows->count);
    isobit_gemm(with, &(gemm){rows->count, {layer->bias, 0}, rows->preacts, both, .term_count = COUNT_OF(both)});
}

void isobit_update_state(const gemm_context *with, const packed_layer *layer, const step_rows *rows) {
    const layer_spec *spec = layer->spec;
    cell_rows job = cell_job(layer, (int)spec->cell, rows);
    if (!spec->projected) job.next_hidden = rows->hidden;
    with->kernels->cell->step(&job);
    if (!spec->projected) return;
    clear_rows(rows->hidden, rows->count);
    gemm_add(with, rows->hidden, rows->inner, rows->count, &layer->projection);
    with->kernels->matrix->flush(rows->hidden, rows->count, spec->outputs);
}
