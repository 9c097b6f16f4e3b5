// The entry points of the compiled kernels, for cudaLaunchKernelExC.
#pragma once

#include "gpu/jobs.h"

enum {
    WARP = 32,
    MOST_CLUSTER_BLOCKS = 16,
    MOST_POSTS = 256,               // The warps of a cluster.
    ROW_CHUNKS = 4,                 // What a thread holds of a row.
    PREFETCHED_CHUNKS = ROW_CHUNKS, // One prefetch brings at least these.

    // The most in a block. For rows, backward keeps six values for each element in registers.
    FORWARD_ROW_THREADS = 512,
    BACKWARD_ROW_THREADS = 256,
    MOST_GROUP_THREADS = 1024,
};

// A *team* holds one group on chip: part of a warp, some whole warps, or those of every block in a cluster.
typedef struct held_job {
    norm_job norm;
    int cluster_bits;
    int ahead; // How many groups ahead to prefetch.

    // For rows.
    bool plain;             // There is one result and no activation, and backward has no addend.
    bool narrow_parameters; // They have x's type.

    // For other groups, which are `norm.group_lines` runs. For batch norm, lines and samples have changed places.
    bool batch;
    uint32_t tensors; // x, then dy in a backward pass, then the addend if there is one.
    uint32_t block_steps;
    uint32_t run_stride, step_stride; // From one of a thread's chunks to its next.
} held_job;

#ifdef __cplusplus
extern "C" {
#endif

const void *isobit_cuda_sweep_kernel(gpu_kernel kernel, variant v);
const void *isobit_cuda_elementwise_kernel(gpu_kernel kernel, variant v);
const void *isobit_cuda_recurrent_kernel(gpu_kernel kernel, variant v);
const void *isobit_cuda_rows_kernel(bool backward, variant v);
const void *isobit_cuda_groups_kernel(bool backward, variant v);

#ifdef __cplusplus
}
#endif
