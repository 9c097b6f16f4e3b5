// The job of a GEMM.
#pragma once

#include "gpu/jobs/kernel.h"

// Every width is padded with zeros to a multiple of this, which is K of a 16-bit MMA. So a kernel takes FOUR elements
// at a time, and never meets a tail.
enum { PADDING = 16, FOUR = 4 };

// A row-major matrix for each direction. Pitches are in bytes.
typedef struct matrices {
    GLOBAL char *data;
    int64_t pitch, direction_pitch;
    isobit_type type;
} matrices;

// Of a column of int8 weights: the value of one unit, and the sum of the integers.
typedef struct column_scale {
    float scale, total;
} column_scale;

// q = saturate(round(x·inverse_scale + shift)). With an inverse scale of 0, each row finds its own.
typedef struct quantisation {
    float inverse_scale, shift;
} quantisation;

// sums = inputs · weights, which are [rows, k] and [k, columns]. Our kernels take f32 inputs and sums.
typedef struct gemm_job {
    int64_t rows, k, columns;
    int directions;
    bool accumulates;        // It adds to the sums, rather than overwriting them.
    bool transposed;         // The inputs are stored as [k, rows]. Then the rows are padded, and K need not be.
    bool tf32;               // Operands may be rounded to it.
    bool transposed_weights; // Only for a vendor's GEMM.
    matrices inputs, weights, sums;
    GLOBAL column_scale *scales; // As far apart as the weights, from one direction to the other.
    GLOBAL float *balance;       // Likewise: int8's factor for each input.
    quantisation quantiser;
} gemm_job;

#define GEMM_POINTERS(X) \
    X(inputs, inputs.data) X(weights, weights.data) X(sums, sums.data) X(scales, scales) X(balance, balance)

// A block computes one tile of the sums, and each thread FOUR by FOUR of them.
enum { TILE_COLUMNS = 64, THREADS_A_TILE_ROW = TILE_COLUMNS / (FOUR * FOUR) };
