// Planning the kernels of gpu/kernels/norm/pass.h.
#pragma once

#include "gpu/jobs/norm.h"
#include "gpu/plan.h"

static inline int64_t repeats_of_lines(const norm_job *job) { return job->period ? job->lines / job->period : 1; }

// Chooses how a pass walks the job's tensors, which may change what the job calls a line, and shares them among blocks.
isobit_status isobit_gpu_shape_pass(const gpu_plan *plan, gpu_kernel kernel, bool columns, norm_job *job, variant *v);

isobit_status isobit_gpu_add_pass(gpu_plan *plan, gpu_kernel kernel, const norm_job *job, variant v);
