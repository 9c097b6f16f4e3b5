// Planning a span's GEMMs and time steps.
#pragma once

#include "gpu/gemm/tiled.h"
#include "gpu/recurrent/pass.h"

// sums += inputs · weights, over the span's rows.
static inline gemm_job gemm_of(const layer_pass *pass, matrices sums, matrices inputs, packed_matrix weights) {
    const layer_spec *spec = pass->spec;
    gemm_job job = gemm_over(pass->rows, sums, inputs, weights, (quantisation){spec->static_scale, spec->static_shift});
    job.directions = pass->directions;
    job.accumulates = true;
    job.tf32 = !is_exact(spec);
    return job;
}

// sums = inputs · weights
static inline gemm_job overwriting_gemm(const layer_pass *pass, matrices sums, matrices inputs, packed_matrix weights) {
    gemm_job job = gemm_of(pass, sums, inputs, weights);
    job.accumulates = false;
    return job;
}

// For a GEMM of the forward pass. Integer sums need no order, and tensor cores keep none.
static inline gemm_job in_order(const layer_pass *pass, gemm_job job) {
    job.ordered = is_exact(pass->spec) || (pass->spec->precision != ISOBIT_I8 && !pass->plan->driver->plan_vendor_gemm);
    return job;
}

isobit_status isobit_gpu_gemm(const layer_pass *pass, gemm_job job);

// Takes each of the span's steps through these stages, of which it needs only the GEMMs, the lags and the formulas.
// Backward has a step more, in which a lagging GEMM reaches the state before the span.
isobit_status isobit_gpu_plan_steps(const layer_pass *pass, bool backward, const stage *stages, int count);
