// The multi-pass norm kernels of gpu/kernels, compiled for CUDA.
#include "cuda/kernels.h"
#include "cuda/prelude.cuh"

#include "gpu/kernels/norm/final_reduction.h"
#include "gpu/kernels/norm/measure.h"
#include "gpu/kernels/norm/merge.h"
#include "gpu/kernels/norm/pass.h"

template <isobit_type type, bool vectorised, gpu_kernel kernel, bool columns>
static __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM(columns))
    pass_kernel(const __grid_constant__ norm_job job) {
    __shared__ line_terms slots[THREADS];
    __shared__ sum_pair sums[columns ? THREADS * MAX_CHUNK_ELEMENTS : THREADS];
    run_pass(&job, kernel, variant{type, vectorised, columns}, slots, sums);
}

static __global__ void final_reduction_kernel(const __grid_constant__ norm_job job) {
    __shared__ sum_pair sums[THREADS];
    reduce_sums(&job, sums);
}

static __global__ void given_statistics_kernel(const __grid_constant__ norm_job job) { find_given_statistics(&job); }

// The loads that a thread has in flight take 64 registers, 32 for quads of a 16-bit type, and 16 in short lines.
static constexpr int measuring_blocks(isobit_type type, bool vectorised, int form) {
    if (form & SHORT_LINES) return 4;
    return vectorised && type != ISOBIT_F32 ? 3 : 2;
}

template <isobit_type type, bool vectorised, bool columns, bool plain, int form = 0>
static __global__ void __launch_bounds__(THREADS, measuring_blocks(type, vectorised, form))
    measure_kernel(const __grid_constant__ measure_job job) {
    __shared__ measure_memory shared;
    measure(&job, variant{type, vectorised, columns, plain, ISOBIT_IDENTITY, form}, job.form, &shared);
}

template <gpu_kernel kernel> static const void *pass_for(variant v) {
    return v.columns ? FOR_VARIANT(v, pass_kernel, kernel, true) : FOR_VARIANT(v, pass_kernel, kernel, false);
}

const void *isobit_cuda_norm_kernel(gpu_kernel kernel, variant v) {
    switch (kernel) {
    case MEASURE:
        if (v.form & SHORT_LINES)
            return v.columns ? FOR_TYPE(v.type, measure_kernel, false, true, true, SHORT_LINES)
                             : FOR_TYPE(v.type, measure_kernel, false, false, true, SHORT_LINES);
        return v.columns ? FOR_VARIANT(v, measure_kernel, true, true)
               : v.plain ? FOR_VARIANT(v, measure_kernel, false, true)
                         : FOR_VARIANT(v, measure_kernel, false, false);
    case GIVEN_STATISTICS: return (const void *)given_statistics_kernel;
    case PASS_APPLY: return pass_for<PASS_APPLY>(v);
    case PASS_GRADIENT_SUMS: return pass_for<PASS_GRADIENT_SUMS>(v);
    case PASS_WEIGHT_SUMS: return pass_for<PASS_WEIGHT_SUMS>(v);
    case PASS_GRADIENT_APPLY: return pass_for<PASS_GRADIENT_APPLY>(v);
    default: return (const void *)final_reduction_kernel;
    }
}
