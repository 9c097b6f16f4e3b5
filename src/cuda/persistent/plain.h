// *Plain* inference is a forward pass in floats with the usual gates, and without lengths, a projection or a tape. Its
// kernels read and write the caller's tensors where they lie.
#pragma once

#include "cuda/kernels.h"
#include "cuda/persistent/state.h"
#include "gpu/jobs/steps.h"

// The time steps of one span.
typedef struct plain_job {
    int steps, batch, directions, units, width;
    cell_rules rules[2];
    matrices weights, bias, input_sums;
    int64_t step_pitch, sum_pitch; // Of the inputs' sums.
    span_state state;
    table y[2]; // [batch, units], at the span's first step.
    int64_t y_step_pitch[2];
} plain_job;

// clang-format off
#define POINTERS_OF_PLAIN(X, p)                                                                \
    X(weights, p weights.data) X(bias, p bias.data) X(input_sums, p input_sums.data)           \
    STATE_POINTERS(X, p state.) X(y0, p y[0].data) X(y1, p y[1].data)
#define PLAIN_POINTERS(X) POINTERS_OF_PLAIN(X, )
// clang-format on
