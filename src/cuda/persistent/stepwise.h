// Plain inference with a GEMM and a cell kernel for each time step. It suits layers whose weights do not fit on chip,
// and calls with too few steps or too large a batch to gain from keeping them there.
#pragma once

#include "cuda/divisor.h"
#include "cuda/persistent/plain.h"

enum { STEPWISE_UNITS = 64 }; // A block's threads take so many side by side.

// A thread takes one unit of so many sequences, which gives every cell about as many loads in flight.
#define STEPWISE_SEQUENCES(cell) (MAX_PREACTS / PREACTS_OF(cell))

typedef struct stepwise_job {
    int step; // In the span. It comes first, as a STEPS_LAUNCH needs.
    fast_divisor unit_tiles;
    plain_job span;

    // These have a row for each sequence.
    matrices operands; // The hidden state, in the type that the GEMM takes.
    matrices sums;     // The GEMM's. An exact one accumulates into them.
    matrices carried;  // In f32, what the cell's formula needs of the state: an LSTM's cell, or a GRU's hidden state.
} stepwise_job;

#define STEPWISE_POINTERS(X) \
    POINTERS_OF_PLAIN(X, span.) X(operands, operands.data) X(sums, sums.data) X(carried, carried.data)

typedef struct stepwise_kernels {
    const void *start; // Takes the state that a span starts from.
    const void *step;  // Follows a step's GEMM.
} stepwise_kernels;

#ifdef __cplusplus
extern "C" {
#endif

// The first have the CPU's bits, in f32. The second use the hardware's tanh.
stepwise_kernels isobit_cuda_stepwise_exact_kernels(isobit_cell cell);
stepwise_kernels isobit_cuda_stepwise_approximate_kernels(isobit_cell cell);

#ifdef __cplusplus
}
#endif
