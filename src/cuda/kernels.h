// The entry points of the compiled kernels, for cudaLaunchKernelExC.
#pragma once

#include "gpu/recurrent/jobs.h"

enum {
    WARP = 32,
    MAX_CLUSTER_BLOCKS = 16,
    MAX_POSTS = 256, // The warps of a cluster.

    // The most in a block. For rows, backward keeps six values for each element in registers.
    FORWARD_ROW_THREADS = 512,
    BACKWARD_ROW_THREADS = MAX_BLOCK_THREADS,
    MAX_GROUP_THREADS = 1024,

    INTEGER_TILE = WARP, // The rows, and the columns, that a block makes of an int8 product.
};

// One direction of an int8 product, and its inputs as integers.
typedef struct integer_job {
    product_job whole;
    matrices integers;
} integer_job;

#ifdef __cplusplus
extern "C" {
#endif

const void *isobit_cuda_sweep_kernel(gpu_kernel kernel, variant v);
const void *isobit_cuda_elementwise_kernel(gpu_kernel kernel, variant v);
const void *isobit_cuda_recurrent_kernel(gpu_kernel kernel, variant v);
const void *isobit_cuda_integer_kernel(bool multiplying);
const void *isobit_cuda_rows_kernel(bool backward, variant v);
const void *isobit_cuda_groups_kernel(bool backward, variant v);

#ifdef __cplusplus
}
#endif
