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
#define EACH_BATCH(first, reducing) \
    NO_UNROLL                       \
    for (uint32_t first = (reducing).first_term; first < (reducing).terms; first += REDUCED_AT_ONCE * (reducing).stride)
#define EACH_TERM(i) EACH_FROM (i, 0, REDUCED_AT_ONCE)

INLINE reducer start_reduction(const final_reduction *shape, uint32_t block) {
    reducer reducing;
    reducing.across = 1 << shape->across_bits;
    reducing.total = (int64_t)block * reducing.across + (thread_index() & (reducing.across - 1));
    reducing.span = shape->span;
    reducing.lines = shape->sample_totals * reducing.span;
    reducing.first_partial = reducing.total * reducing.span +
                             reducing.total / shape->sample_totals * (shape->parts - (int64_t)1) * reducing.lines;
    reducing.first_term = thread_index() >> shape->across_bits;
    reducing.terms = reducing.total < shape->totals ? shape->parts * reducing.span : 0;
    reducing.stride = THREADS >> shape->across_bits;
    reducing.owner = reducing.total < shape->totals && reducing.first_term == 0;
    await_earlier_work();
    return reducing;
}

INLINE int64_t partial_of(const reducer *reducing, uint32_t term) {
    return reducing->first_partial + term / reducing->span * reducing->lines + term % reducing->span;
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
INLINE sum_pair block_sum(const reducer *reducing, long_sum own, LOCAL sum_pair *shared_sums) {
    shared_sums[thread_index()] = add_pairs(own.earlier, own.recent);
    tree_sum(shared_sums, reducing->across, reducing->stride);
    return shared_sums[thread_index() & (reducing->across - 1)];
}

// The first blocks compute each group's sums, and the rest each weight's gradients. In batch norm the two are the same.
INLINE void reduce_sums(const norm_job *job, LOCAL sum_pair *shared_sums) {
    const bool by_group = block_index() < job->by_group.blocks;
    const reducer reducing = by_group ? start_reduction(&job->by_group, block_index())
                                      : start_reduction(&job->by_weight, block_index() - job->by_group.blocks);
    const GLOBAL sum_pair *partials = by_group ? job->group_sums : job->weight_sums;
    long_sum own = {{0.0f, 0.0f}};
    EACH_BATCH (first, reducing) {
        sum_pair terms[REDUCED_AT_ONCE] = {{0.0f, 0.0f}};
        EACH_TERM (i)
            if (first + i * reducing.stride < reducing.terms)
                terms[i] = partials[partial_of(&reducing, first + i * reducing.stride)];
        EACH_TERM (i) own.recent = add_pairs(own.recent, terms[i]);
        end_batch(&own);
    }
    const sum_pair sums = block_sum(&reducing, own, shared_sums);
    if (!reducing.owner) return;

    if (!by_group) record_weight_gradients(job, reducing.total, sums);
    if (!job->sums.data || (!by_group && job->sample_groups)) return;
    *cell(&job->sums, SUMS_GRADIENT, reducing.total) = sums.x;
    *cell(&job->sums, SUMS_DY_XHAT, reducing.total) = sums.xy;
    *cell(&job->sums, SUMS_COUNT, reducing.total) = job->count;
}
