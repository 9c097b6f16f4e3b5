// The reductions of models: along rows, and over the windows of a depthwise convolution or a pool.
#pragma once

#include "cpu/kernels/table.h"
#include "formulas/map.h"

// y[row][channel] is a chain over the taps of x[row][tap][channel] · weights[tap][channel], from the bias. Without
// weights it is their maximum. The inputs are read in whole vectors.
typedef struct window_rows {
    matrix y, x;
    int64_t rows, channels, taps;
    const int64_t *tap_offsets; // In bytes.
    matrix weights;
    const char *bias;
} window_rows;

typedef struct reduce_kernels {
    // The op is OP_ADD, OP_MAX or OP_MIN. A row is at most one block of docs/numerics.md, and is summed in that order.
    void (*rows)(map_op op, float *results, matrix x, int64_t rows, int64_t columns);

    void (*windows)(const window_rows *job);
} reduce_kernels;
