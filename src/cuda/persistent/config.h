// Choosing how a layer is spread over the chip.
#pragma once

#include "cuda/device.h"
#include "cuda/persistent/job.h"
#include "ops/recurrent/layer.h"

// Finds the fastest configuration, if the layer's weights fit at all. It is `worthwhile` if it should beat the general
// path.
bool isobit_cuda_configure_persistent(const cuda_device *device, const layer_problem *problem, bool backward,
                                      persistent_config *config, bool *worthwhile);

// An upper bound on the ring of any configuration, for this problem or a smaller one.
int64_t isobit_cuda_most_ring_bytes(const cuda_device *device, const layer_problem *problem, bool backward);
