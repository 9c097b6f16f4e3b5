// The gradients of a layer's weights: sums of outer products over every row of every step.
#pragma once

#include "cpu/recurrent/step.h"

// A matrix's sums go straight to the caller's tensor if that has dense f32 rows.
typedef struct matrix_sums {
    float_matrix own, current;
    int64_t columns;
} matrix_sums;

typedef struct weight_gradients {
    const layer_spec *spec;
    int64_t width, preacts; // The peepholes' gradients count as preacts.
    matrix_sums input[MAX_PREACTS], recurrent[MAX_PREACTS], projection;
    float_matrix preact_sums, zeros;
    bool has_sums; // Until the first block has been added, the matrices hold nothing.

    // For one block of rows.
    packed_matrix x, hidden, inner;
    float_matrix transposed, block_sums;
} weight_gradients;

// Makes room for blocks of up to `rows`, which is a multiple of the lanes.
void isobit_lay_out_gradients(const cpu_kernels *kernels, const layer_spec *spec, int64_t rows, arena *memory,
                              weight_gradients *g);

void isobit_start_gradients(weight_gradients *g, const layer_weights *to);

// A block's steps: what they started from, and the gradients of their preacts and outputs.
typedef struct gradient_block {
    step_rows rows;
    float_matrix x, dpreacts, dy;
} gradient_block;

void isobit_add_gradients(const isobit_context *context, weight_gradients *g, const gradient_block *block);

// Writes those of the caller's tensors that are given.
void isobit_store_gradients(const cpu_kernels *kernels, const weight_gradients *g, const layer_weights *to);
