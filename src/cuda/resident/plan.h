// Choosing how a layer is spread over the chip.
#pragma once

#include "cuda/device.h"
#include "cuda/resident/job.h"
#include "ops/recurrent/layer.h"

// Finds the fastest plan, if the layer's weights fit at all. It is `worthwhile` if it should beat the general path.
bool isobit_cuda_plan_residence(const cuda_device *device, const layer_problem *problem, bool backward,
                                resident_plan *plan, bool *worthwhile);

// A bound on the ring of any plan, for this problem or a smaller one.
int64_t isobit_cuda_most_ring_bytes(const cuda_device *device, const layer_problem *problem, bool backward);
