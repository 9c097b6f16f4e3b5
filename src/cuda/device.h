// A CUDA device, and how its runtime's errors become statuses.
#pragma once

#include "cuda/contexts.h"
#include "cuda/kernels.h"
#include "gpu/driver.h"

#include <cuda_runtime_api.h>

typedef struct cuda_device {
    gpu_device gpu;
    int ordinal;
    int shared_bytes;                     // The most that a launch can ask for, for each block.
    int max_cluster;                      // Blocks.
    bool hopper;                          // Clusters of blocks, and launches that overlap the end of the kernel before.
    bool persistent;                      // Recurrent layers may keep their weights on chip.
    int clusters[MAX_CLUSTER_BLOCKS + 1]; // How many of each size run at once, with an SM for each block.
    cudaMemPool_t scratch_pool;           // NULL on a virtual GPU that has no pools.
    char name[256];
} cuda_device;

extern const gpu_driver isobit_cuda_driver;

static inline const cuda_device *device_of(const isobit_context *context) { return context->device; }

// What a context has to itself.
typedef struct cuda_queue {
    cudaStream_t stream;
    struct cublasContext *blas; // NULL until a plan needs it.
} cuda_queue;

static inline cuda_queue *queue_of(const isobit_context *context) { return context->queue; }

// `action` completes "could not ...".
isobit_status isobit_cuda_status(cudaError_t error, const char *action);

// The description, which lasts as long as the process. `target` is as in isobit_cuda_context_create.
isobit_status isobit_cuda_find_device(int ordinal, const char *target, const cuda_device **device);

// How far ahead a norm prefetches.
static inline int groups_ahead(const cuda_device *device, int64_t group_bytes) {
    enum { BYTES_FOR_EACH_SM = 24 << 10 };
    return (int)div_up((int64_t)device->gpu.sm_count * BYTES_FOR_EACH_SM, group_bytes);
}
