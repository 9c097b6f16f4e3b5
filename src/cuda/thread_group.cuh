// A *thread group* holds one of a norm's groups on chip. It is part of a warp, a block, or a cluster. This file has its
// all-reduces.
#pragma once

#include "cuda/cluster.cuh"
#include "cuda/kernels.h"

#include "gpu/kernels/norm/moments.h"

// Each warp sends its sums to every block of its thread group. Rounds use the two buffers alternately. No warp can
// write to one again before all have written to the other, and so have finished reading the first. A block with none of
// its group's elements sends nothing, so a cluster that repeats a measurement first takes a barrier.
static __shared__ sum_pair sums_of_warps[2][MAX_CLUSTER_WARPS];
static __shared__ uint64_t round_barriers[2];

// threadIdx.x is a thread's rank in its group, and threadIdx.y is the group's index in its block.
typedef struct thread_group {
    uint32_t threads, blocks;  // Threads in each of its blocks, and its blocks.
    uint32_t block, rank;      // This thread's block, and its rank there.
    uint32_t index, per_block; // Among the thread groups that share the block.
    uint32_t cluster_index;    // A lone block counts as a cluster.
    int64_t number;            // Among all the thread groups.
    uint32_t rounds;
} thread_group;

// In a *round*, the thread group fills a table of so many sums, and each of its blocks gets a copy.
INLINE void open_round(const thread_group *t, int count) {
    if (t->blocks == 1) return;
    if (t->rounds == 0) cluster_wait();
    if (t->rank == 0) mbarrier_expect(&round_barriers[t->rounds % 2], count * (int)sizeof(sum_pair));
}

// Enough lanes for all the blocks call this with the same sums.
INLINE void share(const thread_group *t, sum_pair *slot, uint32_t lane, sum_pair sums) {
    if (t->blocks == 1 && lane == 0) *slot = sums;
    if (t->blocks > 1 && lane < t->blocks) send_floats(slot, lane, &round_barriers[t->rounds % 2], sums.x, sums.xy);
}

INLINE void close_round(thread_group *t) {
    t->blocks > 1       ? mbarrier_wait(&round_barriers[t->rounds % 2], t->rounds / 2)
    : t->threads > WARP ? block_barrier()
                        : __syncwarp();
    t->rounds++;
}

// A thread group of several blocks has them to itself, and must take part in an all-reduce at least once.
INLINE thread_group join_thread_group(int cluster_bits) {
    if (cluster_bits) mbarrier_init(round_barriers);
    const uint32_t blocks = 1U << cluster_bits, cluster = block_index() >> cluster_bits;
    return thread_group{blockDim.x,
                        blocks,
                        block_index() & (blocks - 1),
                        threadIdx.x,
                        threadIdx.y,
                        blockDim.y,
                        cluster,
                        (int64_t)cluster * blockDim.y + threadIdx.y,
                        0};
}

INLINE int64_t thread_group_count(const thread_group *t) { return (int64_t)(block_count() / t->blocks) * t->per_block; }

// Thread groups that share a warp repeat a measurement together, and one whose frame was good gets the same sums again.
// So in a forward pass, a thread group of several warps must have its block to itself.
INLINE bool any_in_neighbourhood(thread_group *t, bool condition) {
    const bool any = __any_sync(~0U, condition);
    if (any) t->blocks > 1 ? cluster_barrier() : __syncwarp(); // The next measurement overwrites the leaves.
    return any;
}

INLINE bool none_is_doubtful(thread_group *t, bool doubts) { return LIKELY(!any_in_neighbourhood(t, doubts)); }

INLINE sum_pair from_lane_at(int distance, sum_pair own) {
    return sum_pair{__shfl_xor_sync(~0U, own.x, distance), __shfl_xor_sync(~0U, own.xy, distance)};
}

// A pairwise sum over each `threads` neighbouring lanes, rounded up to a power of two.
INLINE sum_pair sum_in_warp(sum_pair sums, uint32_t threads, bool largest = false) {
    UNROLL
    for (int distance = 1; distance < WARP; distance *= 2) {
        if (distance >= threads) break;
        sums = combined(sums, from_lane_at(distance, sums), largest);
    }
    return sums;
}

// The fold of a sum block's lanes, which lie in neighbouring threads. With fewer than SUM_LANES, its first levels are
// already done.
INLINE sum_pair fold_in_warp(sum_pair sums, uint32_t threads) {
    UNROLL
    for (int distance = SUM_LANES / 2; distance > 0; distance /= 2)
        if (distance < threads) sums = add_pairs(sums, from_lane_at(distance, sums));
    return sums;
}

