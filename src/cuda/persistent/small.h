// The kernel for plain inference on small layers, in which a few warps or part of one take a whole sequence.
#pragma once

#include "cuda/persistent/plain.h"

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
