// The kernels of a single step with unpacked weights, compiled for CUDA.
#include "cuda/kernels.h"
#include "cuda/prelude.cuh"

#include "gpu/kernels/recurrent/unpacked.h"

template <isobit_type type, bool vectorised, bool backward>
static __global__ void __launch_bounds__(THREADS, 3) gemms_kernel(const __grid_constant__ unpacked_gemm_job job) {
    __shared__ unpacked_memory shared;
    take_gemm_tile(&job, variant{type, vectorised, false, false, ISOBIT_IDENTITY, backward}, &shared);
}

template <bool backward> static __global__ void cells_kernel(const __grid_constant__ unpacked_cell_job job) {
    take_cells(&job, backward);
}

const void *isobit_cuda_unpacked_kernel(gpu_kernel kernel, variant v) {
    if (kernel == UNPACKED_CELLS) return v.form ? (const void *)cells_kernel<true> : (const void *)cells_kernel<false>;
    return v.form ? FOR_VARIANT(v, gemms_kernel, true) : FOR_VARIANT(v, gemms_kernel, false);
}
