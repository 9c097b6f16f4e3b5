// Where a kernel finds the state that a span starts from, and leaves the one that it ends with.
#pragma once

#include "gpu/jobs/kernel.h"

enum { HIDDEN_PLANE, CELL_PLANE, STATE_PLANES };

// [directions, batch, units]: the caller's own tensor, or the pass's carried rows. An absent one reads as zeros.
typedef struct state_plane {
    table first;
    int64_t direction_pitch;
} state_plane;

typedef struct span_state {
    state_plane before[STATE_PLANES], after[STATE_PLANES];
} span_state;

// clang-format off
#define STATE_POINTERS(X, s)                                                              \
    X(hidden, s before[0].first.data) X(cell, s before[1].first.data)                     \
    X(final_hidden, s after[0].first.data) X(final_cell, s after[1].first.data)
// clang-format on
