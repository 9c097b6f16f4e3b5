// The gradients of a layer's weights: sums of outer products over the rows of every span.
#pragma once

#include "gpu/recurrent/pass.h"

// They are f32, and laid out as the packed weights are.
typedef struct weight_sums {
    bool wanted;
    matrices input, recurrent, projection;
    matrices preacts; // The biases' and the peepholes', in the first of PADDING rows.
} weight_sums;

weight_sums isobit_gpu_take_sums(const layer_pass *pass);

// sums += valuesᵀ · gradients, for so many columns of each. The last span comes first, and overwrites the sums.
gemm_job isobit_gpu_outer_product(const layer_pass *pass, matrices sums, matrices values, int64_t value_columns,
                                  matrices gradients, int64_t gradient_columns);

// These add up the gradients of the preacts: over the span's rows, or once over those that a persistent pass carries.
isobit_status isobit_gpu_sum_preacts(const layer_pass *pass, const weight_sums *sums);
isobit_status isobit_gpu_sum_carried_preacts(const layer_pass *pass, const weight_sums *sums);

// Writes those of the caller's tensors that are given.
isobit_status isobit_gpu_store_sums(const layer_pass *pass, const weight_sums *sums);
