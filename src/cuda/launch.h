// Launching kernels.
#pragma once

#include "gpu/queue.h"

typedef struct launch_shape {
    int64_t blocks;
    int threads, groups; // A block has the product of the two.
    int cluster;
    int64_t shared_bytes;
    bool cooperative; // The blocks wait for each other.
} launch_shape;

// ISOBIT_UNSUPPORTED means that the stream has too little of the chip for blocks that must run at once.
isobit_status isobit_cuda_launch(const gpu_queue *queue, const void *kernel, launch_shape shape, const void *job);

// Lowers shape->blocks to so many waves of as many as run at once.
isobit_status isobit_cuda_fit_clusters(const gpu_queue *queue, const void *kernel, int64_t waves, launch_shape *shape);

// The members of the back end's gpu_driver.
isobit_status isobit_cuda_launch_shared(const gpu_queue *queue, gpu_kernel kernel, variant v, int64_t blocks,
                                        const void *job);
bool isobit_cuda_fits_on_chip(const gpu_queue *queue, const norm_job *job, on_chip_mode mode);
isobit_status isobit_cuda_plan_on_chip(gpu_queue *queue, norm_job *job, variant v, on_chip_mode mode, int64_t *parts);
isobit_status isobit_cuda_plan_persistent(gpu_queue *queue, const struct layer_problem *problem, bool backward);
