// Choosing how a layer is spread over the chip.
#pragma once

#include "api/recurrent/layer.h"
#include "cuda/device.h"
#include "cuda/resident/job.h"

// Finds the fastest plan, if the layer's weights fit at all. It is `worthwhile` if it should beat the general path.
bool isobit_cuda_plan_residence(const cuda_device *device, const layer_problem *problem, bool backward,
                                resident_plan *plan, bool *worthwhile);

// A row of operands in a grid's ring is whole cache lines.
static inline int64_t ring_pitch(int64_t row_bytes) { return round_up(row_bytes, 128); }
