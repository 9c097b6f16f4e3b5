// The rows of the CPU back end's table.
#pragma once

#include "core/backend.h"
#include "cpu/kernels/table.h"

extern const routine isobit_cpu_norm, isobit_cpu_norm_merge, isobit_cpu_lrn, isobit_cpu_convert, isobit_cpu_bf16;
extern const routine isobit_cpu_pack, isobit_cpu_layer, isobit_cpu_layer_backward;

int64_t isobit_cpu_packed_size(const isobit_context *context, const struct layer_spec *spec);

static inline const cpu_kernels *kernels_of(const isobit_context *context) { return context->device; }
