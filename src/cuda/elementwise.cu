// The copies, bfloat16 math and local response normalisation of gpu/kernels, compiled for CUDA.
#include "cuda/kernels.h"
#include "cuda/prelude.cuh"

#include "gpu/kernels/lrn.h"
#include "gpu/kernels/map.h"
#include "gpu/kernels/transpose.h"

template <isobit_type type, bool vectorised>
static __global__ void convert_kernel(const __grid_constant__ map_job job) {
    await_earlier_work();
    convert(&job, variant{type, vectorised});
}

template <isobit_type type>
static __global__ void __launch_bounds__(THREADS) transpose_kernel(const __grid_constant__ transpose_job job) {
    __shared__ transposed_tile tile;
    transpose(&job, type, &tile);
}

static __global__ void fit_kernel(const __grid_constant__ fit_job job) {
    __shared__ float largest[THREADS];
    await_earlier_work();
    fit_row(&job, largest);
}

static __global__ void bf16_element_kernel(const __grid_constant__ map_job job) {
    await_earlier_work();
    bf16_element(&job);
}

template <int function> static __global__ void bf16_vectors_kernel(const __grid_constant__ map_job job) {
    await_earlier_work();
    bf16_vectors(&job, (isobit_bf16_function)function);
}

template <int candidate = 0> static const void *bf16_vectors_for(int function) {
    if constexpr (candidate + 1 < BF16_FUNCTIONS)
        if (function != candidate) return bf16_vectors_for<candidate + 1>(function);
    return (const void *)bf16_vectors_kernel<candidate>;
}

template <isobit_type type, bool vectorised, int form>
static __global__ void __launch_bounds__(THREADS, form &LRN_BACKWARD && !(form & LRN_SHORT) ? 2 : 4)
    lrn_segments_kernel(const __grid_constant__ lrn_segments_job job) {
    lrn_segments(&job, variant{type, vectorised, false, false, ISOBIT_IDENTITY, form});
}

template <int form = LRN_BACKWARD | LRN_REACHES_FAR | LRN_SHORT> static const void *lrn_segments_for(variant v) {
    if constexpr (form > 0)
        if (v.form != form) return lrn_segments_for<form - 1>(v);
    if constexpr (form & LRN_SHORT) {
        return FOR_TYPE(v.type, lrn_segments_kernel, false, form);
    } else {
        return FOR_VARIANT(v, lrn_segments_kernel, form);
    }
}

static __global__ void lrn_pass_kernel(const __grid_constant__ lrn_pass_job job) {
    await_earlier_work();
    lrn_pass(&job);
}

const void *isobit_cuda_elementwise_kernel(gpu_kernel kernel, variant v) {
    switch (kernel) {
    case MAP_CONVERT: return FOR_VARIANT(v, convert_kernel);
    case MAP_BF16: return v.vectorised ? bf16_vectors_for(v.form) : (const void *)bf16_element_kernel;
    case TRANSPOSE: return FOR_TYPE(v.type, transpose_kernel);
    case FIT_ROWS: return (const void *)fit_kernel;
    case LRN_SEGMENTS: return lrn_segments_for(v);
    default: return (const void *)lrn_pass_kernel;
    }
}
