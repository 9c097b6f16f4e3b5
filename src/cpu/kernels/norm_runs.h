// Reading a row that is made of runs, as a channel of a channels-first batch norm is, one span at a time.
#pragma once

#include "cpu/kernels/norm_steps.h"

// How far a row that is made of runs has been read.
typedef struct run_cursor {
    int64_t run, offset;
} run_cursor;

// It may write up to a vector past the end.
static NOINLINE void gather_span(char *to, const char *row, const row_runs *runs, int which, run_cursor from,
                                 int64_t count, int64_t size) {
    const int64_t pitch = runs->pitch[which], length = runs->length * size;
    const char *run = row + from.run * pitch - runs->skipped * size;
    for (int64_t left = count * size, at = from.offset * size; left > 0; at = 0, run += pitch) {
        const int64_t end = imin(length, at + left);
        left -= end - at;
        for (; at + VEC_BYTES <= end; at += VEC_BYTES, to += VEC_BYTES) vec_store(to, vec_load(run + at));
        if (at < end) vec_store(to, vec_load_bytes(run + at, (int)(end - at)));
        to += end - at;
    }
}

// Makes `view` a tile whose rows are all this span. One that crosses the end of a run is copied together.
INLINE void point_at_span(norm_tile *view, const norm_tile *t, variant v, int64_t row, run_cursor *at, int64_t count,
                          matrix copies) {
    const int64_t size = size_of(v.type);
    const bool crosses = t->runs.length && at->offset + count > t->runs.length;
    UNROLL
    for (int which = NORM_X; which <= NORM_DY; which++) {
        const bool is_read = which == NORM_X || (v.step != REDUCE && (which == NORM_DY || has_extra(t, v, which)));
        if (!is_read) continue;
        if (crosses)
            gather_span(row_at(copies, which), row_at(t->operand[which], row), &t->runs, which, *at, count, size);
        const int64_t skip = at->run * t->runs.pitch[which] + (at->offset - t->runs.skipped) * size;
        view->operand[which] = (matrix){crosses ? row_at(copies, which) : row_at(t->operand[which], row) + skip, 0};
    }
    at->offset += count;
    if (!t->runs.length || at->offset < t->runs.length) return;
    const uint32_t passed = t->runs.length >= count ? 1 : (uint32_t)at->offset / (uint32_t)t->runs.length;
    *at = (run_cursor){at->run + passed, at->offset - passed * t->runs.length};
}
