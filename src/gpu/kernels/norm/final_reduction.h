// The final reduction, which adds up the partial sums of a backward pass in a fixed order.
#pragma once

#include "gpu/kernels/norm/access.h"

// A thread's part in one total. It takes every `stride`th term from `first_term` on.
typedef struct reducer {
    int64_t total, lines, first_partial;
    uint32_t first_term, terms, stride, span;
    int across;
    bool owner;
} reducer;

// Terms are loaded a few at a time, since their latency is most of a final reduction's time.
#define EACH_BATCH(first, g) \
    NO_UNROLL                \
    for (uint32_t first = (g).first_term; first < (g).terms; first += REDUCED_AT_ONCE * (g).stride)
#define EACH_TERM(i) EACH_FROM (i, 0, REDUCED_AT_ONCE)

INLINE reducer start_reduction(const final_reduction *shape, uint32_t block) {
    reducer g;
    g.across = 1 << shape->across_bits;
    g.total = (int64_t)block * g.across + (thread_index() & (g.across - 1));
    g.span = shape->span;
    g.lines = shape->sample_totals * g.span;
    g.first_partial = g.total * g.span + g.total / shape->sample_totals * (shape->parts - (int64_t)1) * g.lines;
    g.first_term = thread_index() >> shape->across_bits;
    g.terms = g.total < shape->totals ? shape->parts * g.span : 0;
    g.stride = THREADS >> shape->across_bits;
    g.owner = g.total < shape->totals && g.first_term == 0;
    await_earlier_work();
    return g;
}

INLINE int64_t partial_of(const reducer *g, uint32_t term) {
    return g->first_partial + term / g->span * g->lines + term % g->span;
}

// A thread may have thousands of terms. Summing them in two levels keeps each chain of additions short, and so
// accurate.
typedef struct long_sum {
    sum_pair recent, earlier;
    uint32_t batches;
} long_sum;

INLINE void end_batch(long_sum *sum) {
    if (++sum->batches % 16) return;
    sum->earlier = add_pairs(sum->earlier, sum->recent);
    sum->recent.x = sum->recent.xy = 0.0f;
}

// Gives each thread the sum over those that share its total.
INLINE sum_pair block_sum(const reducer *g, long_sum own, LOCAL sum_pair *shared_sums) {
    shared_sums[thread_index()] = add_pairs(own.earlier, own.recent);
    tree_sum(shared_sums, g->across, g->stride);
    return shared_sums[thread_index() & (g->across - 1)];
}

// The first blocks compute each group's sums, and the rest each weight's gradients. In batch norm the two are the same.
INLINE void reduce_sums(const norm_job *job, LOCAL sum_pair *shared_sums) {
    const bool by_group = block_index() < job->by_group.blocks;
    const reducer g = by_group ? start_reduction(&job->by_group, block_index())
                               : start_reduction(&job->by_weight, block_index() - job->by_group.blocks);
    const GLOBAL sum_pair *partials = by_group ? job->group_sums : job->weight_sums;
    long_sum own = {{0.0f, 0.0f}};
    EACH_BATCH (first, g) {
        sum_pair terms[REDUCED_AT_ONCE] = {{0.0f, 0.0f}};
        EACH_TERM (i)
            if (first + i * g.stride < g.terms) terms[i] = partials[partial_of(&g, first + i * g.stride)];
        EACH_TERM (i) own.recent = add_pairs(own.recent, terms[i]);
        end_batch(&own);
    }
    const sum_pair sums = block_sum(&g, own, shared_sums);
    if (!g.owner) return;

    if (!by_group) record_weight_gradients(job, g.total, sums);
    if (!job->sums.data || (!by_group && job->sample_groups)) return;
    *cell(&job->sums, SUMS_GRADIENT, g.total) = sums.x;
    *cell(&job->sums, SUMS_PROJECTION, g.total) = sums.xy;
    *cell(&job->sums, SUMS_COUNT, g.total) = job->count;
}
