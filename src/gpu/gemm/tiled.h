// Planning Isobit's own GEMM, which keeps the order of arithmetic.
#pragma once

#include "gpu/gemm/matrices.h"

// sums = inputs · weights, for one direction.
static inline gemm_job gemm_over(int64_t rows, matrices sums, matrices inputs, packed_matrix weights, quantisation q) {
    return (gemm_job){rows, weights.k,      weights.columns, 1, .inputs = inputs, weights.weights,
                      sums, weights.scales, weights.balance, q};
}

static inline gemm_job gemm_rows(gemm_job job, range rows) {
    job.rows = rows.count;
    job.inputs = matrices_from(job.inputs, rows.first, 0);
    job.sums = matrices_from(job.sums, rows.first, 0);
    return job;
}

// Whether there is a vendor's GEMM, and this one is large enough to pay for calling it and narrowing its inputs.
static inline bool suits_vendor(const gpu_plan *plan, const gemm_job *job) {
    return plan->driver->plan_vendor_gemm && mul_sat(mul_sat(job->rows, job->k), job->columns) >= 1 << 20;
}

// If the inputs have the weights' type, their rows need not be padded or aligned.
isobit_status isobit_gpu_tiled_gemm(gpu_plan *plan, const gemm_job *job);

// An estimate of its time.
double isobit_gpu_tiled_cycles(const gpu_device *device, const gemm_job *job);
