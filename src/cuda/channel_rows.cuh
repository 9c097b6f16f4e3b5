// How a thread of channel_rows.h finds and loads its chunks.
#pragma once

#include "cuda/affine.cuh"
#include "cuda/channel_rows.h"
#include "cuda/thread_group.cuh"

#include "gpu/kernels/norm/row_sums.h"

// A batch norm's line starts in sample 0.
INLINE sample_line line_of_group(const channel_rows_job *rows, uint32_t group, uint32_t line) {
    return locate_line(group * (uint32_t)rows->norm.group_lines + line, &rows->channels);
}

// What a thread has of a line.
typedef struct line_share {
    thread_group part; // The threads that share a sum block with it, as though they were one of the line's blocks.
    row_fragment fragment;
    uint32_t line; // In the group.
    sample_line at;
    affine_pair channel;
    statistics found;
    raw_chunk x[ROW_CHUNKS], dy[ROW_CHUNKS];
} line_share;

// A thread beyond the last line or group has no steps, and the index of some line that exists.
INLINE void find_share(const channel_rows_job *rows, isobit_type type, const thread_group *t, line_share *own) {
    const uint32_t rank = t->block * t->threads + t->rank, line = rank >> rows->line_bits;
    const uint32_t in_line = rank - (line << rows->line_bits), part_threads = 1U << rows->part_bits;
    const bool real = t->number < rows->groups && line < rows->norm.group_lines;
    own->part = thread_group{part_threads, 1, in_line >> rows->part_bits, in_line & (part_threads - 1),
                             (t->index * t->threads + t->rank) >> rows->part_bits};
    own->fragment = leaves_of_row(&rows->norm, variant{type, true}, &own->part);
    own->fragment.steps = real ? rows->line_steps : 0;
    own->line = real ? line : 0;
    own->at = line_of_group(rows, real ? (uint32_t)t->number : 0, own->line);
}

// One line of a tensor, with its runs in the place of lines.
INLINE operand runs_of(const operand *o, sample_line at) {
    return operand{opaque_address(o->data + at.sample * o->sample_pitch + at.channel * o->line_pitch), 0,
                   o->sample_pitch, o->element_pitch};
}

INLINE chunk_index chunk_at_step(const channel_rows_job *rows, variant v, uint32_t step) {
    const uint32_t run = divided(step, rows->run_steps);
    return chunk_index{{}, run, step - run * rows->run_steps.value, chunk_elements(v.type), 1, chunk_elements(v.type)};
}

INLINE chunk_index own_chunk(const channel_rows_job *rows, variant v, const line_share *own, int i) {
    return chunk_at_step(rows, v, own->fragment.first_step + i * own->fragment.stride);
}

INLINE void load_chunks(const channel_rows_job *rows, variant v, const line_share *own, const operand *o,
                        raw_chunk *into) {
    const operand runs = runs_of(o, own->at);
    EACH_CHUNK (i) into[i] = load(&runs, v, own_chunk(rows, v, own, i), has_chunk(own->fragment, i));
}

// Prefetches the thread's line of some group into the L2 cache.
INLINE void prefetch_group(const channel_rows_job *rows, variant v, bool backward, const line_share *own,
                           int64_t group) {
    const uint32_t step = own->fragment.rank * PREFETCHED_CHUNKS;
    if (!v.vectorised || group >= rows->groups || step >= own->fragment.steps) return;
    const sample_line at = line_of_group(rows, (uint32_t)group, own->line);
    const operand x = runs_of(&rows->norm.x, at), dy = runs_of(&rows->norm.dy, at);
    prefetch_line(address_of(&x, v, chunk_at_step(rows, v, step)));
    if (backward) prefetch_line(address_of(&dy, v, chunk_at_step(rows, v, step)));
}

INLINE void load_share(const channel_rows_job *rows, variant v, bool backward, const thread_group *t, line_share *own) {
    const norm_job *job = &rows->norm;
    find_share(rows, v.type, t, own);
    if (t->number < rows->ahead) prefetch_group(rows, v, backward, own, t->number);
    await_earlier_work();
    load_chunks(rows, v, own, &job->x, own->x);
    if (backward) load_chunks(rows, v, own, &job->dy, own->dy);
    if (backward) own->found = saved_statistics(job, own->fragment.steps ? t->number : 0);
    own->channel = affine_of_channel(job, own->at.channel);
    prefetch_group(rows, v, backward, own, t->number + rows->ahead);
}

INLINE chunk standard_of(variant v, const line_share *own, int i) {
    return all_standardised(unpack_again(v, own->x[i]), own->found);
}

// From the sums of the lines' parts, which the first thread of each has, to the group's.
INLINE sum_pair sum_of_parts(thread_group *t, const line_share *own, sum_pair sums) {
    return thread_group_sum(t, own->part.rank == 0 ? sums : zero_sums());
}

INLINE bool leads(const thread_group *t, const line_share *own) {
    return t->block == 0 && t->rank == 0 && own->fragment.steps;
}
