// The job of a recurrent layer's time steps, on the general path.
#pragma once

#include "formulas/cell_rules.h"
#include "gpu/jobs/rows.h"

// Where a row keeps each thing, in floats. Gradients have rows of the same form.
typedef struct row_layout {
    int x;
    int preacts;      // Each has a padded width of units. gradient_preacts says what follows them.
    int hidden, cell; // The state before the step.
    int inner, output, attention;
    int ones; // A column of ones, so that a GEMM can sum gradients.
    int end;
} row_layout;

typedef enum stage_formula { CELL_STAGE, RESET_STAGE, PROJECTION_STAGE } stage_formula;

// A step is one or two *stages*: a GEMM, and then a formula for each unit.
typedef struct stage {
    gemm_job gemm; // Over the rows of the whole span. It has no columns if another launch computes it.
    bool lagging;  // It takes the rows of the next step, whose gradients a backward pass has just found.
    stage_formula formula;
    int units, width; // Before and after padding. The GEMM has that width for each gate.
    int tile;         // The units that one block takes.
} stage;

// In chains, a forward pass has the CPU's bits. Otherwise threads may split K.
typedef enum steps_form { STEPS_FORWARD, STEPS_BACKWARD, STEPS_IN_CHAINS } steps_form;

enum { MAX_STAGES = 2, MAX_SEQUENCES = 4 };

// A block takes a tile of the units of a few sequences, in one direction. Blocks never wait for each other, so a launch
// has more than one stage or step only if one tile has all the units. The variant is plain if other launches
// compute the GEMMs, and then has no type.
typedef struct steps_job {
    int first_step, step_count; // Backward, they count down. They come first, as a STEPS_LAUNCH needs.
    sequence_offsets offsets;
    int sequences, tiles; // The first is for each block.
    int stage_count;
    stage stages[MAX_STAGES];

    isobit_cell cell;
    int preacts;
    bool projected, taped;
    cell_rules rules[2];
    matrices peepholes;

    matrices values, gradients;
    row_layout at;
    int carried; // From this row on, each sequence has a row for the state that outlasts the span.
} steps_job;

// The form of RECURRENT_SEQUENCE has the cell, and how many of the GEMM's columns each thread takes.
static inline HOST_DEVICE int sequence_form(isobit_cell cell, int thread_columns) {
    return thread_columns * CELLS + (int)cell;
}

// clang-format off
#define STAGE_POINTERS(X, index)                                                                                 \
    X(inputs##index, stages[index].gemm.inputs.data) X(weights##index, stages[index].gemm.weights.data)    \
    X(sums##index, stages[index].gemm.sums.data) X(scales##index, stages[index].gemm.scales)                \
    X(balance##index, stages[index].gemm.balance)
#define STEPS_POINTERS(X)                                                                                        \
    OFFSETS_POINTERS(X) STAGE_POINTERS(X, 0) STAGE_POINTERS(X, 1) X(peepholes, peepholes.data)                 \
    X(values, values.data) X(gradients, gradients.data)
// clang-format on
