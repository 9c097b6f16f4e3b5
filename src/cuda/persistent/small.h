// The job of the kernel for small layers, in which a few warps or part of one take a whole sequence. It runs forward,
// without lengths or a tape, and reads and writes the caller's tensors where they lie.
#pragma once

#include "cuda/kernels.h"
#include "gpu/jobs/steps.h"

enum {
    SMALL_BLOCK_THREADS = 128, // If a sequence takes no more than a warp. Otherwise it has a block.
    MOST_LANE_WEIGHTS = 192,
};

// A kernel is compiled for a *capacity* of units: a power of two, or the most that registers can hold.
#define LARGEST_CAPACITY(cell) ((cell) == ISOBIT_RNN ? MOST_LANE_WEIGHTS : MOST_LANE_WEIGHTS / 2)
#define NEXT_CAPACITY(cell, capacity) \
    (2 * (capacity) < LARGEST_CAPACITY(cell) ? 2 * (capacity) : LARGEST_CAPACITY(cell))
#define LANES_PER_UNIT(cell, capacity) (PREACTS_OF(cell) * (capacity) > MOST_LANE_WEIGHTS ? 2 : 1)

// [batch, units], at the span's first step.
typedef struct small_direction {
    table before[2], after[2], y; // The hidden state and the cell.
    int64_t step_pitch;           // Of y.
} small_direction;

typedef struct small_job {
    int steps, batch, directions, units, width;
    bool biased; // The inputs' sums have their biases already.
    cell_rules rules[2];
    matrices weights, bias, input_sums;
    small_direction of[2];
} small_job;

// clang-format off
#define SMALL_DIRECTION_POINTERS(X, i)                                                                        \
    X(h##i, of[i].before[0].data) X(c##i, of[i].before[1].data) X(final_h##i, of[i].after[0].data)            \
    X(final_c##i, of[i].after[1].data) X(y##i, of[i].y.data)
#define SMALL_POINTERS(X)                                                                                     \
    X(weights, weights.data) X(bias, bias.data) X(input_sums, input_sums.data) SMALL_DIRECTION_POINTERS(X, 0) \
    SMALL_DIRECTION_POINTERS(X, 1)
// clang-format on

#ifdef __cplusplus
extern "C" {
#endif

const void *isobit_cuda_small_kernel(isobit_cell cell, int capacity);

#ifdef __cplusplus
}
#endif
