// The canonical problem of local response normalisation.
#pragma once

#include "core/view.h"

// More taps are added up in blocks, or their roundings would outgrow the bound.
enum { LRN_CHAIN = 32 };

typedef struct lrn_problem {
    axis_set window_axes;
    int64_t before, after; // How far the window reaches along each of those axes.
    int64_t divisor_side;  // n is this to the power of the number of those axes.
    double alpha, beta, k;
    const isobit_tensor *x;
    const isobit_tensor *dy;     // NULL in a forward pass.
    const isobit_tensor *result; // y or dx.
} lrn_problem;
