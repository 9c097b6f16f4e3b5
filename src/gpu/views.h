// What planners ask about a bound tensor's layout, and how they describe it to a kernel.
#pragma once

#include "core/view.h"
#include "gpu/jobs/kernel.h"

static inline bool is_chunk_aligned(uint64_t bytes) { return bytes % CHUNK_BYTES == 0; }

// Whether each element lies at a multiple of its size. Only the kernels for flat tensors can do without.
static inline bool is_aligned(const isobit_tensor *tensor) {
    return !tensor || (uintptr_t)origin_of(tensor) % (unsigned)isobit_type_size(tensor->type) == 0;
}

// Whether one pitch steps through all of the axes.
static inline bool is_even(const isobit_tensor *tensor, axis_set axes) {
    flat_axis flat;
    if (tensor) flatten(tensor, axes, &flat);
    return !tensor || flat.levels == 1;
}

static inline int64_t pitch_along(const isobit_tensor *tensor, axis_set axes) {
    flat_axis flat;
    flatten(tensor, axes, &flat);
    return flat.extent[0] > 1 ? flat.pitch[0] : 0;
}

static inline flat_tensor flat_tensor_of(const isobit_tensor *tensor) {
    flat_tensor flat = {0};
    if (!tensor) return flat;
    flat.data = origin_of(tensor);
    flat.type = tensor->type;
    flatten(tensor, ALL_AXES, &flat.axis);
    return flat;
}

// A matrix, or a vector as one column.
static inline table table_of(const isobit_tensor *tensor) {
    if (!is_given(tensor)) return (table){0};
    return (table){origin_of(tensor), pitch_of(tensor, 0), tensor->rank > 1 ? pitch_of(tensor, 1) : 0, tensor->type};
}

// One plane of a bound tensor.
static inline table plane_of(const isobit_tensor *tensor, int plane) {
    const isobit_tensor rows = index_of(tensor, 0, plane);
    return table_of(&rows);
}
