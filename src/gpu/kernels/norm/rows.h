// What the single-pass kernels for layer and RMS norm share. A row lies in a thread group's registers. The back end's
// header comes first, and defines `thread_group` and its all-reduces.
#pragma once

#include "gpu/kernels/norm/arithmetic.h"

#define EACH_CHUNK(i) EACH_FROM (i, 0, ROW_CHUNKS)

// A row as one thread sees it. The thread's chunks are `stride` steps apart.
typedef struct row_fragment {
    int64_t row;
    uint32_t rank; // In the whole thread group.
    uint32_t first_step, stride;
    uint32_t steps;   // None if the row is past the last.
    uint32_t spacing; // If this is not 0, a step is one element, and a chunk's elements are so far apart.
} row_fragment;

INLINE row_fragment fragment_of(const norm_job *job, const thread_group *t, int64_t row) {
    const uint32_t rank = t->block * t->threads + t->rank;
    const row_fragment fragment = {
        row, rank, rank, t->blocks * t->threads, row < job->lines ? (uint32_t)job->split.steps : 0, 0};
    return fragment;
}

INLINE bool has_chunk(row_fragment fragment, int i) {
    return fragment.first_step + i * fragment.stride < fragment.steps;
}

INLINE chunk_index chunk_in_row(const norm_job *job, variant v, int64_t row, uint32_t step) {
    const norm_index start = {0, row, 0};
    return chunk_along(job, v, start, 0, step);
}

INLINE chunk_index chunk_of(const norm_job *job, variant v, row_fragment fragment, int i) {
    chunk_index s = chunk_in_row(job, v, fragment.row, fragment.first_step + i * fragment.stride);
    if (v.form == ROWS_UNALIGNED) s.count = (int)job->length - (int)s.step * chunk_elements(v.type);
    if (v.vectorised || !fragment.spacing) return s;
    s.stride = 1;
    s.spacing = fragment.spacing;
    s.count = (int)(fragment.steps - s.step + fragment.spacing - 1) >> floor_log2(fragment.spacing);
    return s;
}

INLINE operand row_of(const norm_job *job, variant v, row_fragment fragment, const operand *o) {
    return from_origin(o, v, chunk_of(job, v, fragment, 0));
}

// Chunks that the thread lacks are zero.
INLINE void load_row(const norm_job *job, variant v, row_fragment fragment, const operand *o, raw_chunk *into) {
    const operand row = row_of(job, v, fragment, o);
    EACH_CHUNK (i) into[i] = load(&row, v, chunk_of(job, v, fragment, i), has_chunk(fragment, i));
}

// Prefetches a later row into the L2 cache, to keep memory busy while this thread group computes.
INLINE void prefetch_row(const norm_job *job, variant v, row_fragment fragment, int64_t row, const operand *o) {
    const uint32_t step = fragment.rank * PREFETCHED_CHUNKS;
    const GLOBAL char *address = o->data + row * o->line_pitch + (int64_t)step * CHUNK_BYTES;
    const bool dense = v.vectorised || o->element_pitch == size_of(v.type);
    if (dense && step < (uint32_t)job->split.steps && row < job->lines) prefetch_line(address);
}
