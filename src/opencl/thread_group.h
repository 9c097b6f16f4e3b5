// A *thread group* is the part of a work-group that holds one row on chip. Its all-reduce needs no sub-groups.
#pragma once

#include "opencl/prelude.h"

#include "gpu/kernels/elements.h"
#include "gpu/kernels/norm/moments.h"

enum { LEADERS = 16 }; // The square root of the largest thread group.

typedef struct group_memory {
    sum_pair thread_sums[THREADS], parts[THREADS];
    int doubts[MAX_MEASUREMENTS + 1];
} group_memory;

// The members are those of cuda/thread_group.cuh.
typedef struct thread_group {
    uint32_t threads, blocks, block, rank, index, per_block, cluster_index;
    int64_t number;
    uint32_t rounds;
    LOCAL group_memory *memory;
} thread_group;

INLINE thread_group join_thread_group(const on_chip_job *on_chip, LOCAL group_memory *memory) {
    const uint32_t threads = 1U << on_chip->thread_bits, index = thread_index() >> on_chip->thread_bits,
                   per_block = THREADS >> on_chip->thread_bits;
    const thread_group t = {threads,
                            1,
                            0,
                            thread_index() & (threads - 1),
                            index,
                            per_block,
                            block_index(),
                            (int64_t)block_index() * per_block + index,
                            0,
                            memory};
    if (thread_index() <= MAX_MEASUREMENTS) memory->doubts[thread_index()] = false;
    return t;
}

INLINE int64_t thread_group_count(const thread_group *t) { return (int64_t)block_count() * t->per_block; }

// A work-group's thread groups repeat a measurement together, and one whose frame was good gets the same sums again.
INLINE bool any_in_neighbourhood(thread_group *t, bool condition) {
    if (condition) atomic_or(&t->memory->doubts[t->rounds], true);
    block_barrier();
    return t->memory->doubts[t->rounds++];
}

// The short cut that this allows would branch around a barrier.
INLINE bool none_is_doubtful(thread_group *t, bool doubts) { return false; }

// The sum of `count` pairs, `stride` apart. It is a power of two, and no more than LEADERS.
INLINE sum_pair sum_of(const LOCAL sum_pair *terms, uint32_t count, uint32_t stride, bool largest) {
    sum_pair sum = terms[0];
    EACH_FROM (i, 1, LEADERS) {
        if ((i & (i - 1)) == 0 && i == count) break;
        sum = combined(sum, terms[i * stride], largest);
    }
    return sum;
}

// A few leaders each add up some threads' sums, and then every thread adds up the leaders' parts, to the same bits. All
// threads of the work-group call this together.
INLINE sum_pair all_reduce(thread_group *t, sum_pair sums, bool largest) {
    const uint32_t first = t->index * t->threads, bits = 31 - clz(t->threads), leaders = 1U << bits / 2;
    t->memory->thread_sums[thread_index()] = sums;
    block_barrier();
    if (t->rank < leaders)
        t->memory->parts[thread_index()] =
            sum_of(t->memory->thread_sums + thread_index(), t->threads >> bits / 2, leaders, largest);
    block_barrier();
    return sum_of(t->memory->parts + first, leaders, 1, largest);
}

INLINE sum_pair thread_group_sum(thread_group *t, sum_pair sums) { return all_reduce(t, sums, false); }

INLINE float thread_group_largest(thread_group *t, float size) {
    const sum_pair own = {size, 0.0f};
    return all_reduce(t, own, true).x;
}

INLINE void await_leaves(const thread_group *t, isobit_type type) { block_barrier(); }

enum { MOST_SUM_BLOCKS = MAX_BLOCK_THREADS * ROW_CHUNKS * MAX_CHUNK_ELEMENTS / SUM_BLOCK };

// From each thread's lane of its sum block to the line's sum. With fewer threads than lanes, the first levels of the
// fold are already done.
INLINE sum_pair fold_and_add_blocks(thread_group *t, sum_pair lane, isobit_type type) {
    const uint32_t first = t->index * t->threads, apart = threads_per_sum_block(type);
    t->memory->thread_sums[thread_index()] = lane;
    block_barrier();
    if (t->rank % apart == 0)
        t->memory->parts[thread_index()] = fold_lanes(t->memory->thread_sums + thread_index(), t->threads);
    block_barrier();
    sum_pair blocks[MOST_SUM_BLOCKS];
    EACH_FROM (i, 0, MOST_SUM_BLOCKS)
        blocks[i] = i * apart < t->threads ? t->memory->parts[first + i * apart] : zero_sums();
    return add_pairwise(blocks, MOST_SUM_BLOCKS);
}

// No work-group holds a row that is long enough to be sampled.
typedef char rows_are_not_sampled[MOST_SUM_BLOCKS * SUM_BLOCK <= UNSAMPLED_GROUP ? 1 : -1];
