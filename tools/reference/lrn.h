// Local response normalisation in float64, a window at a time.
#pragma once

#include "fixture/array.h"

double *reference_lrn(fixture *t, const isobit_lrn_options *options, const shape *of, const double *x);
double *reference_lrn_backward(fixture *t, const isobit_lrn_options *options, const shape *of, const double *x,
                               const double *dy);
