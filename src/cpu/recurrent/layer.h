// One direction of one layer, packed, and the parts of a step that forward and backward share.
#pragma once

#include "cpu/gemm/matrix.h"
#include "cpu/kernels/cell.h"

typedef struct packed_layer {
    const layer_spec *spec;
    const cell_rules *rules;
    int64_t width; // The units, padded to whole vectors. Each slot takes this many columns.
    packed_matrix input, recurrent, projection;
    float *bias, *peepholes;
} packed_layer;

// Finds the arrays in the packed weights, and returns their size. With no memory it only returns the size.
int64_t isobit_open_layer(const cpu_kernels *kernels, const layer_spec *spec, int direction, const char *memory,
                          packed_layer *layer);

// A thread needs this many rows to make fetching large weights worth while.
enum { ROWS_TO_REUSE_WEIGHTS = 8 };

// How many threads are worth starting to take this many rows through a step, and to move the weights gate by gate.
int isobit_threads_for(const isobit_context *context, const layer_spec *spec, int64_t rows);
int isobit_gate_tasks(const isobit_context *context, const layer_spec *spec);

// Into how many shares the threads should split a batch. With one, they do better to share out its products.
int isobit_batch_shares(const layer_spec *spec, int64_t batch_size, int threads);

// So few that every thread can keep all of them in its own cache.
static inline bool has_few_weights(const layer_spec *spec) {
    return spec->feedback > 0 && spec->gates * spec->units * spec->feedback <= 1 << 16;
}

// The recurrent matrix's part for some adjacent slots.
static inline packed_matrix recurrent_part(const cpu_kernels *kernels, const packed_layer *layer, int preact,
                                           int preacts) {
    return packed_part(kernels, layer->recurrent,
                       (range){(preact - first_recurrent_preact(layer->spec)) * layer->width, preacts * layer->width});
}

// Rows that are taking a step.
typedef struct step_rows {
    int64_t count;
    float_matrix preacts, hidden, cell, inner;
} step_rows;

static inline cell_rows cell_job(const packed_layer *layer, int formula, const step_rows *rows) {
    return (cell_rows){formula,
                       layer->rules,
                       rows->count,
                       layer->width,
                       layer->peepholes,
                       rows->preacts,
                       rows->hidden,
                       rows->cell,
                       .next_hidden = rows->inner,
                       .next_cell = rows->cell};
}

// slots = bias + W·x
void isobit_start_slots(const multiplier *with, const packed_layer *layer, float_matrix preacts, float_matrix x,
                        int64_t rows);

// slots += R·h
void isobit_finish_slots(const multiplier *with, const packed_layer *layer, const step_rows *rows);

// Both at once.
void isobit_fill_slots(const multiplier *with, const packed_layer *layer, float_matrix x, const step_rows *rows);
