// Single-pass layer and RMS norm of dense rows that may start and end anywhere. Memory still moves in aligned chunks.
//
// The order of the sums goes by positions in the row, so for those a thread shifts two chunks into one. For y it takes
// the chunks as they lie, from the L1 cache, and shifts the weights instead. A row's ends go an element at a time, so
// nothing is read past a tensor's end.
#pragma once

#include "gpu/kernels/norm/rows_forward.h"

// The two aligned chunks that hold the 16 bytes at some address.
typedef struct chunk_pair {
    raw_chunk of[2];
} chunk_pair;

INLINE uint32_t misalignment(const char *at) { return (uint32_t)(uintptr_t)at % CHUNK_BYTES; }

INLINE chunk_pair load_around(const char *at) {
    at -= misalignment(at);
    return chunk_pair{{load_vector(at), load_vector(at + CHUNK_BYTES)}};
}

INLINE raw_chunk shifted(chunk_pair pair, uint32_t bytes, isobit_type type) {
    uint32_t words[8];
    EACH_FROM (i, 0, 8) words[i] = pair.of[i / 4].word[i % 4];
    EACH_FROM (i, 0, 6) words[i] = bytes & 8 ? words[i + 2] : words[i];
    EACH_FROM (i, 0, 5) words[i] = bytes & 4 ? words[i + 1] : words[i];
    raw_chunk raw;
    EACH_FROM (i, 0, 4)
        raw.word[i] = type == ISOBIT_F32 ? words[i] : __funnelshift_r(words[i], words[i + 1], bytes * 8);
    return raw;
}

// How many chunks from a position on are followed by another whole one, as load_around needs.
INLINE uint32_t inner_chunks(const norm_job *job, variant v, uint32_t position) {
    return ((uint32_t)job->length - position) / chunk_elements(v.type) - 1;
}

// Only the last two steps are not inner ones, and they belong to different threads.
INLINE void load_unaligned_row(const norm_job *job, variant v, row_fragment fragment, const char *row, raw_chunk *x) {
    const uint32_t inner = min(inner_chunks(job, v, 0), fragment.steps);
    const int elements = chunk_elements(v.type);
    chunk_pair pairs[ROW_CHUNKS] = {};
    int outer = 0, count = 0;
    EACH_CHUNK (i) {
        const chunk_index s = chunk_of(job, v, fragment, i);
        if (s.step < inner)
            pairs[i] = load_around(row + fragment.first_step * CHUNK_BYTES + i * fragment.stride * CHUNK_BYTES);
        if (s.step >= inner && has_chunk(fragment, i)) outer = s.step, count = min(s.count, elements);
    }
    const raw_chunk last = load_strided((char *)row + outer * CHUNK_BYTES, size_of(v.type), count, v.type);
    EACH_CHUNK (i)
        x[i] =
            count && chunk_of(job, v, fragment, i).step == outer ? last : shifted(pairs[i], misalignment(row), v.type);
}

INLINE chunk unaligned_parameters(const table *t, variant v, uint32_t position, float if_absent) {
    if (!t->data) return splat(if_absent);
    const auto load_from = [t](uint32_t first, isobit_type type) {
        const char *at = t->data + first * size_of(type);
        return unpack(type, shifted(load_around(at), misalignment(at), type));
    };
    if (v.type == ISOBIT_F32 || t->type != ISOBIT_F32) return load_from(position, v.type);
    chunk all = load_from(position, ISOBIT_F32);
    const chunk rest = load_from(position + QUAD, ISOBIT_F32);
    EACH_FROM (e, 0, QUAD) all.value[QUAD + e] = rest.value[e];
    return all;
}

// x and y are misaligned alike.
INLINE void write_unaligned_row(const norm_job *job, variant v, const thread_group *t, row_fragment fragment,
                                const char *x, statistics found) {
    const uint32_t size = size_of(v.type), elements = chunk_elements(v.type), threads = t->blocks * t->threads;
    const uint32_t head = -misalignment(x) % CHUNK_BYTES / size, inner = inner_chunks(job, v, head);
    char *y = job->result.data + fragment.row * job->result.line_pitch;
    raw_chunk body[ROW_CHUNKS];
    EACH_CHUNK (i) body[i] = load_vector(x + head * size + min(fragment.rank + i * threads, inner) * CHUNK_BYTES);
    EACH_CHUNK (i) {
        if (fragment.rank + i * threads >= inner) break;
        const uint32_t position = head + (fragment.rank + i * threads) * elements;
        store_vector(
            y + position * size,
            pack(v.type, linear_part(v, body[i], found, unaligned_parameters(&job->weight, v, position, NEUTRAL_WEIGHT),
                                     unaligned_parameters(&job->bias, v, position, NEUTRAL_BIAS))));
    }
    NO_UNROLL
    for (uint32_t end = threads - 1 - fragment.rank; end < (uint32_t)job->length - inner * elements; end += threads) {
        const uint32_t position = end < head ? end : end + inner * elements;
        const raw_chunk one = {{load_bits(x + position * size, size)}};
        const chunk z = linear_part(v, one, found, splat(parameter(&job->weight, position, NEUTRAL_WEIGHT)),
                                    splat(parameter(&job->bias, position, NEUTRAL_BIAS)));
        store_element(y + position * size, v.type, z.value[0]);
    }
}

INLINE void forward_unaligned_rows(const on_chip_job *on_chip, variant v, thread_group *t, sum_pair *tiles) {
    const norm_job *job = &on_chip->norm;
    const row_fragment fragment = leaves_of_row(job, v, t);
    const char *row = job->x.data + fragment.row * job->x.line_pitch;
    if (fragment.row < on_chip->ahead) prefetch_row(job, v, fragment, fragment.row, &job->x);
    await_earlier_work();

    raw_chunk x[ROW_CHUNKS];
    load_unaligned_row(job, v, fragment, row, x);
    prefetch_row(job, v, fragment, fragment.row + on_chip->ahead, &job->x);
    const statistics found = measure_row(job, v, t, fragment, x, tiles);
    if (!fragment.steps) return;
    if (fragment.rank == 0) save_statistics(job, fragment.row, found);
    write_unaligned_row(job, v, t, fragment, row, found);
}
