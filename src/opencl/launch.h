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

bool isobit_opencl_fits_on_chip(const gpu_queue *queue, const norm_job *job, on_chip_mode mode);
isobit_status isobit_opencl_plan_on_chip(gpu_queue *queue, norm_job *job, variant v, on_chip_mode mode, int64_t *parts);
