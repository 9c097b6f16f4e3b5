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

    axis_set window_axes;
    int64_t before, after; // How far the window reaches along each of those axes.
    int64_t divisor_side;  // n is this to the power of the number of those axes.
    double alpha, beta, k;
} lrn_problem;

EXPORTED extern const operation isobit_lrn_operation;

// The problem has its direction and tensors. This checks them, and fills in the rest.
isobit_status isobit_describe_lrn(const checker *check, const isobit_lrn_options *options, lrn_problem *problem);
