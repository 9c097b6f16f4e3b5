// The recurrent cells, over rows of units.
#pragma once

#include "cpu/kernels/matrix.h"
#include "formulas/cell_rules.h"

typedef struct cell_rows {
    int formula;
    const cell_rules *rules;
    int64_t rows, units;
    int64_t width; // Preacts and peepholes lie this far apart. Backward needs a whole number of vectors.
    const float *peepholes;
    float_matrix preacts, hidden, cell, attention;

    // Forward writes these, and they may be the state itself. Backward reads their gradients here.
    float_matrix next_hidden, next_cell;

    // Backward's results. The cell's gradient replaces `next_cell`, and the peepholes' or the attention's follow the
    // preacts'. The hidden state's may replace `next_hidden`. GRU_RESET_FORMULA adds to it instead, and writes only its
    // own preact's.
    float_matrix preact_gradients, hidden_gradient;
    float_matrix peak; // Of each unit's gradients so far, which backward raises. See formulas/flush.h.
} cell_rows;

typedef void (*cell_kernel)(const cell_rows *rows);

typedef struct cell_kernels {
    cell_kernel step, gradient;
} cell_kernels;
