// Single-pass batch, group and instance norm of small groups, in any layout. A block or a cluster holds a *tile* of
// whole groups in registers. A thread has some elements of one span of a line, and moves each by itself.
#pragma once

#include "cuda/divisor.h"
#include "cuda/kernels.h"

// A span has at least a QUAD of threads. Each sends its sum block's total to one block of the cluster, so a cluster
// has no more blocks than a span has threads, and no more spans than a block has threads.
enum {
    MOST_SMALL_THREADS = 512, // Of a block.
    MOST_TILE_GROUPS = MOST_SMALL_THREADS / QUAD,
    MOST_TILE_SUM_BLOCKS = MOST_SMALL_THREADS,
};

// A thread has `depth` elements that are `stride` apart, so a span has `stride` threads. There are kernels for:
//
//     stride   depth   a thread has    for
//     64       4       a leaf          few lines, where latency matters most
//     16       4       a lane          few lines of up to 64 elements
//     16       16      a lane          many lines, where the instructions for each element matter most
//     8, 4     16      several lanes   many lines of up to 128 or 64 elements
typedef struct thread_share {
    int stride, depth;
} thread_share;

typedef struct small_groups_job {
    measure_job whole; // All the tensors have x's pitches. A step is a thread's stride.
    fast_divisor run, sample_lines, group_lines;
    uint32_t tile_groups;
    thread_share share;

    // A block takes so many lines of its tile, and so many spans of each. Of its cluster, 2^along_bits share the lines.
    uint32_t block_lines, block_spans;
    int cluster_bits, along_bits;
    fast_divisor block_sum_blocks; // Of each line.

    bool columns;              // Neighbouring threads then take neighbouring lines.
    fast_divisor side_by_side; // The block's lines if so, and otherwise a line's threads.
    int tree_bits;             // 2^tree_bits lanes of a warp find each group's total, by adding up its tree.
    bool has_no_trees;         // A group is one sum block, so those are the lanes that fold it.
    bool prefetches;
} small_groups_job;

#define SMALL_GROUPS_POINTERS(X) POINTERS_OF_NORM(X, whole.norm.)

#ifdef __cplusplus
extern "C" {
#endif

const void *isobit_cuda_small_groups_kernel(isobit_type type, thread_share share, bool one_run, bool backward);

#ifdef __cplusplus
}
#endif
