// How a block of norm_groups.h moves its portion.
#pragma once

#include "cuda/affine.cuh"
#include "cuda/instructions.cuh"
#include "cuda/norm_groups.h"
#include "cuda/thread_group.cuh"

// In shared memory every chunk moves in one access, so the formulas always see a vectorised variant. Unless the same
// holds in global memory, its form says that runs may be skewed and tensors unaligned.
enum { SKEWED_RUNS = 1 };

INLINE variant variant_of(isobit_type type, bool whole_chunks) {
    return variant{type, true, false, false, ISOBIT_IDENTITY, whole_chunks ? 0 : SKEWED_RUNS};
}

INLINE bool is_skewed(variant v) { return v.form == SKEWED_RUNS; }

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

INLINE cursor cursor_at(const norm_groups_job *groups, const portion *p, uint32_t index) {
    const uint32_t run = divided(p->first + index, groups->run_steps);
    return cursor{index, run, p->first + index - run * groups->run_steps.value};
}

INLINE cursor advanced(const norm_groups_job *groups, cursor at) {
    const uint32_t step = at.step + groups->step_stride, steps = groups->run_steps.value;
    return cursor{at.index + blockDim.x, at.run + groups->run_stride + (step >= steps), min(step, step - steps)};
}

#define EACH_OWN(at, groups, p) for (cursor at = (p)->start; at.index < (p)->steps; at = advanced(groups, at))

INLINE uint32_t weight_count(const norm_groups_job *groups) {
    return groups->batch ? 1 : (uint32_t)groups->norm.group_lines;
}

INLINE norm_index origin_of_group(const norm_job *job, uint32_t group) {
    const uint32_t sample_groups = (uint32_t)job->sample_groups;
    return norm_index{group / sample_groups, group % sample_groups * job->group_lines, 0};
}

INLINE range backward_portion(const norm_groups_job *groups, uint32_t block) {
    const uint32_t all = (uint32_t)groups->norm.group_lines * groups->run_steps.value;
    const uint32_t first = min(block * groups->block_steps, all);
    return range{first, min(groups->block_steps, all - first)};
}

INLINE portion find_portion(const norm_groups_job *groups, variant v, bool backward, const thread_group *t) {
    const range own = backward ? backward_portion(groups, t->block) : forward_portion(groups, t->block, is_skewed(v));
    portion p;
    p.origin = origin_of_group(&groups->norm, (uint32_t)t->number);
    p.first = (uint32_t)own.first;
    p.steps = p.origin.sample < groups->norm.samples ? (uint32_t)own.count : 0;
    p.start = cursor_at(groups, &p, t->rank);
    const uint32_t group_chunks = groups->tensors * groups->block_steps;
    affine_pair *all_affines = (affine_pair *)(shared_chunks + t->per_block * group_chunks);
    p.chunks = shared_chunks + t->index * group_chunks;
    p.affines = all_affines + t->index * weight_count(groups);
    const uint32_t group_sums = backward ? groups->block_steps : 2 * sum_block_count(groups);
    p.sums = (sum_pair *)(all_affines + t->per_block * weight_count(groups)) + t->index * group_sums;
    return p;
}

// In bytes.
INLINE uint32_t skew_of(const norm_groups_job *groups, variant v, norm_index origin, uint32_t run) {
    const uint32_t sample_pitch = (uint32_t)groups->pitches.sample_pitch,
                   line_pitch = (uint32_t)groups->pitches.line_pitch;
    const uint32_t first = (uint32_t)origin.sample * sample_pitch + (uint32_t)origin.line * line_pitch;
    return is_skewed(v) ? (first + run * line_pitch) % CHUNK_BYTES : 0;
}

// How far into its run a chunk starts, in bytes. The first may start before it.
INLINE int offset_in_run(const norm_groups_job *groups, variant v, norm_index origin, cursor at) {
    return (int)(at.step * CHUNK_BYTES - skew_of(groups, v, origin, at.run));
}

INLINE int run_bytes(const norm_groups_job *groups, variant v) {
    return (int)groups->run_length.value * size_of(v.type);
}

INLINE uint32_t all_elements(variant v) { return (1U << chunk_elements(v.type)) - 1; }

// A bit for each element of the chunk that is in the run.
INLINE uint32_t elements_present(const norm_groups_job *groups, variant v, const portion *p, cursor at) {
    if (!is_skewed(v)) return all_elements(v);
    const int offset = offset_in_run(groups, v, p->origin, at);
    const uint32_t before = max(-offset, 0), after = max(offset + CHUNK_BYTES - run_bytes(groups, v), 0);
    return all_elements(v) << before / size_of(v.type) & all_elements(v) >> after / size_of(v.type);
}

// One group of a tensor in global memory.
typedef struct group_operand {
    char *data;
    int64_t run_pitch, element_pitch;
    bool aligned; // It has the job's skews.
} group_operand;

INLINE group_operand group_of(const norm_groups_job *groups, variant v, const operand *o, norm_index origin) {
    const bool aligned = !is_skewed(v) || (has_lines_like(o, &groups->pitches, v.type) && !misalignment(o->data));
    return group_operand{opaque_address(o->data + origin.sample * o->sample_pitch + origin.line * o->line_pitch),
                         o->line_pitch, is_skewed(v) ? o->element_pitch : size_of(v.type), aligned};
}

INLINE char *address_of(const group_operand *o, uint32_t run, int position) {
    return o->data + run * o->run_pitch + position * o->element_pitch;
}

INLINE char *aligned_address(const group_operand *o, uint32_t run, int offset) {
    return o->data + run * o->run_pitch + offset;
}

