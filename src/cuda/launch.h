// Adding CUDA's kernels to a plan, and launching them.
#pragma once

#include "gpu/replay.h"

// Adds a launch of one of CUDA's own kernels. `job` is of that `type`.
isobit_status isobit_cuda_add_launch(gpu_plan *plan, const void *kernel, launch_shape shape, const job_type *type,
                                     const void *job);

// Lowers shape->blocks to so many waves of as many clusters as run at once.
isobit_status isobit_cuda_fit_clusters(const gpu_plan *plan, const void *kernel, int64_t waves, launch_shape *shape);

// Members of the back end's gpu_driver.
isobit_status isobit_cuda_find_kernel(const isobit_context *context, gpu_kernel kernel, variant v, const void **handle);
isobit_status isobit_cuda_enqueue(const isobit_context *context, replay *launches);
isobit_status isobit_cuda_plan_on_chip(gpu_plan *plan, norm_job *job, variant v, on_chip_mode mode,
                                       on_chip_outcome *outcome);
isobit_status isobit_cuda_plan_persistent(gpu_plan *plan, const struct layer_problem *problem, bool backward,
                                          bool *planned);
