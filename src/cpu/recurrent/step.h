// The parts of a time step that forward and backward share: the GEMMs that give the gates' pre-activations.
#pragma once

#include "cpu/kernels/cell.h"
#include "cpu/recurrent/layer.h"

// Rows that are taking a step.
typedef struct step_rows {
    int64_t count;
    float_matrix preacts, hidden, cell, inner, attention;
} step_rows;

static inline float_matrix take_attention(arena *memory, const layer_spec *spec, int64_t rows) {
    return take_rows(memory, spec->rules[0].attends ? rows : 0, 1);
}

static inline cell_rows cell_job(const packed_layer *layer, int formula, const step_rows *rows) {
    return (cell_rows){formula,
                       layer->rules,
                       rows->count,
                       layer->spec->units,
                       layer->width,
                       layer->peepholes,
                       rows->preacts,
                       rows->hidden,
                       rows->cell,
                       rows->attention,
                       .next_hidden = rows->inner,
                       .next_cell = rows->cell};
}

// preacts = bias + W·x
void isobit_start_preacts(const gemm_context *with, const packed_layer *layer, float_matrix preacts, float_matrix x,
                          int64_t rows);

// preacts += R·h
void isobit_finish_preacts(const gemm_context *with, const packed_layer *layer, const step_rows *rows);

// Both at once.
void isobit_compute_preacts(const gemm_context *with, const packed_layer *layer, float_matrix x, const step_rows *rows);

// From the preacts to the next state, which replaces rows->hidden and rows->cell.
void isobit_update_state(const gemm_context *with, const packed_layer *layer, const step_rows *rows);
