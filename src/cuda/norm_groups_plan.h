// Planning the kernels of norm_groups.h.
#pragma once

#include "gpu/plan.h"

// As a driver's plan_on_chip. Layer and RMS norm must suit isobit_cuda_rows_as_groups_kernel.
isobit_status isobit_cuda_plan_norm_groups(gpu_plan *plan, norm_job *job, variant v, on_chip_mode mode,
                                           on_chip_outcome *outcome);
