// Linear layers: y = activation(x · weightᵀ + bias).
#pragma once

#include "ops/weights.h"

#include <isobit/linear.h>

typedef struct linear_spec {
    isobit_type precision;
    int64_t inputs, outputs;
    isobit_activation activation;
    float static_scale, static_shift;
} linear_spec;

struct isobit_linear {
    packed_weights weights;
    linear_spec spec;
};

typedef struct linear_pack_problem {
    const isobit_linear *linear;
    scaled_matrix weight;
    const isobit_tensor *bias;
    value_checks checks;
} linear_pack_problem;

// x is [..., inputs] and y is [..., outputs].
typedef struct linear_problem {
    const isobit_linear *linear;
    const isobit_tensor *x, *y;
} linear_problem;

EXPORTED extern const operation isobit_linear_pack_operation, isobit_linear_operation;

// Reads the caller's options, and fills in the layer but for its memory.
isobit_status isobit_describe_linear_layer(const isobit_context *context, const isobit_linear_options *given,
                                           isobit_linear_options *options, isobit_linear *linear);
isobit_status isobit_describe_linear_pack(const checker *check, const isobit_linear *linear,
                                          const isobit_linear_options *options, linear_pack_problem *problem);
isobit_status isobit_check_linear(const checker *check, const linear_problem *problem);
