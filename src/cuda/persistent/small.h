// The job of the kernel for small layers, in which a few warps or part of one take a whole sequence. It runs forward,
// without lengths or a tape, and reads and writes the caller's tensors where they lie.
#pragma once

#include "cuda/kernels.h"
#include "cuda/persistent/state.h"
#include "gpu/jobs/steps.h"

enum {
    SMALL_BLOCK_THREADS = 128, // If a sequence takes no more than a warp. Otherwise it has a block.
    MOST_LANE_WEIGHTS = 256,
    MOST_REGISTER_WEIGHTS = 192, // A lane with more keeps the rest in shared memory.
};

// A kernel is compiled for a *capacity* of units: a power of two, or the most that registers can hold.
#define CAPACITY_FOR(cell, lane_weights) ((cell) == ISOBIT_RNN ? (lane_weights) : (lane_weights) / 2)
#define LARGEST_CAPACITY(cell) CAPACITY_FOR(cell, MOST_LANE_WEIGHTS)
#define NEXT_CAPACITY(cell, capacity)                                                       \
    (2 * (capacity) < LARGEST_CAPACITY(cell)    ? 2 * (capacity)                            \
     : 2 * (capacity) == LARGEST_CAPACITY(cell) ? CAPACITY_FOR(cell, MOST_REGISTER_WEIGHTS) \
                                                : LARGEST_CAPACITY(cell))
#define LANES_PER_UNIT(cell, capacity) \
    ((cell) != ISOBIT_RNN && PREACTS_OF(cell) * (capacity) > MOST_REGISTER_WEIGHTS ? 2 : 1)

typedef struct small_job {
    int steps, batch, directions, units, width;
    cell_rules rules[2];
    matrices weights, bias, input_sums;
    int64_t step_pitch, sum_pitch; // Of the inputs' sums.
    span_state state;
    table y[2]; // [batch, units], at the span's first step.
    int64_t y_step_pitch[2];
} small_job;

// clang-format off
#define SMALL_POINTERS(X)                                                                                   \
    X(weights, weights.data) X(bias, bias.data) X(input_sums, input_sums.data) STATE_POINTERS(X, state.)    \
    X(y0, y[0].data) X(y1, y[1].data)
// clang-format on

typedef struct small_entry {
    const void *kernel;
    int shared_bytes;
} small_entry;

#ifdef __cplusplus
extern "C" {
#endif

// The first has the CPU's bits, in f32. The second uses the hardware's tanh.
small_entry isobit_cuda_small_exact_kernel(isobit_cell cell, int capacity);
small_entry isobit_cuda_small_approximate_kernel(isobit_cell cell, int capacity);

#ifdef __cplusplus
}
#endif
