// A *thread group* holds one of a norm's groups on chip. It is part of a warp, a block, or a cluster. This file has its
// all-reduce.
#pragma once

#include "cuda/cluster.cuh"
#include "cuda/kernels.h"

#include "gpu/kernels/norm/moments.h"

// Each warp sends its sums to every block of its thread group. Rounds use the two buffers alternately. No warp can
// write to one again before all have written to the other, and so have finished reading the first.
static __shared__ struct {
    sum_pair sums[2][MAX_CLUSTER_WARPS];
    uint64_t arrivals[2];
} exchange;

// threadIdx.x is a thread's rank in its group, and threadIdx.y is the group's index in its block.
typedef struct thread_group {
    uint32_t threads, blocks;  // Threads in each of its blocks, and its blocks.
    uint32_t block, rank;      // This thread's block, and its rank there.
    uint32_t index, per_block; // Among the thread groups that share the block.
    uint32_t cluster_index;    // A lone block counts as a cluster.
    int64_t number;            // Among all the thread groups.
    uint32_t rounds;
} thread_group;

INLINE void send_to_cluster(const thread_group *t, sum_pair sums, const sum_pair *slot, int warps) {
    const uint64_t *arrivals = &exchange.arrivals[t->rounds % 2];
    const int lane = t->rank % WARP;
    if (t->rounds == 0) await_openings();
    if (t->rank == 0) expect_bytes(arrivals, warps * (int)sizeof(sum_pair));
    if (lane < t->blocks) send_floats(slot, lane, arrivals, sums.x, sums.xy);
    await_bytes(arrivals, t->rounds / 2);
}

// A thread group of several blocks has them to itself, and must call sum_in_thread_group at least once.
INLINE thread_group join_thread_group(const on_chip_job *on_chip) {
    if (on_chip->cluster_bits) open_arrivals(exchange.arrivals);
    const uint32_t blocks = 1U << on_chip->cluster_bits, cluster = block_index() >> on_chip->cluster_bits;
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
INLINE bool any_in_neighbourhood(thread_group *, bool condition) { return __any_sync(~0U, condition); }
INLINE bool none_is_doubtful(thread_group *t, bool doubts) { return LIKELY(!any_in_neighbourhood(t, doubts)); }

// A butterfly sum over each `threads` neighbouring lanes, rounded up to a power of two.
INLINE sum_pair sum_in_warp(sum_pair sums, uint32_t threads, bool largest = false) {
    UNROLL
    for (int distance = 1; distance < WARP; distance *= 2) {
        if (distance >= threads) break;
        const sum_pair other = {__shfl_xor_sync(~0U, sums.x, distance), __shfl_xor_sync(~0U, sums.xy, distance)};
        sums = combined(sums, other, largest);
    }
    return sums;
}

// Every thread gets the same bits. All threads of the block call this together.
INLINE sum_pair sum_in_thread_group(thread_group *t, sum_pair sums, bool largest = false) {
    if (t->threads < WARP) return sum_in_warp(sums, t->threads, largest);
    sums = sum_in_warp(sums, WARP, largest);
    if (t->threads == WARP) return sums;

    const uint32_t block_warps = t->threads / WARP, warps = block_warps * t->blocks;
    sum_pair *warp_sums = exchange.sums[t->rounds % 2] + t->index * warps;
    if (t->blocks > 1) {
        send_to_cluster(t, sums, &warp_sums[t->block * block_warps + t->rank / WARP], warps);
    } else {
        if (t->rank % WARP == 0) warp_sums[t->rank / WARP] = sums;
        block_barrier();
    }
    t->rounds++;
    const uint32_t first = t->rank % WARP & ~0U >> __clz(warps - 1); // Each 2^n lanes read every warp's sums.
    sums = first < warps ? warp_sums[first] : sum_pair{0.0f, 0.0f};
    NO_UNROLL
    for (uint32_t warp = first + WARP; warp < warps; warp += WARP) sums = combined(sums, warp_sums[warp], largest);
    return sum_in_warp(sums, warps, largest);
}

INLINE sum_pair thread_group_means(const norm_job *job, thread_group *t, sum_pair sums) {
    return on_chip_means(sum_in_thread_group(t, sums), job->inverse_count, job->centred);
}

INLINE float thread_group_largest(thread_group *t, float size) { return sum_in_thread_group(t, {size, 0.0f}, true).x; }
