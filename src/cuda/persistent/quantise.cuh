// In int8, each block quantises the rows of operands that it receives, just as a CPU does.
#pragma once

#include "cuda/persistent/exchange.cuh"

INLINE row_scale *row_scales_of(const persistent_job *job, const block_state *own) {
    return (row_scale *)(own->shared + job->config.row_scales);
}

// A thread holds `count` chunks of a row. It repeats the last row, or the row's last chunk, in place of any that it
// lacks. Successive turns use the two halves of `of_warps` alternately.
template <class F, int count>
INLINE void quantise_received(const persistent_job *job, const block_state *own, const char *rows, int running) {
    const persistent_config *config = &job->config;
    const int bits = config->row_thread_bits, rank = own->thread & ((1 << bits) - 1), chunks = job->sender_width / QUAD;
    const uint32_t first_of_warp = (own->thread / WARP * WARP) >> bits;
    uint32_t *of_warps = (uint32_t *)(row_scales_of(job, own) + config->sequences);
    NO_UNROLL
    for (int first = 0, half = 0; first < running; first += THREADS >> bits, half ^= PERSISTENT_WARPS) {
        if (1 << bits <= WARP && first + first_of_warp >= running) return;
        const int sequence = first + (own->thread >> bits);
        const char *row = rows + min(sequence, running - 1) * config->receive_pitch;
        raw_chunk x[count];
        for (bool blank = true; blank;) {
            EACH_FROM (i, 0, count)
                x[i] = load_operands<F::grid>(row + min(rank + (i << bits), chunks - 1) * CHUNK_BYTES);
            blank = false;
            EACH_FROM (i, 0, count) blank |= F::grid && x[i].word[0] == SENTINEL;
        }
        uint32_t largest = 0;
        EACH_FROM (i, 0, count)
            EACH_OF_FOUR (e) largest = larger_bits(largest, x[i].word[e] & 0x7FFFFFFF);
        largest = largest_in_row(largest, own->thread, 1 << bits, of_warps + half);
        const row_scale scale = scale_of_row(ISOBIT_I8, job->quantiser, &largest, 1);
        if (sequence >= running) continue;
        if (rank == 0) row_scales_of(job, own)[sequence] = scale;
        uint32_t *to = (uint32_t *)(own->shared + config->quantised + sequence * config->quantised_pitch) + rank;
        EACH_FROM (i, 0, count)
            if (rank + (i << bits) < chunks) to[i << bits] = quantise_four(x[i].word, scale);
    }
}

// Returns the rows of integers, which are in shared memory.
template <class F>
INLINE const char *quantise_operands(const persistent_job *job, const block_state *own, const char *rows, int running) {
    switch (job->config.row_chunks) {
    case 1: quantise_received<F, 1>(job, own, rows, running); break;
    case 2: quantise_received<F, 2>(job, own, rows, running); break;
    case 4: quantise_received<F, 4>(job, own, rows, running); break;
    default: quantise_received<F, QUANTISED_CHUNKS>(job, own, rows, running);
    }
    block_barrier();
    return own->shared + job->config.quantised;
}
