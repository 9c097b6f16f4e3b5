// Choosing how a layer is spread over the chip.
#pragma once

#include "api/recurrent/layer.h"
#include "cuda/device.h"
#include "cuda/resident/job.h"

// Finds the fastest plan, if the layer's weights fit at all. It is `worthwhile` if it should beat the general path.
bool isobit_cuda_plan_residence(const cuda_device *device, const layer_problem *problem, bool backward,
                                resident_plan *plan, bool *worthwhile);

// A bound on a row of operands, once it is padded for any plan.
static inline int64_t longest_row(int64_t bytes) {
    return round_up(bytes, (int64_t)RESIDENT_WARPS * bundle_slices(1) * SLICE_BYTES);
}
