#include "core/overlap.h"

// Elements are distinct if each axis steps over everything that the axes inside it cover.
static bool is_nested(const isobit_tensor *tensor, const int *order) {
    int64_t covered = 1;
    for (int place = tensor->rank - 1; place >= 0; place--) {
        const int64_t steps = tensor->shape[order[place]] - 1;
        if (steps <= 0) continue;
        const int64_t stride = iabs(tensor->strides[order[place]]);
        if (stride < covered) return false;
        covered += steps * stride;
    }
    return true;
}

bool isobit_overlaps_itself(const isobit_tensor *tensor) {
    static const int row_major[ISOBIT_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    if (is_nested(tensor, row_major)) return false;
    int order[ISOBIT_MAX_RANK];
    axes_in_memory_order(tensor, order);
    return !is_nested(tensor, order);
}

static bool same_strides(const isobit_tensor *a, const isobit_tensor *b) {
    if (a->rank != b->rank || isobit_type_size(a->type) != isobit_type_size(b->type)) return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] > 1 && b->shape[axis] > 1 && a->strides[axis] != b->strides[axis]) return false;
    return true;
}

bool isobit_same_view(const isobit_tensor *a, const isobit_tensor *b) {
    if (origin_of(a) != origin_of(b) || !same_strides(a, b)) return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] != b->shape[axis]) return false;
    return true;
}

// The bytes that a view can touch, with addresses taken modulo `period`.
static byte_span span_within(const isobit_tensor *tensor, int64_t period) {
    byte_span span = {(uintptr_t)origin_of(tensor), isobit_type_size(tensor->type), -1};
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (pitch_of(tensor, axis) % period == 0) continue;
        const int64_t reach = (tensor->shape[axis] - 1) * pitch_of(tensor, axis);
        span.start += (uintptr_t)imin(reach, 0);
        span.bytes += iabs(reach);
    }
    span.start %= (uintptr_t)period;
    return span;
}

bool isobit_interleaved(const isobit_tensor *a, const isobit_tensor *b) {
    if (!same_strides(a, b)) return false;
    for (int axis = 0; axis < a->rank; axis++) {
        const int64_t period = imax(iabs(pitch_of(a, axis)), iabs(pitch_of(b, axis)));
        if (period == 0) continue;
        const byte_span first = span_within(a, period), second = span_within(b, period);
        const int64_t gap = ((int64_t)second.start - (int64_t)first.start + period) % period;
        if (gap >= first.bytes && gap + second.bytes <= period) return true;
    }
    return false;
}
