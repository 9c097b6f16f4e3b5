// y = activation(weight·x + bias), for inference.
#ifndef ISOBIT_LINEAR_H
#define ISOBIT_LINEAR_H

#include <isobit/activation.h>
#include <isobit/context.h>
#include <isobit/plan.h>
#include <isobit/tensor.h>
#include <math.h>

typedef struct isobit_linear isobit_linear;

typedef struct isobit_linear_options {
    size_t size;
    isobit_type precision;        // How the weight is stored: f32, bf16, f16 or int8.
    isobit_activation activation; // Any kind.
    isobit_tensor weight;         // [outputs, inputs]
    isobit_tensor bias;           // [outputs], optional.
    isobit_tensor scale;          // For int8, as in isobit_weights.

    // For int8, as in isobit_network_options. With them, x may be uint8, or int8 that holds q − 128.
    float static_scale, static_shift;
} isobit_linear_options;

static inline isobit_linear_options isobit_linear_defaults(isobit_tensor weight) {
    isobit_linear_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.precision = ISOBIT_F32;
    options.weight = weight;
    options.static_shift = NAN;
    return options;
}

// The bytes that creating this layer will ask of the context's allocator.
ISOBIT_API isobit_status isobit_linear_size(isobit_context *context, const isobit_linear_options *options,
                                            size_t *bytes);
ISOBIT_API isobit_status isobit_linear_create(isobit_context *context, const isobit_linear_options *options,
                                              isobit_linear **linear);
ISOBIT_API void isobit_linear_destroy(isobit_linear *linear);

// x is [..., inputs] and y is [..., outputs], of any rank from 1.
ISOBIT_API isobit_status isobit_linear_run(isobit_context *context, const isobit_linear *linear, const isobit_tensor *x,
                                           const isobit_tensor *y);

// A plan for that. See plan.h.
ISOBIT_API isobit_status isobit_linear_plan(isobit_context *context, const isobit_linear *linear,
                                            const isobit_tensor *x, const isobit_tensor *y, isobit_plan **plan);

#endif
