// What the single-pass kernels of group, instance and batch norm share. A group lies in the shared memory of a block or
// a cluster.
//
// A group of the norm is some dense runs of elements, one for each channel or sample. Its chunks are numbered through
// all the runs. Each block takes a contiguous *portion* of them, and its threads take the portion's chunks in turn.
// In forward, the chunks are vectorised and a portion is whole sum blocks.
#pragma once

#include "cuda/affine.cuh"
#include "cuda/instructions.cuh"
#include "cuda/thread_group.cuh"

// Where a chunk is: its index in the block's portion, and its run and step in the group.
typedef struct cursor {
    uint32_t index, run, step;
} cursor;

// The part of a group that this block holds.
typedef struct portion {
    norm_index origin;
    uint32_t first, steps; // In chunks. There are none if the thread group is beyond the last group.
    cursor start;          // This thread's first chunk.
    raw_chunk *chunks;     // In shared memory: each tensor's portion,
    affine_pair *affines;  // the group's weights,
    sum_pair *sums;        // and room for the sums of each chunk, or in forward for two rounds of all the sum blocks.
} portion;

INLINE cursor advanced(const on_chip_job *on_chip, cursor at) {
    const uint32_t step = at.step + on_chip->step_stride, steps = (uint32_t)on_chip->norm.split.steps;
    return cursor{at.index + blockDim.x, at.run + on_chip->run_stride + (step >= steps), min(step, step - steps)};
}

#define EACH_OWN(at, on_chip, p) for (cursor at = (p)->start; at.index < (p)->steps; at = advanced(on_chip, at))

INLINE chunk_index chunk_of(const on_chip_job *on_chip, variant v, const portion *p, cursor at) {
    return chunk_along(&on_chip->norm, v, p->origin, at.run, at.step);
}

INLINE uint32_t weight_count(const on_chip_job *on_chip) {
    return on_chip->batch ? 1 : (uint32_t)on_chip->norm.group_lines;
}

INLINE norm_index origin_of_group(const norm_job *job, uint32_t group) {
    const uint32_t sample_groups = (uint32_t)job->sample_groups;
    return norm_index{group / sample_groups, group % sample_groups * job->group_lines, 0};
}

INLINE portion find_portion(const on_chip_job *on_chip, variant v, bool backward, const thread_group *t) {
    const norm_job *job = &on_chip->norm;
    const uint32_t steps = (uint32_t)job->split.steps, runs = (uint32_t)job->group_lines;
    portion p;
    p.origin = origin_of_group(job, (uint32_t)t->number);
    const auto start_of = [&](uint32_t block) {
        return backward ? min(block * on_chip->block_steps, runs * steps)
                        : (uint32_t)elements_of_sum_block(on_chip, block * on_chip->sum_blocks).first /
                              chunk_elements(v.type);
    };
    p.first = start_of(t->block);
    p.steps = p.origin.sample < job->samples ? start_of(t->block + 1) - p.first : 0;
    p.start = cursor{t->rank, (p.first + t->rank) / steps, (p.first + t->rank) % steps};
    const uint32_t group_chunks = on_chip->tensors * on_chip->block_steps;
    affine_pair *all_affines = (affine_pair *)(shared_chunks + t->per_block * group_chunks);
    p.chunks = shared_chunks + t->index * group_chunks;
    p.affines = all_affines + t->index * weight_count(on_chip);
    const uint32_t group_sums = backward ? on_chip->block_steps : 2 * on_chip->tree.lines * on_chip->tree.line_blocks;
    p.sums = (sum_pair *)(all_affines + t->per_block * weight_count(on_chip)) + t->index * group_sums;
    return p;
}

INLINE raw_chunk *shared_chunk(const on_chip_job *on_chip, const portion *p, int tensor, cursor at) {
    return p->chunks + tensor * on_chip->block_steps + at.index;
}

