// Planning the kernel of dense_tiles.h.
#pragma once

#include "gpu/plan.h"

// As a driver's plan_on_chip.
isobit_status isobit_cuda_plan_dense_tiles(gpu_plan *plan, norm_job *job, variant v, on_chip_mode mode,
                                           on_chip_outcome *outcome);
