// Planning the kernels of small_rows.h.
#pragma once

#include "gpu/plan.h"

bool isobit_cuda_suits_small_rows(const norm_job *job, variant v, on_chip_mode mode);

isobit_status isobit_cuda_plan_small_rows_forward(gpu_plan *plan, const norm_job *job);

// `*parts` is as in on_chip_outcome. `threads` are those that a row has in gpu/kernels/norm/rows_backward.h.
isobit_status isobit_cuda_plan_small_rows_backward(gpu_plan *plan, norm_job *job, variant v, int threads,
                                                   int64_t *parts);
