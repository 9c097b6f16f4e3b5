// Single-pass layer and RMS norm of dense rows that may start and end anywhere. Memory still moves in aligned chunks.
//
// The order of the sums goes by positions in the row, so for those a thread shifts two chunks into one. For y it reads
// the row again, from the L1 cache. Nothing is read past a tensor's end, but a row's first chunk may start with other
// bytes, which are dropped.
#pragma once

#include "cuda/aligned_body.cuh"

#include "gpu/kernels/norm/rows_forward.h"

// Only the last two steps are not inner ones, and they belong to different threads. They load the row's first chunks
// as well, since loads behind branches would wait for each other.
template <isobit_type type>
INLINE void load_unaligned_row(const norm_job *job, variant v, row_fragment fragment, const char *row, raw_chunk *x) {
    const uint32_t inner = inner_chunks(job, v, 0);
    const char *aligned = opaque_address((char *)row - misalignment(row));
    raw_chunk around[ROW_CHUNKS][2];
    uint32_t outer = UINT32_MAX;
    EACH_CHUNK (i) {
        const uint32_t step = chunk_of(job, v, fragment, i).step;
        EACH_FROM (half, 0, 2)
            around[i][half] = load_vector(aligned + (step < inner ? step : 0) * CHUNK_BYTES + half * CHUNK_BYTES);
        if (step - inner < 2) outer = step;
    }
    const int count = outer == UINT32_MAX ? 0 : (int)job->length - outer * chunk_elements(type);
    const raw_chunk last =
        load_strided((char *)row + outer * CHUNK_BYTES, size_of(type), min(count, chunk_elements(type)), type);
    with_constant_shift<type>(misalignment(row), [&](auto bytes) {
        EACH_CHUNK (i) x[i] = shifted(around[i], bytes.value);
    });
    EACH_CHUNK (i) {
        const uint32_t step = chunk_of(job, v, fragment, i).step;
        if (step >= inner) x[i] = step == outer ? last : raw_chunk{};
    }
}

// Rows that are eight apart are misaligned alike, so thread groups that share a warp take such rows.
INLINE int64_t row_of_group(const thread_group *t) {
    static_assert(UNALIGNED_ROWS_AT_ONCE == 8 * 8, "this transposes such a square");
    const uint32_t within = t->number & (UNALIGNED_ROWS_AT_ONCE - 1);
    return t->threads >= WARP ? t->number : t->number - within + within % 8 * 8 + within / 8;
}

template <isobit_type type>
INLINE void forward_unaligned_rows(const on_chip_job *on_chip, thread_group *t, sum_pair *tiles) {
    const variant v = {type, true, false, false, ISOBIT_IDENTITY, ROWS_UNALIGNED};
    const norm_job *job = &on_chip->norm;
    t->number = row_of_group(t);
    const row_fragment fragment = leaves_of_row(job, v, t);
    const char *row = job->x.data + min(fragment.row, job->lines - 1) * job->x.line_pitch;
    if (fragment.row < on_chip->ahead) prefetch_row(job, v, fragment, fragment.row, &job->x);
    await_earlier_work();

    raw_chunk x[ROW_CHUNKS];
    prefetch_row(job, v, fragment, fragment.row + on_chip->ahead, &job->x);
    load_unaligned_row<type>(job, v, fragment, row, x);
    const statistics found = measure_row(job, v, t, fragment, x, tiles);
    if (!fragment.steps) return;
    if (fragment.rank == 0) save_statistics(job, fragment.row, found);
    write_unaligned_row<type>(job, on_chip->narrow_parameters, t, row, found);
}
