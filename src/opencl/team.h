// Teams of a work-group's threads that hold a row, and how they add up their sums without sub-groups.
#pragma once

#include "opencl/prelude.h"

#include "gpu/kernels/elements.h"
#include "gpu/kernels/moments.h"

enum { LEADERS = 16 }; // The square root of the largest team.

typedef struct team_memory {
    pair posts[THREADS], parts[THREADS];
    int doubts[MAX_PASSES + 1];
} team_memory;

// The members are those of cuda/team.cuh.
typedef struct team {
    uint32_t threads, blocks, block, member, index, per_block, cluster_index;
    int64_t number;
    uint32_t rounds;
    LOCAL team_memory *memory;
} team;

INLINE team join_team(const held_job *held, LOCAL team_memory *memory) {
    const uint32_t threads = 1U << held->team_bits, index = thread_index() >> held->team_bits,
                   per_block = THREADS >> held->team_bits;
    const team t = {threads,
                    1,
                    0,
                    thread_index() & (threads - 1),
                    index,
                    per_block,
                    block_index(),
                    (int64_t)block_index() * per_block + index,
                    0,
                    memory};
    if (thread_index() <= MAX_PASSES) memory->doubts[thread_index()] = false;
    return t;
}

INLINE int64_t team_count(const team *t) { return (int64_t)block_count() * t->per_block; }

// A work-group's teams measure again together, and one that had settled finds the same.
INLINE bool any_neighbour(team *t, bool condition) {
    if (condition) atomic_or(&t->memory->doubts[t->rounds], true);
    block_barrier();
    return t->memory->doubts[t->rounds++];
}

// This short cut would lead around a barrier.
INLINE bool none_doubts(team *t, bool doubts) { return false; }

// The sum of `count` pairs, `stride` apart. It is a power of two, and no more than LEADERS.
INLINE pair sum_of(const LOCAL pair *terms, uint32_t count, uint32_t stride) {
    pair sum = terms[0];
    EACH_FROM (i, 1, LEADERS) {
        if ((i & (i - 1)) == 0 && i == count) break;
        sum = add_pairs(sum, terms[i * stride]);
    }
    return sum;
}

// A few leaders add up a part of the posts each, and then everyone adds up the parts, to the same bits. All threads of
// the work-group call this together.
INLINE pair team_means(const norm_job *job, team *t, pair sums) {
    const uint32_t first = t->index * t->threads, bits = 31 - clz(t->threads), leaders = 1U << bits / 2;
    t->memory->posts[thread_index()] = sums;
    block_barrier();
    if (t->member < leaders)
        t->memory->parts[thread_index()] = sum_of(t->memory->posts + thread_index(), t->threads >> bits / 2, leaders);
    block_barrier();
    return means_of(sum_of(t->memory->parts + first, leaders, 1), job->share, job->centred);
}
