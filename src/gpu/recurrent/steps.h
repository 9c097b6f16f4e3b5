// Launching products and steps.
#pragma once

#include "gpu/recurrent/pass.h"

// sums += inputs · weights, over the span's rows.
static inline product_job product_of(const layer_pass *pass, matrices sums, matrices inputs, packed_matrix weights) {
    return (product_job){
        pass->rows,       weights.depth,   weights.columns,
        pass->directions, .added = true,   .tf32 = pass->spec->tf32 || pass->spec->precision != ISOBIT_F32,
        .inputs = inputs, weights.weights, sums,
        weights.scales,   weights.balance, {pass->spec->static_scale, pass->spec->static_shift}};
}

// sums = inputs · weights
static inline product_job fresh_product(const layer_pass *pass, matrices sums, matrices inputs, packed_matrix weights) {
    product_job job = product_of(pass, sums, inputs, weights);
    job.added = false;
    return job;
}

static inline product_job product_rows(product_job job, range rows) {
    job.rows = rows.count;
    job.inputs = matrices_from(job.inputs, rows.first, 0);
    job.sums = matrices_from(job.sums, rows.first, 0);
    return job;
}

isobit_status isobit_gpu_multiply(const layer_pass *pass, product_job job);

// Takes each of the span's steps through these stages, of which it needs only the products, the lags and the formulas.
// Backward has a step more, in which a lagging product reaches the state before the span.
isobit_status isobit_gpu_take_steps(const layer_pass *pass, bool backward, const stage *stages, int count);
