// Reading tensors that have passed their checks.
#pragma once

#include "core/integers.h"
#include "core/status.h"

#include <isobit/tensor.h>

// Bit i stands for axis i.
typedef unsigned axis_set;

#define ALL_AXES ((axis_set)((1U << ISOBIT_MAX_RANK) - 1))

static inline axis_set axes_from(int first, int count) { return ((1U << count) - 1) << first; }
static inline bool has_axis(axis_set axes, int axis) { return axes >> axis & 1; }

// What a function of isobit/tensor.h gives for arguments that make no view.
enum { INVALID_RANK = -1 };

static inline bool is_floating(isobit_type type) { return type >= ISOBIT_F32 && type <= ISOBIT_F16; }
static inline bool is_quantised(isobit_type type) { return type == ISOBIT_I8 || type == ISOBIT_U8; }

static inline bool is_given(const isobit_tensor *tensor) { return tensor && tensor->type != ISOBIT_ABSENT; }
static inline const isobit_tensor *if_given(const isobit_tensor *tensor) { return is_given(tensor) ? tensor : NULL; }

static inline char *origin_of(const isobit_tensor *tensor) {
    return tensor->data ? (char *)tensor->data + tensor->offset : NULL;
}

static inline int64_t extent_of(const isobit_tensor *tensor, axis_set axes) {
    int64_t extent = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (has_axis(axes, axis)) extent *= tensor->shape[axis];
    return extent;
}

static inline int64_t element_count(const isobit_tensor *tensor) { return extent_of(tensor, ALL_AXES); }

// The stride in bytes. An axis of one element may carry any stride at all, so it gives zero.
static inline int64_t pitch_of(const isobit_tensor *tensor, int axis) {
    return tensor->shape[axis] > 1 ? tensor->strides[axis] * isobit_type_size(tensor->type) : 0;
}

// The part of a tensor whose indices along `axis` lie in `part`. Any part of an absent tensor is absent.
static inline isobit_tensor slice_of(const isobit_tensor *tensor, int axis, range part) {
    isobit_tensor slice = *tensor;
    if (!is_given(tensor)) return slice;
    slice.offset += part.first * pitch_of(tensor, axis);
    slice.shape[axis] = part.count;
    return slice;
}

// The part at one index of `axis`, without that axis.
static inline isobit_tensor index_of(const isobit_tensor *tensor, int axis, int64_t index) {
    const range one = {index, 1};
    isobit_tensor part = slice_of(tensor, axis, one);
    for (part.rank -= is_given(tensor); is_given(tensor) && axis < part.rank; axis++) {
        part.shape[axis] = part.shape[axis + 1];
        part.strides[axis] = part.strides[axis + 1];
    }
    return part;
}

static inline void flatten(const isobit_tensor *tensor, axis_set axes, flat_axis *flat) {
    int top = 0;
    flat->extent[0] = 1;
    flat->pitch[0] = isobit_type_size(tensor->type);
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        if (!has_axis(axes, axis) || tensor->shape[axis] <= 1) continue;
        const int64_t pitch = pitch_of(tensor, axis);
        if (flat->extent[top] > 1 && pitch == flat->extent[top] * flat->pitch[top]) {
            flat->extent[top] *= tensor->shape[axis];
            continue;
        }
        top += flat->extent[top] > 1;
        flat->extent[top] = tensor->shape[axis];
        flat->pitch[top] = pitch;
    }
    flat->levels = top + 1;
}

// How many elements from `index` on lie one innermost pitch apart.
static inline int64_t flat_run(const flat_axis *flat, int64_t index) {
    return flat->extent[0] - (flat->levels == 1 ? index : index % flat->extent[0]);
}

// The offsets of some consecutive elements, in multiples of `size` bytes. It divides only once for each innermost run.
static inline void flat_offsets(const flat_axis *flat, range part, int64_t size, int64_t *offsets) {
    for (int64_t done = 0; done < part.count;) {
        const int64_t end = imin(done + flat_run(flat, part.first + done), part.count), step = flat->pitch[0] / size;
        for (int64_t next = flat_offset(flat, part.first + done) / size; done < end; next += step)
            offsets[done++] = next;
    }
}

// Lists the axes from the outermost in memory to the innermost. Axes that do not move through memory come first.
static inline void axes_in_memory_order(const isobit_tensor *tensor, int order[ISOBIT_MAX_RANK]) {
    uint64_t keys[ISOBIT_MAX_RANK];
    for (int axis = 0; axis < tensor->rank; axis++) {
        const uint64_t key = (uint64_t)iabs(pitch_of(tensor, axis)) - 1;
        int place = axis;
        for (; place > 0 && keys[place - 1] < key; place--) {
            keys[place] = keys[place - 1];
            order[place] = order[place - 1];
        }
        keys[place] = key;
        order[place] = axis;
    }
}

// A view whose axis i is the tensor's axis order[i].
static inline isobit_tensor permuted(const isobit_tensor *tensor, const int order[ISOBIT_MAX_RANK]) {
    isobit_tensor view = *tensor;
    for (int axis = 0; axis < tensor->rank; axis++) {
        view.shape[axis] = tensor->shape[order[axis]];
        view.strides[axis] = tensor->strides[order[axis]];
    }
    return view;
}
