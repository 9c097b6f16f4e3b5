// Single-pass layer and RMS norm of dense rows that may start and end anywhere. Memory still moves in aligned chunks.
//
// The order of the sums goes by positions in the row, so for those a thread shifts two chunks into one. For y it takes
// the chunks as they lie, from the L1 cache, and shifts the weights instead. A row's ends go an element at a time, so
// nothing is read past a tensor's end. Its first chunk may start with other bytes, which are dropped.
#pragma once

#include "cuda/instructions.cuh"

#include "gpu/kernels/norm/rows_forward.h"

#include <type_traits>

// Calls `visit` with `bytes` as a constant. A shift by whole words then costs no instruction.
template <isobit_type type, int candidate = 0, class Visit>
INLINE void with_constant_shift(uint32_t bytes, Visit visit) {
    constexpr int next = candidate + (type == ISOBIT_F32 ? 4 : 2);
    if constexpr (next < CHUNK_BYTES)
        if (bytes >= next) return with_constant_shift<type, next>(bytes, visit);
    visit(std::integral_constant<int, candidate>());
}

// The chunk that starts so many bytes into the first of two.
INLINE raw_chunk shifted(const raw_chunk *two, int bytes) {
    raw_chunk raw;
    EACH_FROM (i, 0, 4) {
        const int word = bytes / 4 + i;
        raw.word[i] =
            __funnelshift_r(two[word / 4].word[word % 4], two[(word + 1) / 4].word[(word + 1) % 4], bytes % 4 * 8);
    }
    return raw;
}

// How many chunks from a position on are followed by another whole one.
INLINE uint32_t inner_chunks(const norm_job *job, variant v, uint32_t position) {
    return ((uint32_t)job->length - position) / chunk_elements(v.type) - 1;
}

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

// A row of x or y, as aligned chunks between a head and a tail. The two are misaligned alike.
typedef struct aligned_body {
    const char *x;
    char *y;
    uint32_t head, chunks;
} aligned_body;

// The aligned chunks around the parameters of one chunk of x, of which f32 fills two in a 16-bit norm.
template <isobit_type type, int filled> struct parameter_chunks {
    raw_chunk of[filled + 1];

    __device__ parameter_chunks(float if_absent) {
        EACH_FROM (i, 0, filled + 1) of[i] = pack(type, splat(if_absent));
    }

    __device__ void load(const table *t, uint32_t offset) {
        const char *at = opaque_address(t->data + offset);
        EACH_FROM (i, 0, filled + 1)
            if (t->data) of[i] = load_vector(at + i * CHUNK_BYTES);
    }

    __device__ chunk values(int shift) const {
        chunk all = unpack(type, shifted(of, shift));
        EACH_FROM (e, 0, filled > 1 ? QUAD : 0)
            all.value[QUAD + e] = unpack(type, shifted(of + filled - 1, shift)).value[e];
        return all;
    }
};

template <isobit_type parameter_type, int filled>
INLINE void write_body(const norm_job *job, variant v, aligned_body body, uint32_t rank, uint32_t threads,
                       statistics found) {
    const uint32_t head_bytes = body.head * size_of(parameter_type);
    parameter_chunks<parameter_type, filled> weight(NEUTRAL_WEIGHT), bias(NEUTRAL_BIAS);
    with_constant_shift<parameter_type>(head_bytes % CHUNK_BYTES, [&](auto shift) {
        NO_UNROLL
        for (uint32_t step = rank; step < body.chunks; step += threads) {
            const uint32_t offset = body.head * size_of(v.type) + step * CHUNK_BYTES;
            const raw_chunk x = load_vector(body.x + offset);
            weight.load(&job->weight, head_bytes - shift.value + step * filled * CHUNK_BYTES);
            bias.load(&job->bias, head_bytes - shift.value + step * filled * CHUNK_BYTES);
            store_vector(body.y + offset,
                         pack(v.type, linear_part(v, x, found, weight.values(shift.value), bias.values(shift.value))));
        }
    });
}

// The last threads take these, as they have the least of the body.
INLINE void write_ends(const norm_job *job, variant v, isobit_type parameter_type, aligned_body body, uint32_t rank,
                       uint32_t threads, statistics found) {
    const uint32_t size = size_of(v.type), between = body.chunks * chunk_elements(v.type);
    const auto load = [=](const table *t, uint32_t position, float if_absent) {
        const char *at = opaque_address(t->data + position * size_of(parameter_type));
        uint32_t bits = narrow(parameter_type, if_absent);
        if (t->data) bits = load_bits(at, size_of(parameter_type));
        return splat(widen(parameter_type, bits));
    };
    NO_UNROLL
    for (uint32_t end = threads - 1 - rank; end < (uint32_t)job->length - between; end += threads) {
        const uint32_t position = end < body.head ? end : end + between;
        const raw_chunk x = {{load_bits(body.x + position * size, size)}};
        const chunk y = linear_part(v, x, found, load(&job->weight, position, NEUTRAL_WEIGHT),
                                    load(&job->bias, position, NEUTRAL_BIAS));
        store_element(body.y + position * size, v.type, y.value[0]);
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

    const uint32_t head = -misalignment(row) % CHUNK_BYTES / size_of(type), threads = t->blocks * t->threads;
    const aligned_body body = {row, job->result.data + fragment.row * job->result.line_pitch, head,
                               inner_chunks(job, v, head)};
    if (type == ISOBIT_F32 || on_chip->narrow_parameters) {
        write_body<type, 1>(job, v, body, fragment.rank, threads, found);
        write_ends(job, v, type, body, fragment.rank, threads, found);
    } else {
        write_body<ISOBIT_F32, 2>(job, v, body, fragment.rank, threads, found);
        write_ends(job, v, ISOBIT_F32, body, fragment.rank, threads, found);
    }
}