// Packed chunks go to shared memory in the background.
INLINE void fetch(const on_chip_job *on_chip, variant v, const portion *p, int tensor, const operand *whole) {
    const operand from = from_origin(whole, v, chunk_of(on_chip, v, p, p->start)), *o = &from;
    if (v.vectorised) {
        NO_UNROLL
        EACH_OWN (at, on_chip, p)
            cp_async<CHUNK_BYTES>(shared_chunk(on_chip, p, tensor, at), address_of(o, v, chunk_of(on_chip, v, p, at)));
        return;
    }
    for (cursor at = p->start; at.index < p->steps;) {
        const cursor next = advanced(on_chip, at);
        const raw_chunk one = load(o, v, chunk_of(on_chip, v, p, at), true);
        const raw_chunk other = load(o, v, chunk_of(on_chip, v, p, next), next.index < p->steps);
        *shared_chunk(on_chip, p, tensor, at) = one;
        if (next.index < p->steps) *shared_chunk(on_chip, p, tensor, next) = other;
        at = advanced(on_chip, next);
    }
}

// Prefetches the block's portion of some group into the L2 cache.
INLINE void prefetch_group(const on_chip_job *on_chip, variant v, bool backward, const thread_group *t,
                           const portion *p, int64_t group) {
    const norm_job *job = &on_chip->norm;
    const norm_index origin = origin_of_group(job, (uint32_t)group);
    if (!v.vectorised || origin.sample >= job->samples) return;
    const operands all = all_from_origin(job, v, chunk_along(job, v, origin, 0, 0));
    const uint32_t steps = (uint32_t)job->split.steps;
    NO_UNROLL
    for (uint32_t i = p->first + t->rank * PREFETCHED_CHUNKS; i < p->first + p->steps;
         i += t->threads * PREFETCHED_CHUNKS) {
        const chunk_index s = chunk_along(job, v, origin, i / steps, i % steps);
        prefetch_line(address_of(&all.x, v, s));
        if (backward) prefetch_line(address_of(&all.dy, v, s));
    }
}

// Starts to bring the tensors and the weights into shared memory.
INLINE void start_loads(const on_chip_job *on_chip, variant v, bool backward, const thread_group *t, const portion *p) {
    const norm_job *job = &on_chip->norm;
    if (t->number < on_chip->ahead) prefetch_group(on_chip, v, backward, t, p, t->number);
    await_earlier_work();
    fetch(on_chip, v, p, 0, &job->x);
    if (backward) fetch(on_chip, v, p, 1, &job->dy);
    if (job->has_addend) fetch(on_chip, v, p, 1 + backward, &job->addend);
    prefetch_group(on_chip, v, backward, t, p, t->number + on_chip->ahead);
    const int64_t first_weight = on_chip->batch ? p->origin.sample : p->origin.line;
    NO_UNROLL
    for (uint32_t i = t->rank; i < weight_count(on_chip) && p->origin.sample < job->samples; i += t->threads)
        p->affines[i] = affine_of_channel(job, first_weight + i);
}

INLINE chunk values_of(const on_chip_job *on_chip, variant v, const portion *p, int tensor, cursor at) {
    return unpack(v.type, *shared_chunk(on_chip, p, tensor, at));
}

INLINE affine_pair affine_of(const on_chip_job *on_chip, const portion *p, cursor at) {
    return p->affines[on_chip->batch ? 0 : at.run];
}

// The input of the activation.
INLINE chunk linear_part(const on_chip_job *on_chip, variant v, const portion *p, cursor at, chunk standard) {
    const chunk z = scaled_and_shifted(standard, affine_of(on_chip, p, at));
    return has_addend(&on_chip->norm, v) ? added(z, values_of(on_chip, v, p, on_chip->tensors - 1, at)) : z;
}

INLINE bool leads(const thread_group *t, const portion *p) { return t->block == 0 && t->rank == 0 && p->steps; }
