// The sweeps and gatherings of gpu/kernels, compiled for CUDA.
#include "cuda/kernels.h"
#include "cuda/prelude.cuh"

#include "gpu/kernels/gather.h"
#include "gpu/kernels/sweep.h"

template <isobit_type type, bool packed, gpu_kernel kernel, bool columns>
static __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS(kernel, columns))
    sweep_kernel(const __grid_constant__ norm_job job) {
    __shared__ line_terms slots[THREADS];
    __shared__ pair sums[columns ? THREADS * MAX_LANES : THREADS];
    sweep(&job, kernel, variant{type, packed, columns}, slots, sums);
}

template <gpu_kernel kernel> static __global__ void gather_kernel(const __grid_constant__ norm_job job) {
    __shared__ pair sums[THREADS];
    if (kernel == GATHER_MOMENTS) {
        gather_moments(&job, sums);
    } else {
        gather_sums(&job, sums);
    }
}

template <gpu_kernel kernel> static const void *sweep_for(variant v) {
    return v.columns ? FOR_VARIANT(v, sweep_kernel, kernel, true) : FOR_VARIANT(v, sweep_kernel, kernel, false);
}

const void *isobit_cuda_sweep_kernel(gpu_kernel kernel, variant v) {
    switch (kernel) {
    case SWEEP_MOMENTS: return sweep_for<SWEEP_MOMENTS>(v);
    case SWEEP_APPLY: return sweep_for<SWEEP_APPLY>(v);
    case SWEEP_GRADIENT_SUMS: return sweep_for<SWEEP_GRADIENT_SUMS>(v);
    case SWEEP_WEIGHT_SUMS: return sweep_for<SWEEP_WEIGHT_SUMS>(v);
    case SWEEP_GRADIENT_APPLY: return sweep_for<SWEEP_GRADIENT_APPLY>(v);
    case GATHER_MOMENTS: return (const void *)gather_kernel<GATHER_MOMENTS>;
    default: return (const void *)gather_kernel<GATHER_SUMS>;
    }
}
