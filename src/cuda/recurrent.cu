// The kernels of linear layers and of recurrent layers' general path, compiled for CUDA.
#include "cuda/kernels.h"
#include "cuda/prelude.cuh"

#include "gpu/kernels/gemm/narrow.h"
#include "gpu/kernels/gemm/pack.h"
#include "gpu/kernels/gemm/tile.h"
#include "gpu/kernels/recurrent/steps.h"

static __global__ void check_kernel(const __grid_constant__ check_job job) { check_values(&job); }
static __global__ void balance_kernel(const __grid_constant__ balance_job job) { balance_weights(&job); }
static __global__ void quantise_kernel(const __grid_constant__ quantise_job job) { quantise_weights(&job); }
static __global__ void lengths_kernel(const __grid_constant__ lengths_job job) { store_lengths(&job); }
static __global__ void offsets_kernel(const __grid_constant__ offsets_job job) { fill_offsets(&job); }

template <bool vectorised> static __global__ void move_kernel(const __grid_constant__ move_job job) {
    move_rows(&job, vectorised);
}

template <isobit_type type, bool vectorised, tile_form form, bool transposed = false>
static __global__ void __launch_bounds__(THREADS, form == SQUARE_TILE ? 2 : 3)
    gemm_kernel(const __grid_constant__ gemm_job job) {
    const variant v = {type, vectorised, transposed, false, ISOBIT_IDENTITY, form};
    if constexpr (form == NARROW_TILE) {
        __shared__ narrow_buffer buffers[2];
        narrow_tile(&job, v, buffers);
    } else {
        __shared__ gemm_memory shared;
        gemm_tile(&job, v, &shared);
    }
}

static const void *gemm_kernel_for(variant v) {
    if (v.columns) return (const void *)gemm_kernel<ISOBIT_F32, true, THIN_TILE, true>;
    if (v.type == ISOBIT_I8) return (const void *)gemm_kernel<ISOBIT_I8, true, THIN_TILE>;
    switch (v.form) {
    case SQUARE_TILE: return FOR_VARIANT(v, gemm_kernel, SQUARE_TILE);
    case MEDIUM_TILE: return FOR_PACKING(v, gemm_kernel, ISOBIT_F32, MEDIUM_TILE);
    case TALL_TILE: return FOR_VARIANT(v, gemm_kernel, TALL_TILE);
    case NARROW_TILE: return FOR_VARIANT(v, gemm_kernel, NARROW_TILE);
    default: return FOR_VARIANT(v, gemm_kernel, THIN_TILE);
    }
}

template <isobit_type type, steps_form form, bool plain = false>
static __global__ void __launch_bounds__(THREADS) steps_kernel(const __grid_constant__ steps_job job) {
    __shared__ steps_memory shared;
    take_steps(&job, variant{type, false, false, plain, ISOBIT_IDENTITY, form}, &shared);
}

static const void *steps_kernel_for(variant v) {
    if (v.plain)
        return v.form == STEPS_BACKWARD ? (const void *)steps_kernel<ISOBIT_F32, STEPS_BACKWARD, true>
                                        : (const void *)steps_kernel<ISOBIT_F32, STEPS_FORWARD, true>;
    if (v.form == STEPS_IN_CHAINS) return (const void *)steps_kernel<ISOBIT_F32, STEPS_IN_CHAINS>;
    if (v.type == ISOBIT_I8) return (const void *)steps_kernel<ISOBIT_I8, STEPS_FORWARD>;
    return v.form == STEPS_BACKWARD ? FOR_TYPE(v.type, steps_kernel, STEPS_BACKWARD)
                                    : FOR_TYPE(v.type, steps_kernel, STEPS_FORWARD);
}

const void *isobit_cuda_recurrent_kernel(gpu_kernel kernel, variant v) {
    switch (kernel) {
    case CHECK_WEIGHTS: return (const void *)check_kernel;
    case BALANCE_WEIGHTS: return (const void *)balance_kernel;
    case QUANTISE_WEIGHTS: return (const void *)quantise_kernel;
    case RECURRENT_LENGTHS: return (const void *)lengths_kernel;
    case RECURRENT_OFFSETS: return (const void *)offsets_kernel;
    case MOVE_ROWS: return v.vectorised ? (const void *)move_kernel<true> : (const void *)move_kernel<false>;
    case TILED_GEMM: return gemm_kernel_for(v);
    default: return steps_kernel_for(v);
    }
}
