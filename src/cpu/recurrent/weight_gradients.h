// The gradients of a layer's weights: sums of outer products over every row of every step.
#pragma once

#include "cpu/recurrent/step.h"

typedef struct weight_gradients {
    const layer_spec *spec;
    int64_t width, preacts; // The peepholes' gradients count as preacts.
    float_matrix input[MAX_PREACTS], recurrent[MAX_PREACTS], projection, preact_sums;
    arena sums; // Holds all those, so that they can be cleared together.

    // For one block of rows.
    packed_matrix x, hidden, inner;
    float_matrix transposed, block_sums;
} weight_gradients;

// Makes room for blocks of up to `rows`, which is a multiple of the lanes.
void isobit_lay_out_gradients(const cpu_kernels *kernels, const layer_spec *spec, int64_t rows, arena *memory,
                              weight_gradients *g);

// A block's steps: what they started from, and the gradients of their preacts and outputs.
typedef struct gradient_block {
    step_rows rows;
    float_matrix x, dpreacts, dy;
} gradient_block;

void isobit_add_gradients(const isobit_context *context, weight_gradients *g, const gradient_block *block);

// Writes those of the caller's tensors that are given.
void isobit_store_gradients(const cpu_kernels *kernels, const weight_gradients *g, const layer_weights *to);
