// In int8, each block quantises the rows of operands that it receives, just as a CPU does.
#pragma once

#include "cuda/persistent/exchange.cuh"

INLINE row_scale *row_scales_of(const persistent_job *job, const block_state *own) {
    return (row_scale *)(own->shared + job->config.row_scales);
}

// A thread's part of one row. Its chunks are `threads` apart.
typedef struct row_part {
    int threads, chunks;
    raw_chunk of[QUANTISED_CHUNKS];
} row_part;

#define EACH_PART_CHUNK(i, part)       \
    EACH_FROM (i, 0, QUANTISED_CHUNKS) \
        if (i < (part)->chunks)

template <class F> INLINE void receive_part(const char *at, row_part *part) {
    for (bool blank = true; blank;) {
        EACH_PART_CHUNK (i, part) part->of[i] = load_operands<F::grid>(at + i * part->threads * CHUNK_BYTES);
        blank = false;
        EACH_PART_CHUNK (i, part) blank |= F::grid && part->of[i].word[0] == SENTINEL;
    }
}

// The bits of the row's largest magnitude. Successive turns use the two halves of `of_warps` alternately.
INLINE uint32_t largest_in_row(const block_state *own, const row_part *part, uint32_t *of_warps) {
    uint32_t largest = 0;
    EACH_PART_CHUNK (i, part)
        EACH_OF_FOUR (e) largest = larger_bits(largest, part->of[i].word[e] & 0x7FFFFFFF);
    for (int distance = part->threads < WARP ? part->threads / 2 : 0; distance; distance /= 2)
        largest = larger_bits(largest, __shfl_xor_sync(~0U, largest, distance));
    if (part->threads < WARP) return largest;
    largest = __reduce_max_sync(~0U, largest);
    if (part->threads == WARP) return largest;
    const uint32_t warp = own->thread / WARP;
    if (own->thread % WARP == 0) of_warps[warp] = largest;
    block_barrier();
    return __reduce_max_sync(~0U, of_warps[warp ^ (own->thread & (part->threads / WARP - 1))]);
}

// Returns the rows of integers, which are in shared memory.
template <class F>
INLINE const char *quantise_operands(const persistent_job *job, const block_state *own, const char *rows, int running) {
    const persistent_config *config = &job->config;
    const int bits = config->row_thread_bits, rank = own->thread & ((1 << bits) - 1);
    const int chunks = (job->sender_width / QUAD - rank + (1 << bits) - 1) >> bits;
    uint32_t *of_warps = (uint32_t *)(row_scales_of(job, own) + config->sequences);
    NO_UNROLL
    for (int first = 0, half = 0; first < running; first += THREADS >> bits, half ^= PERSISTENT_WARPS) {
        const int sequence = first + (own->thread >> bits);
        row_part part;
        part.threads = 1 << bits, part.chunks = sequence < running ? chunks : 0;
        receive_part<F>(rows + sequence * config->receive_pitch + rank * CHUNK_BYTES, &part);
        const uint32_t largest = largest_in_row(own, &part, of_warps + half);
        const row_scale scale = scale_of_row(ISOBIT_I8, job->quantiser, &largest, 1);
        if (rank == 0 && part.chunks) row_scales_of(job, own)[sequence] = scale;
        uint32_t *to = (uint32_t *)(own->shared + config->quantised + sequence * config->quantised_pitch) + rank;
        EACH_PART_CHUNK (i, &part) to[i << bits] = quantise_four(part.of[i].word, scale);
    }
    block_barrier();
    return own->shared + config->quantised;
}
