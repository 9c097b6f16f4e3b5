// Planning the kernels of channel_rows.h.
#pragma once

#include "gpu/plan.h"

// As a driver's plan_on_chip.
isobit_status isobit_cuda_plan_channel_rows(gpu_plan *plan, norm_job *job, variant v, on_chip_mode mode,
                                            on_chip_outcome *outcome);
