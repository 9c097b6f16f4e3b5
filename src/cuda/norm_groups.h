// Single-pass group, instance and batch norm with channels first, and forward layer and RMS norm of some unaligned
// rows. A group lies in the shared memory of a block or a cluster.
//
// A group is some *runs* of elements, one for each channel or sample. A run keeps the *skew* that it has in global
// memory, which is how far into a chunk it starts. So memory moves in aligned chunks, and only a run's first and last
// may be partly empty:
//
//     run 0   |########|########|###.....|........|
//     run 1   |......##|########|########|#.......|
//
// A group's chunks are numbered through all its runs. Each block takes a contiguous *portion* of them, and its threads
// take the portion's chunks in turn. In forward, a portion holds whole sum blocks.
#pragma once

#include "cuda/divisor.h"
#include "cuda/kernels.h"

enum { MAX_GROUP_THREADS = 1024 };

typedef struct norm_groups_job {
    norm_job norm; // A group is `norm.group_lines` runs. For batch norm, lines and samples are swapped.
    bool batch;
    operand pitches;    // Of a tensor that starts aligned. They give each run's skew.
    uint32_t most_skew; // In bytes.
    fast_divisor run_steps, run_length;
    uint32_t tensors; // x, then dy in a backward pass, then the addend if there is one.

    int cluster_bits;
    uint32_t block_steps;             // The most chunks in a portion.
    uint32_t run_stride, step_stride; // From one of a thread's chunks to its next.
    int ahead;                        // How many groups ahead to prefetch.

    // For forward. A batch norm's runs make one line.
    group_tree tree;
    uint32_t line_length;
    bool narrow_parameters; // Of layer and RMS norm. They have x's type.
} norm_groups_job;

static inline HOST_DEVICE uint32_t sum_block_count(const norm_groups_job *groups) {
    return groups->tree.lines * groups->tree.line_blocks;
}

// The blocks of a cluster have as nearly the same number as can be.
static inline HOST_DEVICE uint32_t first_sum_block(const norm_groups_job *groups, uint32_t block) {
    return block * sum_block_count(groups) >> groups->cluster_bits;
}

// A sum block's elements among those of its group. Beyond the last there are none.
static inline HOST_DEVICE range elements_of_sum_block(const norm_groups_job *groups, uint32_t block) {
    const group_tree tree = groups->tree;
    const uint32_t line = tree.line_blocks == 1 ? block
                          : tree.lines == 1     ? block >= tree.line_blocks
                                                : block / tree.line_blocks;
    const uint32_t first = (block - line * tree.line_blocks) * SUM_BLOCK, left = groups->line_length - first;
    const range within = {line * groups->line_length + first, left < SUM_BLOCK ? left : (uint32_t)SUM_BLOCK};
    const range beyond = {(int64_t)tree.lines * groups->line_length, 0};
    return line < tree.lines ? within : beyond;
}

// In bytes, if they have the same skew.
static inline HOST_DEVICE uint32_t gap_between_runs(const norm_groups_job *groups, int size) {
    return groups->run_steps.value * CHUNK_BYTES - groups->run_length.value * size;
}

// Where one of a group's elements would lie among its chunks, in bytes, if its run had no skew.
static inline HOST_DEVICE uint32_t unskewed_offset(const norm_groups_job *groups, int size, uint32_t element,
                                                   uint32_t run) {
    return element * size + run * gap_between_runs(groups, size);
}

// The chunks of a forward pass's portion, whatever the skews are. So neighbouring portions may overlap a little.
// Runs that cannot be `skewed` have no gaps, which saves two divisions.
static inline HOST_DEVICE range forward_portion(const norm_groups_job *groups, uint32_t block, bool skewed) {
    const int size = size_of(groups->norm.type);
    const uint32_t first = (uint32_t)elements_of_sum_block(groups, first_sum_block(groups, block)).first;
    const uint32_t last = (uint32_t)elements_of_sum_block(groups, first_sum_block(groups, block + 1)).first - 1;
    const uint32_t start =
        skewed ? unskewed_offset(groups, size, first, divided(first, groups->run_length)) : first * size;
    const uint32_t end =
        skewed ? unskewed_offset(groups, size, last, divided(last, groups->run_length)) + groups->most_skew
               : last * size;
    const range chunks = {start / CHUNK_BYTES, end / CHUNK_BYTES + 1 - start / CHUNK_BYTES};
    return chunks;
}

#ifdef __cplusplus
extern "C" {
#endif

const void *isobit_cuda_forward_groups_kernel(variant v);
const void *isobit_cuda_backward_groups_kernel(variant v);

// Forward layer and RMS norm, for rows that aligned_body.cuh can write and one block holds. y must start aligned.
const void *isobit_cuda_rows_as_groups_kernel(isobit_type type);

#ifdef __cplusplus
}
#endif
