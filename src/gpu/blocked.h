// Blocked channels on a GPU. They suit a CPU's vectors, and gain a GPU nothing, so kernels get plain copies.
#pragma once

#include "gpu/plan.h"

// Room for a dense [batch, channels, space…].
isobit_tensor isobit_gpu_take_plain(gpu_plan *plan, const isobit_tensor *blocked, int64_t channels);

isobit_status isobit_gpu_unblock(gpu_plan *plan, const isobit_tensor *blocked, const isobit_tensor *plain);

// It also zeroes the padding.
isobit_status isobit_gpu_block(gpu_plan *plan, const isobit_tensor *plain, const isobit_tensor *blocked);
