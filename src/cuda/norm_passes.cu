// The passes and final reductions of gpu/kernels, compiled for CUDA.
#include "cuda/kernels.h"
#include "cuda/prelude.cuh"

#include "gpu/kernels/norm/final_reduction.h"
#include "gpu/kernels/norm/pass.h"

template <isobit_type type, bool packed, gpu_kernel kernel, bool columns>
static __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM(kernel, columns))
    pass_kernel(const __grid_constant__ norm_job job) {
    __shared__ line_terms slots[THREADS];
    __shared__ sum_pair sums[columns ? THREADS * MAX_CHUNK_ELEMENTS : THREADS];
    run_pass(&job, kernel, variant{type, packed, columns}, slots, sums);
}

template <gpu_kernel kernel> static __global__ void final_reduction_kernel(const __grid_constant__ norm_job job) {
    __shared__ sum_pair sums[THREADS];
    if (kernel == REDUCE_MOMENTS) {
        reduce_moments(&job, sums);
    } else {
        reduce_sums(&job, sums);
    }
}

template <gpu_kernel kernel> static const void *pass_for(variant v) {
    return v.columns ? FOR_VARIANT(v, pass_kernel, kernel, true) : FOR_VARIANT(v, pass_kernel, kernel, false);
}

const void *isobit_cuda_norm_kernel(gpu_kernel kernel, variant v) {
    switch (kernel) {
    case PASS_MOMENTS: return pass_for<PASS_MOMENTS>(v);
    case PASS_APPLY: return pass_for<PASS_APPLY>(v);
    case PASS_GRADIENT_SUMS: return pass_for<PASS_GRADIENT_SUMS>(v);
    case PASS_WEIGHT_SUMS: return pass_for<PASS_WEIGHT_SUMS>(v);
    case PASS_GRADIENT_APPLY: return pass_for<PASS_GRADIENT_APPLY>(v);
    case REDUCE_MOMENTS: return (const void *)final_reduction_kernel<REDUCE_MOMENTS>;
    default: return (const void *)final_reduction_kernel<REDUCE_SUMS>;
    }
}
