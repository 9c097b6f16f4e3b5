// Copies that other operations add to their plans. The tensors are already bound.
#pragma once

#include "gpu/plan.h"

// Converts the type if it must. This one keeps the order of the axes, and so suits tensors that are laid out alike.
isobit_status isobit_gpu_convert(gpu_plan *plan, const isobit_tensor *from, const isobit_tensor *to);

// The same, for any two layouts.
isobit_status isobit_gpu_copy(gpu_plan *plan, const isobit_tensor *from, const isobit_tensor *to);
