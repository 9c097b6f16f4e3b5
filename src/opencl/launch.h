// Building and launching kernels.
#pragma once

#include "gpu/queue.h"
#include "opencl/device.h"

// Counts a context among those that use the device's kernels, or no longer.
void isobit_opencl_keep_kernels(const opencl_device *device);
void isobit_opencl_drop_kernels(const opencl_device *device);

// Two choices for the launch of a gpu_driver. The first does all that can fail, short of queueing the kernel.
isobit_status isobit_opencl_prepare(const gpu_queue *queue, gpu_kernel kernel, variant v, int64_t blocks,
                                    const void *job);
isobit_status isobit_opencl_launch(const gpu_queue *queue, gpu_kernel kernel, variant v, int64_t blocks,
                                   const void *job);

bool isobit_opencl_can_hold(const gpu_queue *queue, const norm_job *job, held_pass pass);
isobit_status isobit_opencl_hold(gpu_queue *queue, norm_job *job, variant v, held_pass pass, int64_t *parts);
