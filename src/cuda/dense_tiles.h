// Single-pass norms of a dense tensor whose lines are short, or are no whole chunks. A block copies a *tile* of
// neighbouring groups to shared memory, works on it there an element at a time, and copies it back. So global memory
// moves in aligned chunks wherever the lines start.
#pragma once

#include "cuda/divisor.h"
#include "cuda/kernels.h"

enum { MOST_TILE_THREADS = 512 };

typedef struct dense_tiles_job {
    norm_job norm;
    group_tree tree;
    uint32_t groups, tile_groups;
    uint32_t early_blocks; // These may start while the launch before still runs, so they prefetch.
    fast_divisor line_blocks, group_lines, sample_lines;

    int sum_threads; // For each sum block: SUM_LANES, or if a line is short QUAD or 1.
    int tree_bits;   // 2^tree_bits lanes of a warp add up each group's tree.

    // To apply the statistics, a thread takes a QUAD of elements that are `across` apart, in every `down`th line.
    fast_divisor across;
    uint32_t down;

    uint32_t dy_offset, states_offset, totals_offset, affines_offset; // In shared memory, where x comes first.
    bool narrow_parameters;
} dense_tiles_job;

// A group has its frame until it has its statistics.
typedef union ALIGNED(CHUNK_BYTES) group_state {
    frame frame;
    statistics statistics;
} group_state;

#ifdef __cplusplus
extern "C" {
#endif

const void *isobit_cuda_forward_tiles_kernel(isobit_type type);
const void *isobit_cuda_backward_tiles_kernel(isobit_type type);

#ifdef __cplusplus
}
#endif
