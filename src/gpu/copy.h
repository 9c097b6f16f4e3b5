// Copies that other operations add to their plans. The tensors are already bound.
#pragma once

#include "gpu/plan.h"

static const value_change unchanged = {1, false};

// Converts the type if it must. This one keeps the order of the axes, and so suits tensors that are laid out alike.
isobit_status isobit_gpu_convert(gpu_plan *plan, const isobit_tensor *from, const isobit_tensor *to);

// The same, for any two layouts.
isobit_status isobit_gpu_copy_changed(gpu_plan *plan, const isobit_tensor *from, value_change change,
                                      const isobit_tensor *to);

static inline isobit_status isobit_gpu_copy(gpu_plan *plan, const isobit_tensor *from, const isobit_tensor *to) {
    return isobit_gpu_copy_changed(plan, from, unchanged, to);
}

isobit_status isobit_gpu_clear(gpu_plan *plan, const isobit_tensor *to);
