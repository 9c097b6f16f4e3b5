// Copies that other operations add to their plans. The tensors are already bound.
#pragma once

#include "gpu/plan.h"

// Converts the type if it must. This one keeps the order of the axes, and so suits tensors that are laid out alike.
isobit_status isobit_gpu_convert(gpu_plan *plan, const isobit_tensor *from, const isobit_tensor *to);

// The same, for any two layouts. 8-bit integers are multiplied by the scale.
isobit_status isobit_gpu_copy_scaled(gpu_plan *plan, const isobit_tensor *from, float scale, const isobit_tensor *to);

static inline isobit_status isobit_gpu_copy(gpu_plan *plan, const isobit_tensor *from, const isobit_tensor *to) {
    return isobit_gpu_copy_scaled(plan, from, 1, to);
}

isobit_status isobit_gpu_clear(gpu_plan *plan, const isobit_tensor *to);