INLINE raw_chunk *shared_chunk(const norm_groups_job *groups, const portion *p, int tensor, cursor at) {
    return p->chunks + tensor * groups->block_steps + at.index;
}

INLINE raw_chunk load_masked(char *first, int64_t pitch, uint32_t present, isobit_type type) {
    uint32_t bits[MAX_CHUNK_ELEMENTS] = {};
    EACH_FROM (e, 0, chunk_elements(type))
        if (present >> e & 1) bits[e] = load_bits(opaque_address(first) + e * pitch, size_of(type));
    return joined(type, bits);
}

INLINE void store_masked(char *first, int64_t pitch, uint32_t present, isobit_type type, raw_chunk raw) {
    EACH_FROM (e, 0, chunk_elements(type))
        if (present >> e & 1) store_bits(first + e * pitch, size_of(type), element_bits(type, raw, e));
}

INLINE const char *end_of_tensor(const norm_groups_job *groups, variant v, const operand *o) {
    const int64_t last_sample = (groups->norm.samples - 1) * o->sample_pitch,
                  last_run = (groups->norm.lines - 1) * o->line_pitch;
    return o->data + max(last_sample, int64_t{0}) + max(last_run, int64_t{0}) + run_bytes(groups, v);
}

// Aligned chunks go to shared memory in the background, with whatever else lies in them. One that would reach past the
// tensor's end goes an element at a time.
INLINE void fetch(const norm_groups_job *groups, variant v, const portion *p, int tensor, const operand *whole) {
    const group_operand o = group_of(groups, v, whole, p->origin);
    const char *last_chunk = o.aligned ? end_of_tensor(groups, v, whole) - CHUNK_BYTES : NULL;
    NO_UNROLL
    EACH_OWN (at, groups, p) {
        const int offset = offset_in_run(groups, v, p->origin, at);
        const char *from = aligned_address(&o, at.run, offset);
        raw_chunk *to = shared_chunk(groups, p, tensor, at);
        if (!is_skewed(v) || LIKELY(from <= last_chunk)) {
            cp_async<CHUNK_BYTES>(to, from);
        } else {
            *to = load_masked(address_of(&o, at.run, offset / size_of(v.type)), o.element_pitch,
                              elements_present(groups, v, p, at), v.type);
        }
    }
}

INLINE void store(const norm_groups_job *groups, variant v, const portion *p, const group_operand *o, cursor at,
                  chunk values) {
    const int offset = offset_in_run(groups, v, p->origin, at), size = size_of(v.type);
    const uint32_t present = elements_present(groups, v, p, at);
    const raw_chunk raw = pack(v.type, values);
    if (!o->aligned)
        return store_masked(opaque_address(address_of(o, at.run, offset / size)), o->element_pitch, present, v.type,
                            raw);
    char *first = aligned_address(o, at.run, offset);
    present == all_elements(v) ? store_vector(first, raw) : store_masked(first, size, present, v.type, raw);
}

// Prefetches the block's portion of some group into the L2 cache.
INLINE void prefetch_group(const norm_groups_job *groups, variant v, bool backward, const thread_group *t,
                           const portion *p, int64_t group) {
    const norm_job *job = &groups->norm;
    const norm_index origin = origin_of_group(job, (uint32_t)group);
    if (origin.sample >= job->samples) return;
    const group_operand x = group_of(groups, v, &job->x, origin), dy = group_of(groups, v, &job->dy, origin);
    NO_UNROLL
    for (uint32_t i = t->rank * PREFETCHED_CHUNKS; i < p->steps; i += t->threads * PREFETCHED_CHUNKS) {
        const cursor at = cursor_at(groups, p, i);
        const int position = min(at.step * chunk_elements(v.type), groups->run_length.value - 1);
        prefetch_line(address_of(&x, at.run, position));
        if (backward) prefetch_line(address_of(&dy, at.run, position));
    }
}

// Starts to bring the tensors into shared memory.
INLINE void start_loads(const norm_groups_job *groups, variant v, bool backward, const thread_group *t,
                        const portion *p) {
    const norm_job *job = &groups->norm;
    if (t->number < groups->ahead) prefetch_group(groups, v, backward, t, p, t->number);
    await_earlier_work();
    fetch(groups, v, p, 0, &job->x);
    if (backward) fetch(groups, v, p, 1, &job->dy);
    if (job->has_addend) fetch(groups, v, p, 1 + backward, &job->addend);
    prefetch_group(groups, v, backward, t, p, t->number + groups->ahead);
}

INLINE void load_affines(const norm_groups_job *groups, const thread_group *t, const portion *p) {
    const norm_job *job = &groups->norm;
    const int64_t first_weight = groups->batch ? p->origin.sample : p->origin.line;
    NO_UNROLL
    for (uint32_t i = t->rank; i < weight_count(groups) && p->origin.sample < job->samples; i += t->threads)
        p->affines[i] = affine_of_channel(job, first_weight + i);
}

INLINE chunk values_of(const norm_groups_job *groups, variant v, const portion *p, int tensor, cursor at) {
    return unpack(v.type, *shared_chunk(groups, p, tensor, at));
}

INLINE affine_pair affine_of(const norm_groups_job *groups, const portion *p, cursor at) {
    return p->affines[groups->batch ? 0 : at.run];
}

// The input of the activation.
INLINE chunk linear_part(const norm_groups_job *groups, variant v, const portion *p, cursor at, chunk standard) {
    const chunk z = scaled_and_shifted(standard, affine_of(groups, p, at));
    return has_addend(&groups->norm, v) ? added(z, values_of(groups, v, p, groups->tensors - 1, at)) : z;
}

INLINE bool leads(const thread_group *t, const portion *p) { return t->block == 0 && t->rank == 0 && p->steps; }
