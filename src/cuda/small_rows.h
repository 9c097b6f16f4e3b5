// Layer and RMS norm of a small tensor. Its time is that of one thread's instructions, so here a thread has a quarter
// or an eighth of what it has in gpu/kernels/norm/rows.h. y, the statistics and dx have the same bits as there.
#pragma once

#include "cuda/kernels.h"

enum { MOST_SMALL_ROW_THREADS = 1024 }; // In a block.

// Forward takes a norm_job whose rows and parameters are dense. A thread has a QUAD of elements: a leaf, or in a short
// row a lane, or in a very short one four lanes.
static inline int small_row_threads(int64_t length) {
    if (length <= SUM_LANES) return SUM_LANES / QUAD;
    return length <= LEAF_STRIDE ? SUM_LANES : (int)((length + SUM_SPAN - 1) / SUM_SPAN) * LEAF_STRIDE;
}

// In backward, each of the first blocks sums a tile of columns over a part of the rows, for the weights' gradients. The
// others compute dx.
typedef struct small_rows_job {
    norm_job norm;
    uint32_t column_blocks, tiles, tile_columns, part_rows;
    uint32_t row_threads; // They have a chunk each.
} small_rows_job;

#ifdef __cplusplus
extern "C" {
#endif

const void *isobit_cuda_forward_small_rows_kernel(isobit_type type, bool narrow_parameters, int threads);
const void *isobit_cuda_backward_small_rows_kernel(variant v);

#ifdef __cplusplus
}
#endif
