// Building and launching kernels.
#pragma once

#include "gpu/replay.h"
#include "opencl/device.h"

// Counts a context among those that use the device's kernels, or no longer.
void isobit_opencl_keep_kernels(const opencl_device *device);
void isobit_opencl_drop_kernels(const opencl_device *device);

// Members of the back end's gpu_driver.
isobit_status isobit_opencl_find_kernel(const isobit_context *context, gpu_kernel kernel, variant v,
                                        const void **handle);
isobit_status isobit_opencl_enqueue(const isobit_context *context, replay *launches);
isobit_status isobit_opencl_plan_on_chip(gpu_plan *plan, norm_job *job, variant v, on_chip_mode mode,
                                         on_chip_outcome *outcome);