// The pairwise sum of `count` terms, by each `threads` lanes of a warp. There may be most_warp_terms of them.
template <class Term> INLINE sum_pair pairwise_in_warp(uint32_t count, uint32_t threads, bool largest, Term term_at) {
    const uint32_t lane = threadIdx.x & (threads - 1);
    if (count <= threads) // Each 2^n lanes read every term.
        return sum_in_warp(term_at(lane & ((1U << (32 - __clz(count - 1))) - 1)), count, largest);
    sum_pair own = zero_sums();
    NO_UNROLL
    for (uint32_t turn = 0; turn * threads * QUAD < count; turn++) {
        const uint32_t first = (turn * threads + lane) * QUAD;
        const sum_pair quad = combined(combined(term_at(first), term_at(first + 1), largest),
                                       combined(term_at(first + 2), term_at(first + 3), largest), largest);
        const sum_pair total = sum_in_warp(quad, threads, largest);
        if (lane == turn) own = total;
    }
    return sum_in_warp(own, threads, largest);
}

// From the totals of a group's sum blocks to its own.
INLINE sum_pair sum_tree_in_warp(group_tree tree, uint32_t threads, const sum_pair *totals) {
    return pairwise_in_warp((uint32_t)terms_of_tree(tree), threads, false, [&](uint32_t term) {
        const int block = block_of_term(tree, term);
        return block < 0 ? zero_sums() : totals[block];
    });
}

// Where a block holds several groups, its first threads add up their trees, with 2^tree_bits lanes for each.
typedef struct tree_lane {
    bool busy; // Some lane of the warp has a tree.
    bool owner;
    uint32_t group; // Beyond the last, the last stands in.
} tree_lane;

INLINE tree_lane own_tree_lane(int tree_bits, uint32_t groups) {
    const uint32_t group = min(threadIdx.x >> tree_bits, groups - 1);
    return tree_lane{threadIdx.x / WARP * WARP >> tree_bits < groups, threadIdx.x == group << tree_bits, group};
}

// From one term for each warp to their pairwise sum.
INLINE sum_pair sum_of_warps(thread_group *t, sum_pair sums, bool largest) {
    if (t->threads <= WARP) return sums;
    const uint32_t block_warps = t->threads / WARP, warps = block_warps * t->blocks;
    sum_pair *warp_sums = sums_of_warps[t->rounds % 2] + t->index * warps;
    open_round(t, warps);
    share(t, &warp_sums[t->block * block_warps + t->rank / WARP], t->rank % WARP, sums);
    close_round(t);
    return pairwise_in_warp(warps, WARP, largest, [&](uint32_t i) { return i < warps ? warp_sums[i] : zero_sums(); });
}

// These give every thread the same bits. All threads of the block call them together.

INLINE sum_pair all_reduce(thread_group *t, sum_pair sums, bool largest) {
    if (t->threads < WARP) return sum_in_warp(sums, t->threads, largest);
    return sum_of_warps(t, sum_in_warp(sums, WARP, largest), largest);
}

INLINE sum_pair thread_group_sum(thread_group *t, sum_pair sums) { return all_reduce(t, sums, false); }
INLINE float thread_group_largest(thread_group *t, float size) { return all_reduce(t, {size, 0.0f}, true).x; }

// A sum block of f32 takes two warps.
INLINE void await_leaves(const thread_group *t, isobit_type type) {
    threads_per_sum_block(type) > WARP && t->threads > WARP ? block_barrier() : __syncwarp();
}

// From each thread's lane of its sum block to the line's sum.
INLINE sum_pair fold_and_add_blocks(thread_group *t, sum_pair lane, isobit_type type) {
    const sum_pair block = fold_in_warp(lane, t->threads);
    return sum_of_warps(t, t->rank % threads_per_sum_block(type) < WARP ? block : zero_sums(), false);
}

#define HOLDS_SAMPLED_ROWS

// The chain over a group's samples, of which the first lanes of each warp have one each.
INLINE float add_samples(float own) {
    float chain = 0.0f;
    EACH_FROM (j, 0, GUESS_SAMPLES) chain += __shfl_sync(~0U, own, j);
    return chain;
}

// A sampled group's first frame. sample_at(j, position) is sample j, which lies at that position of its line.
template <class Sample> INLINE frame guessed_frame(int64_t length, Sample sample_at) {
    const uint32_t j = threadIdx.x % GUESS_SAMPLES;
    return first_frame(true, add_samples(sample_at(j, (uint32_t)sample_position(j, length))));
}
