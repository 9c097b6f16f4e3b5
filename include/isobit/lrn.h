// Local response normalisation: y = x · (k + alpha / n · Σ x²)^−beta, over a window that is cut off at the edges.
//
// Tensors have rank 2 to 5, with channels on axis 1, and are f32, bf16 or f16, all of one type.
#ifndef ISOBIT_LRN_H
#define ISOBIT_LRN_H

#include <isobit/context.h>
#include <isobit/plan.h>
#include <isobit/tensor.h>
#include <stdbool.h>

// Frameworks differ in where an even window lies, and in n.
typedef enum isobit_lrn_convention {
    ISOBIT_LRN_ONNX = 0,   // (window − 1) / 2 before and window / 2 after. Also cuDNN's.
    ISOBIT_LRN_TORCH,      // window / 2 before and (window − 1) / 2 after.
    ISOBIT_LRN_ONEDNN,     // (window − 1) / 2 on both sides.
    ISOBIT_LRN_TENSORFLOW, // window = 2·radius + 1, and n = 1.
} isobit_lrn_convention;

typedef struct isobit_lrn_options {
    size_t size;
    int64_t window;
    bool within_channel; // The window spans every spatial axis instead of the channels, and n = window^axes.
    isobit_lrn_convention convention;
    double alpha, beta, k;
    int64_t blocked_channels; // As in isobit_norm.
} isobit_lrn_options;

static inline isobit_lrn_options isobit_lrn_defaults(int64_t window) {
    isobit_lrn_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.window = window;
    options.alpha = 1e-4;
    options.beta = 0.75;
    options.k = 1;
    return options;
}

ISOBIT_API isobit_status isobit_lrn(isobit_context *context, const isobit_lrn_options *options, const isobit_tensor *x,
                                    const isobit_tensor *y);
ISOBIT_API isobit_status isobit_lrn_backward(isobit_context *context, const isobit_lrn_options *options,
                                             const isobit_tensor *x, const isobit_tensor *dy, const isobit_tensor *dx);

// Plans for those two. See plan.h.
ISOBIT_API isobit_status isobit_lrn_plan(isobit_context *context, const isobit_lrn_options *options,
                                         const isobit_tensor *x, const isobit_tensor *y, isobit_plan **plan);
ISOBIT_API isobit_status isobit_lrn_backward_plan(isobit_context *context, const isobit_lrn_options *options,
                                                  const isobit_tensor *x, const isobit_tensor *dy,
                                                  const isobit_tensor *dx, isobit_plan **plan);

#endif
