// The entry points of the compiled kernels, for cudaLaunchKernelExC.
#pragma once

#include "gpu/jobs/gemm.h"
#include "gpu/jobs/norm.h"

enum {
    WARP = 32,
    MAX_CLUSTER_BLOCKS = 16,
    MAX_CLUSTER_WARPS = 256, // The warps of a cluster.

    // The most threads in a block. For rows, backward keeps six values for each element in registers.
    FORWARD_ROW_THREADS = 512,
    BACKWARD_ROW_THREADS = MAX_BLOCK_THREADS,

    SHARED_BLOCK = 128, // The threads of a block whose thread groups are no larger than a warp.

    UNALIGNED_ROWS_AT_ONCE = 64, // If several such rows share a warp, so many are permuted among the blocks.

    // The rows, and the columns, that one block computes of an int8 GEMM.
    SMALL_INT8_TILE = WARP,
    LARGE_INT8_TILE = QUAD * WARP,
};

// A channel's parameters.
typedef struct affine_pair {
    float weight, bias;
} affine_pair;

// What a pairwise sum by so many lanes of a warp can take.
static inline int most_warp_terms(int lanes) { return QUAD * lanes * lanes; }

// One direction of an int8 GEMM, and its inputs once they are quantised.
typedef struct int8_gemm_job {
    gemm_job whole;
    matrices integers;
} int8_gemm_job;

// clang-format off
#define INT8_GEMM_POINTERS(X)                                                                   \
    X(inputs, whole.inputs.data) X(weights, whole.weights.data) X(sums, whole.sums.data)        \
    X(scales, whole.scales) X(balance, whole.balance) X(bias, whole.bias)                       \
    X(integers, integers.data)
// clang-format on

#ifdef __cplusplus
extern "C" {
#endif

const void *isobit_cuda_norm_kernel(gpu_kernel kernel, variant v);
const void *isobit_cuda_elementwise_kernel(gpu_kernel kernel, variant v);
const void *isobit_cuda_recurrent_kernel(gpu_kernel kernel, variant v);
const void *isobit_cuda_unpacked_kernel(gpu_kernel kernel, variant v);
const void *isobit_cuda_quantise_kernel(void);
const void *isobit_cuda_int8_kernel(int tile);
int isobit_cuda_int8_shared_bytes(int tile);
const void *isobit_cuda_rows_kernel(rows_form form, variant v);

#ifdef __cplusplus
}
#endif
