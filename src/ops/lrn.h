// Local response normalisation, forward and backward.
#pragma once

#include "core/check.h"
#include "core/plan.h"

#include <isobit/lrn.h>

typedef struct lrn_problem {
    bool backward;
    const isobit_tensor *x;
    const isobit_tensor *dy;     // Only in backward.
    const isobit_tensor *result; // y or dx.

    int64_t channels;
    int block; // If it is over 1, axis 1 counts blocks of so many channels, and the last axis goes through a block.

    axis_set window_axes;
    int64_t before, after; // How far the window reaches along each of those axes.
    int64_t divisor_side;  // n is this to the power of the number of those axes.
    double alpha, beta, k;
} lrn_problem;

// How far a window can reach along an axis, given that it is `wanted`.
static inline int64_t reach_of(const lrn_problem *p, int axis, int64_t wanted) {
    return imin(wanted, (axis == 1 ? p->channels : p->x->shape[axis]) - 1);
}

EXPORTED extern const operation isobit_lrn_operation;

// The problem has its direction and tensors. This checks them, and fills in the rest.
isobit_status isobit_describe_lrn(const checker *check, const isobit_lrn_options *options, lrn_problem *problem);
