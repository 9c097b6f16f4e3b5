// The five norms in float64, by the textbook.
#pragma once

#include "fixture/fixture.h"

// x is [outer, middle, inner], and a parameter goes with `middle`.
typedef struct norm_reference {
    int64_t outer, middle, inner;
    // An element's group is outer · groups_by_outer + middle / middles_per_group + inner · groups_by_inner.
    int64_t groups, groups_by_outer, middles_per_group, groups_by_inner;
    bool centred, fixed;
    double eps;
    isobit_activation activation;
    const double *x, *weight, *bias, *residual; // The last three may be NULL. This residual comes after the bias.
    double *mean, *variance;                    // Given if the statistics are fixed.

    double *linear;     // y before the activation.
    double *y, *scales; // The error of y may be in proportion to its scale.
} norm_reference;

// In a layer or RMS norm.
static inline int64_t row_of_element(const norm_reference *r, int64_t index) {
    return index / (r->middle * r->inner) * r->inner + index % r->inner;
}

// Gradients, and the norm of the terms that were summed to make them.
typedef struct summed {
    double *values, terms;
} summed;

typedef struct norm_reference_gradients {
    summed x, linear, weight, bias;
} norm_reference_gradients;

void reference_norm(fixture *t, norm_reference *r);
norm_reference_gradients reference_norm_backward(fixture *t, const norm_reference *r, const double *dy);
