// The order of local response normalisation's arithmetic.
#pragma once

#include "fixture/array.h"

float *order_lrn(fixture *t, const isobit_lrn_options *options, const shape *of, const float *x);
float *order_lrn_backward(fixture *t, const isobit_lrn_options *options, const shape *of, const float *x,
                          const float *dy);
