// Local response normalisation in float64, a window at a time.
#pragma once

#include "fixture/array.h"

typedef struct lrn_window_shape {
    int first_axis, end_axis;
    int64_t before, after;
    double scale; // alpha / n
} lrn_window_shape;

lrn_window_shape lrn_window_of(const isobit_lrn_options *o, const shape *of);

// Around an element, it covers those whose own windows hold that element.
static inline lrn_window_shape mirrored(lrn_window_shape w) {
    return (lrn_window_shape){w.first_axis, w.end_axis, w.after, w.before, w.scale};
}

double *reference_lrn(fixture *t, const isobit_lrn_options *options, const shape *of, const double *x);
double *reference_lrn_backward(fixture *t, const isobit_lrn_options *options, const shape *of, const double *x,
                               const double *dy);
