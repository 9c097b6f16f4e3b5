// Teams of threads that hold a group on chip, and how they add up their sums.
#pragma once

#include "cuda/cluster.cuh"
#include "cuda/kernels.h"

#include "gpu/kernels/moments.h"

// Each warp posts its sums to every block of its team. Rounds use the two boxes in turn: nobody can post to a box again
// before everyone has posted to the other, and so has finished reading the first.
static __shared__ struct {
    pair sums[2][MAX_POSTS];
    uint64_t arrivals[2];
} mail;

// A block's threads are laid out with the members of a team along x, and its teams along y.
typedef struct team {
    uint32_t threads, blocks;  // In each block, and in all.
    uint32_t block, member;    // This thread's place among those.
    uint32_t index, per_block; // Of the teams that share the block.
    uint32_t cluster_index;    // A lone block counts as a cluster.
    int64_t number;            // Among all the teams.
    uint32_t rounds;
} team;

INLINE void post_to_cluster(const team *t, pair sums, const pair *slot, int posts) {
    const uint64_t *arrivals = &mail.arrivals[t->rounds % 2];
    const int lane = t->member % WARP;
    if (t->rounds == 0) await_openings();
    if (t->member == 0) expect_bytes(arrivals, posts * (int)sizeof(pair));
    if (lane < t->blocks) send_floats(slot, lane, arrivals, sums.plain, sums.product);
    await_bytes(arrivals, t->rounds / 2);
}

// A team of several blocks has them to itself, and must add up its sums at least once.
INLINE team join_team(const held_job *held) {
    if (held->cluster_bits) open_arrivals(mail.arrivals);
    const uint32_t blocks = 1U << held->cluster_bits, cluster = block_index() >> held->cluster_bits;
    return team{blockDim.x,
                blocks,
                block_index() & (blocks - 1),
                threadIdx.x,
                threadIdx.y,
                blockDim.y,
                cluster,
                (int64_t)cluster * blockDim.y + threadIdx.y,
                0};
}

INLINE int64_t team_count(const team *t) { return (int64_t)(block_count() / t->blocks) * t->per_block; }

// Teams that share a warp measure again together, and one that had settled finds the same. So in a forward pass, a
// team of several warps has its block to itself.
INLINE bool any_neighbour(team *, bool condition) { return __any_sync(~0U, condition); }
INLINE bool none_doubts(team *t, bool doubts) { return __builtin_expect(!any_neighbour(t, doubts), 1); }

// Over each `threads` neighbours, rounded up to a power of two.
INLINE pair sum_in_warp(pair sums, uint32_t threads) {
    UNROLL
    for (int distance = 1; distance < WARP; distance *= 2) {
        if (distance >= threads) break;
        const pair other = {__shfl_xor_sync(~0U, sums.plain, distance), __shfl_xor_sync(~0U, sums.product, distance)};
        sums = add_pairs(sums, other);
    }
    return sums;
}

// Every member gets the same bits. All threads of the block call this together.
INLINE pair sum_in_team(team *t, pair sums) {
    if (t->threads < WARP) return sum_in_warp(sums, t->threads);
    sums = sum_in_warp(sums, WARP);
    if (t->threads == WARP) return sums;

    const uint32_t block_warps = t->threads / WARP, warps = block_warps * t->blocks;
    pair *posts = mail.sums[t->rounds % 2] + t->index * warps;
    if (t->blocks > 1) {
        post_to_cluster(t, sums, &posts[t->block * block_warps + t->member / WARP], warps);
    } else {
        if (t->member % WARP == 0) posts[t->member / WARP] = sums;
        block_barrier();
    }
    t->rounds++;
    const uint32_t first = t->member % WARP & ~0U >> __clz(warps - 1); // Each few lanes read all the posts.
    sums = first < warps ? posts[first] : pair{0.0f, 0.0f};
    NO_UNROLL
    for (uint32_t post = first + WARP; post < warps; post += WARP) sums = add_pairs(sums, posts[post]);
    return sum_in_warp(sums, warps);
}

INLINE pair team_means(const norm_job *job, team *t, pair sums) {
    return means_of(sum_in_team(t, sums), job->share, job->centred);
}
