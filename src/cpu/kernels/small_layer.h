// One sequence through an LSTM or GRU layer that is so small that calling the GEMM and the cell apart would cost as
// much as their arithmetic. The chains of fmas and the formulas are theirs, and so are the bits.
#pragma once

#include "cpu/kernels/gemm.h"
#include "formulas/cell_rules.h"

enum { SMALL_LAYER_INPUTS = 512, SMALL_LAYER_UNITS = 64 }; // At most.

// One direction. The weights are f32, the cell has the usual rules, and there is no projection.
typedef struct small_layer_job {
    isobit_cell cell;
    const packed_matrix *input, *recurrent;
    const float *bias;

    // The caller's tensors: dense f32 of any alignment. All but x may be NULL. A state that is NULL starts as zero.
    int64_t steps;
    matrix x, y;
    const char *initial_hidden, *initial_cell;
    char *final_hidden, *final_cell;
} small_layer_job;

typedef struct small_layer_kernels {
    void (*run)(const small_layer_job *jobs, int directions); // Two have the same cell and sizes.
} small_layer_kernels;
