// Writes y for a layer or RMS norm's dense row that may start and end anywhere. The row's *body* goes in aligned
// chunks, with the weights shifted to match, and its head and tail go an element at a time. The tail includes the last
// whole chunk, whose shifted weights could reach past their end.
//
// There is no activation or addend. The weight and the bias are dense, aligned and of one type.
#pragma once

#include "cuda/instructions.cuh"
#include "cuda/thread_group.cuh"

#include "gpu/kernels/norm/arithmetic.h"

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
            store_vector(body.y + offset, pack(v.type, weighted(all_standardised(unpack(v.type, x), found),
                                                                weight.values(shift.value), bias.values(shift.value))));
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
        const chunk y =
            weighted(all_standardised(unpack(v.type, x), found), load(&job->weight, position, NEUTRAL_WEIGHT),
                     load(&job->bias, position, NEUTRAL_BIAS));
        store_element(body.y + position * size, v.type, y.value[0]);
    }
}

// x is the thread group's row, in any memory.
template <isobit_type type>
INLINE void write_unaligned_row(const norm_job *job, bool narrow_parameters, const thread_group *t, const char *x,
                                statistics found) {
    const variant v = {type, true};
    const uint32_t head = -misalignment(x) % CHUNK_BYTES / size_of(type);
    const uint32_t rank = t->block * t->threads + t->rank, threads = t->blocks * t->threads;
    const aligned_body body = {x, job->result.data + t->number * job->result.line_pitch, head,
                               inner_chunks(job, v, head)};
    if (type == ISOBIT_F32 || narrow_parameters) {
        write_body<type, 1>(job, v, body, rank, threads, found);
        write_ends(job, v, type, body, rank, threads, found);
    } else {
        write_body<ISOBIT_F32, 2>(job, v, body, rank, threads, found);
        write_ends(job, v, ISOBIT_F32, body, rank, threads, found);
    }
}
