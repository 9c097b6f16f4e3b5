// Ranges and flattened axes. GPU kernels use these too.
#pragma once

#include "core/compiler.h"

#include <isobit/constants.h>

typedef struct range {
    int64_t first, count;
} range;

// Several axes of a tensor, counted through in row-major order as if they were one. Neighbours that lie evenly in
// memory are merged, so usually a single level is left and an offset is one multiplication.
typedef struct flat_axis {
    int levels;                      // At least one. The innermost comes first.
    int64_t extent[ISOBIT_MAX_RANK]; // Elements.
    int64_t pitch[ISOBIT_MAX_RANK];  // Bytes.
} flat_axis;

static inline HOST_DEVICE int64_t flat_offset(const flat_axis *flat, int64_t index) {
    int64_t offset = 0;
    int level = 0;
    for (; level < flat->levels - 1; level++) {
        offset += index % flat->extent[level] * flat->pitch[level];
        index /= flat->extent[level];
    }
    return offset + index * flat->pitch[level];
}
