// Layer, RMS, group, instance and batch normalisation: y = activation((x − mean) / sqrt(variance + eps) · weight +
// bias).
//
// x is f32, bf16 or f16, and so are y and its gradient, each of its own type. In a forward pass x and y may be int8 or
// uint8 too. Every other tensor of their shape has x's type. Parameters are f32, or have x's floating-point type.
// Channels are axis 1, wherever the strides put them in memory.
#ifndef ISOBIT_NORM_H
#define ISOBIT_NORM_H

#include <isobit/activation.h>
#include <isobit/context.h>
#include <isobit/plan.h>
#include <isobit/tensor.h>
#include <stdbool.h>

typedef struct isobit_norm {
    size_t size;
    double eps;
    isobit_activation activation; // Identity, ReLU, leaky ReLU, SiLU or GELU.

    int axis, axis_count; // Layer, RMS: statistics are over this many axes from `axis`, which may count from the end.
    int64_t groups;       // Group norm.

    bool training;   // Batch: use the batch's own statistics, and blend them into `mean` and `variance` if given.
    bool unbiased;   // Batch: blend in the unbiased variance, as PyTorch does. ONNX uses the population's.
    double momentum; // Batch: running = (1 − momentum)·running + momentum·batch.

    // The tensors are optional, but for the mean and variance of a batch norm that is not training.
    isobit_tensor weight, bias;   // Layer, RMS: shaped as the normalised axes. Otherwise [channels].
    isobit_tensor residual;       // Layer, RMS: added to x first. Batch: added just before the activation.
    isobit_tensor sum;            // Layer, RMS: receives x + residual.
    isobit_tensor mean, variance; // Batch: [channels].
    isobit_tensor statistics;     // Forward writes them and backward reads them.

    // Group, instance, batch: if this is not 0, every tensor of x's shape has so many channels in blocks of 4, 8 or 16,
    // as isobit_blocked sets it. Inputs may hold anything in the last block's padding, and outputs get zeros there.
    int64_t blocked_channels;

    // An 8-bit x or y needs its scale: value = integer · scale. y is rounded to nearest even, and saturates.
    float x_scale, y_scale;
    // Layer, RMS: f32, with an element for each row. In place of y_scale, each row of an int8 y gets the scale that
    // takes its largest magnitude to 127, and that is written here.
    isobit_tensor row_scales;
} isobit_norm;

static inline isobit_norm isobit_norm_defaults(void) {
    isobit_norm norm;
    memset(&norm, 0, sizeof norm);
    norm.size = sizeof norm;
    norm.eps = 1e-5;
    norm.axis = -1;
    norm.axis_count = 1;
    norm.groups = 1;
    norm.unbiased = true;
    norm.momentum = 0.1;
    return norm;
}

// y may be x, and the sum may be x or the residual. A NULL `norm` is the defaults.
ISOBIT_API isobit_status isobit_layer_norm(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                           const isobit_tensor *y);
ISOBIT_API isobit_status isobit_rms_norm(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                         const isobit_tensor *y);
ISOBIT_API isobit_status isobit_group_norm(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                           const isobit_tensor *y);
ISOBIT_API isobit_status isobit_instance_norm(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                              const isobit_tensor *y);
ISOBIT_API isobit_status isobit_batch_norm(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                           const isobit_tensor *y);

// Each member is the gradient of the tensor that it is named after. Only `y` is required.
typedef struct isobit_norm_gradients {
    size_t size;
    isobit_tensor y, sum;                    // Read.
    isobit_tensor x, residual, weight, bias; // Overwritten. `x` may be `y`.
} isobit_norm_gradients;

static inline isobit_norm_gradients isobit_norm_gradients_defaults(void) {
    isobit_norm_gradients gradients;
    memset(&gradients, 0, sizeof gradients);
    gradients.size = sizeof gradients;
    return gradients;
}

// Backward takes forward's `norm`, and recomputes the statistics if they were not saved. `x` is what was normalised:
// for a layer or RMS norm with a residual, the sum.
ISOBIT_API isobit_status isobit_layer_norm_backward(isobit_context *context, const isobit_norm *norm,
                                                    const isobit_tensor *x, const isobit_norm_gradients *gradients);
ISOBIT_API isobit_status isobit_rms_norm_backward(isobit_context *context, const isobit_norm *norm,
                                                  const isobit_tensor *x, const isobit_norm_gradients *gradients);
ISOBIT_API isobit_status isobit_group_norm_backward(isobit_context *context, const isobit_norm *norm,
                                                    const isobit_tensor *x, const isobit_norm_gradients *gradients);
ISOBIT_API isobit_status isobit_instance_norm_backward(isobit_context *context, const isobit_norm *norm,
                                                       const isobit_tensor *x, const isobit_norm_gradients *gradients);
ISOBIT_API isobit_status isobit_batch_norm_backward(isobit_context *context, const isobit_norm *norm,
                                                    const isobit_tensor *x, const isobit_norm_gradients *gradients);

typedef enum isobit_norm_kind {
    ISOBIT_LAYER_NORM = 0,
    ISOBIT_RMS_NORM,
    ISOBIT_GROUP_NORM,
    ISOBIT_INSTANCE_NORM,
    ISOBIT_BATCH_NORM,
} isobit_norm_kind;

// Plans for any of the ten calls above. See plan.h.
ISOBIT_API isobit_status isobit_norm_plan(isobit_context *context, isobit_norm_kind kind, const isobit_norm *norm,
                                          const isobit_tensor *x, const isobit_tensor *y, isobit_plan **plan);
ISOBIT_API isobit_status isobit_norm_backward_plan(isobit_context *context, isobit_norm_kind kind,
                                                   const isobit_norm *norm, const isobit_tensor *x,
                                                   const isobit_norm_gradients *gradients, isobit_plan **plan);

// Batch norm training in steps, for a batch that is spread over several machines:
//
//     moments → all-gather → merge → apply           gradient_sums → all-reduce (add) → gradient_apply
//
// Moments are f32 [ISOBIT_MOMENTS_ROWS, channels] and sums are f32 [ISOBIT_SUMS_ROWS, channels].
enum { ISOBIT_MOMENTS_ROWS = 4, ISOBIT_SUMS_ROWS = 3 };

ISOBIT_API isobit_status isobit_batch_norm_moments(isobit_context *context, const isobit_tensor *x,
                                                   const isobit_tensor *moments);
// Turns [parts, ISOBIT_MOMENTS_ROWS, channels] into norm->statistics, and updates the running mean and variance.
ISOBIT_API isobit_status isobit_batch_norm_merge(isobit_context *context, const isobit_norm *norm,
                                                 const isobit_tensor *moments);
// Normalises with norm->statistics.
ISOBIT_API isobit_status isobit_batch_norm_apply(isobit_context *context, const isobit_norm *norm,
                                                 const isobit_tensor *x, const isobit_tensor *y);
// Writes the sums, and this part's share of the weight and bias gradients.
ISOBIT_API isobit_status isobit_batch_norm_gradient_sums(isobit_context *context, const isobit_norm *norm,
                                                         const isobit_tensor *x, const isobit_norm_gradients *gradients,
                                                         const isobit_tensor *sums);
// Writes the gradients of x and the residual, from the sums of all parts added up.
ISOBIT_API isobit_status isobit_batch_norm_gradient_apply(isobit_context *context, const isobit_norm *norm,
                                                          const isobit_tensor *x,
                                                          const isobit_norm_gradients *gradients,
                                                          const isobit_tensor *sums);

#endif
