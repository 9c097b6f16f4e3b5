// Single-pass batch, group and instance norm of small groups, in any layout. A block holds whole groups in registers.
// A thread has one lane of one span of a line, which is up to 16 elements, and moves each by itself.
#pragma once

#include "cuda/kernels.h"

enum { MOST_SMALL_SPANS = 32 }; // In a block.

typedef struct small_groups_job {
    measure_job whole; // All the tensors have x's pitches.
    bool columns;      // threadIdx.x then goes across the lines, and otherwise along them.
    int spans;         // Of a line.
    int tree_bits;     // A group's tree is padded to 2^tree_bits terms.
} small_groups_job;

#define SMALL_GROUPS_POINTERS(X) POINTERS_OF_NORM(X, whole.norm.)

#ifdef __cplusplus
extern "C" {
#endif

// A thread has room for `depth` elements.
const void *isobit_cuda_small_groups_kernel(isobit_type type, bool backward, int depth);

#ifdef __cplusplus
}
#endif
