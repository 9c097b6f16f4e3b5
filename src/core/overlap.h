// Which views share memory. The tests are conservative: in doubt, views overlap.
#pragma once

#include "core/view.h"

typedef struct byte_span {
    uintptr_t start;
    int64_t bytes;
    intptr_t buffer; // Its address space: the index of an isobit_buffer, a device's handle, or −1 for pointers.
} byte_span;

static inline bool spans_meet(byte_span a, byte_span b) {
    return a.bytes && b.bytes && a.buffer == b.buffer &&
           (b.start - a.start < (uint64_t)a.bytes || a.start - b.start < (uint64_t)b.bytes);
}

bool isobit_overlaps_itself(const isobit_tensor *tensor);

// Whether each index names the same bytes in both.
bool isobit_same_view(const isobit_tensor *a, const isobit_tensor *b);

// Whether two views whose spans meet are disjoint column slices of one array.
bool isobit_interleaved(const isobit_tensor *a, const isobit_tensor *b);
