// Planning a span's GEMMs and time steps.
#pragma once

#include "gpu/recurrent/pass.h"

// sums += inputs · weights, over the span's rows.
static inline gemm_job gemm_of(const layer_pass *pass, matrices sums, matrices inputs, packed_matrix weights) {
    return (gemm_job){
        pass->rows,       weights.k,           weights.columns,
        pass->directions, .accumulates = true, .tf32 = pass->spec->tf32 || pass->spec->precision != ISOBIT_F32,
        .inputs = inputs, weights.weights,     sums,
        weights.scales,   weights.balance,     {pass->spec->static_scale, pass->spec->static_shift}};
}

// sums = inputs · weights
static inline gemm_job overwriting_gemm(const layer_pass *pass, matrices sums, matrices inputs, packed_matrix weights) {
    gemm_job job = gemm_of(pass, sums, inputs, weights);
    job.accumulates = false;
    return job;
}

static inline gemm_job gemm_rows(gemm_job job, range rows) {
    job.rows = rows.count;
    job.inputs = matrices_from(job.inputs, rows.first, 0);
    job.sums = matrices_from(job.sums, rows.first, 0);
    return job;
}

isobit_status isobit_gpu_gemm(const layer_pass *pass, gemm_job job);

// Takes each of the span's steps through these stages, of which it needs only the GEMMs, the lags and the formulas.
// Backward has a step more, in which a lagging GEMM reaches the state before the span.
isobit_status isobit_gpu_plan_steps(const layer_pass *pass, bool backward, const stage *stages, int count);
