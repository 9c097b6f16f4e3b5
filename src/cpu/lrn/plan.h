// How local response normalisation is cut up.
//
// The tensor is covered by *boxes*. Each is copied to f32 with a halo around it, which is zero outside the tensor. In
// that copy a window along any axis is a few evenly spaced elements, whatever the layout, and has no edges.
//
// If the tensors are dense and the window's taps lie close together, they are instead taken as one long row, and the
// kernels mask the taps that would cross the end of a line. Then vectors are always full, and f32 is read in place.
//
// Blocked channels stay blocked in the copy. The dimension of the channels, and its halo, then count whole blocks.
#pragma once

#include "core/backend.h"
#include "ops/lrn.h"

enum { DIMENSIONS = 6, ROW = DIMENSIONS - 2, COLUMN = DIMENSIONS - 1 };

typedef enum lrn_operand { LRN_X, LRN_DY, LRN_RESULT, LRN_OPERANDS } lrn_operand;

typedef struct dimension {
    int64_t extent;
    int64_t pitch[LRN_OPERANDS];
    int64_t before, after;           // The window's reach.
    int64_t halo_before, halo_after; // Backward looks through a window twice.
    int64_t box, boxes;              // A box's extent without its halo, and how many cover the dimension.
    int64_t stride;                  // In the copy.
    bool counts_blocks;
} dimension;

typedef struct lrn_plan {
    const isobit_context *context;
    const lrn_problem *problem;
    dimension dimensions[DIMENSIONS]; // In x's order in memory.
    int windows[DIMENSIONS];          // The dimensions that the window spans, in the order of their axes. At least one.
    int window_count;
    int64_t tap_step, period; // Along one long row: the elements between taps, and those of a line. Otherwise 1 and 0.
    int64_t boxes, copy_elements;
    int tasks;
    int64_t task_bytes;
} lrn_plan;

void isobit_choose_lrn_blocking(const isobit_context *context, const lrn_problem *problem, lrn_plan *plan);
