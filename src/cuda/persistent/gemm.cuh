// A warp's part of a time step's GEMM on tensor cores. It takes the N tiles one by one.
#pragma once

#include "cuda/persistent/exchange.cuh"
#include "cuda/persistent/weights.cuh"
#include "cuda/persistent/work_items.cuh"

template <class F> struct gemm_state {
    // Global memory has a long latency. So a grid loads one window while it multiplies the previous one, if it has the
    // registers.
    static constexpr bool ahead = F::mmas_read_ring && F::sums > 1;
    static constexpr int chains = F::sums > 1 ? F::sums : 2; // Independent accumulators, to overlap MMAs.
    const char *n_tile, *next_n_tile;                        // The lane's operands.
    bool last;
    operand_window<F> asked;
    float sums[chains][4];
};

// Lanes that have no sequence repeat the last one.
template <class F>
INLINE const char *operands_of(const persistent_job *job, const block_state *own, const char *rows, int first,
                               int running) {
    const int sequence = min(first + (int)(own->thread % WARP / FRAGMENT_CHUNKS), running - 1);
    return rows + (F::quantises ? sequence * job->config.quantised_pitch : row_offset<F>(job, sequence));
}

template <class F> INLINE operand_window<F> take_operands(gemm_state<F> *m, int first, int k_blocks) {
    const int window_bytes = along_row<F>(REGISTER_K_BLOCKS * F::fragments * FRAGMENT_BYTES), left = k_blocks - first;
    const char *at = m->n_tile + first / REGISTER_K_BLOCKS * window_bytes;
    if (!m->ahead) receive(at, left, &m->asked);
    while (has_blanks(&m->asked)) receive(at, left, &m->asked);
    const operand_window<F> x = m->asked;
    const bool within = left > REGISTER_K_BLOCKS;
    if (m->ahead && (within || !m->last))
        receive(within ? at + window_bytes : m->next_n_tile, within ? left - REGISTER_K_BLOCKS : k_blocks, &m->asked);
    return x;
}

// `weights_of` gives a K block's weights, by its index in the window.
template <class F, class Weights>
INLINE void window_gemm(gemm_state<F> *m, int first, int k_blocks, Weights weights_of) {
    const operand_window<F> x = take_operands(m, first, k_blocks);
    EACH_FROM (place, 0, REGISTER_K_BLOCKS) {
        if (place && first + place >= k_blocks) return;
        const auto weights = weights_of(place);
        EACH_FROM (index, 0, k_block_weights<F>::mmas) {
            const int half = index / F::sums;
            const uint32_t *words = x.of[place][half / 2].word + half % 2 * 2;
            mma(F::type, m->sums[index % m->chains], weights[index], words[0], words[1]);
        }
    }
}

typedef struct spare_k_block {
    const raw_chunk *first;
    __device__ raw_chunk operator[](int index) const { return first[index * WARP]; }
} spare_k_block;

template <class F>
INLINE void n_tile_gemm(const persistent_job *job, const block_state *own, gemm_state<F> *m, const warp_weights<F> *s) {
    const int k_blocks = job->config.k_blocks;
    memset(m->sums, 0, sizeof m->sums);
    window_gemm(m, 0, k_blocks, [&](int place) { return s->in_registers[place].of; });
    NO_UNROLL
    for (int first = REGISTER_K_BLOCKS; first < k_blocks; first += REGISTER_K_BLOCKS)
        window_gemm(m, first, k_blocks,
                    [&](int place) { return spare_k_block{spare_weights<F>(job, own, first + place)}; });
}

// A lane has the sums of two sequences, of which `sequences` are running.
template <class F> INLINE void store_sums(const persistent_job *job, const gemm_state<F> *m, char *to, int sequences) {
    EACH_FROM (column, 0, 2) {
        part_sums<F> total = {};
        EACH_FROM (chain, 0, m->chains)
            EACH_OF_TWO (i) {
                float *sum = &total.of[chain % F::sums].of[i], part = m->sums[chain][column + 2 * i];
                *sum = chain < F::sums ? part : add_sums<F>(*sum, part);
            }
        if (column < sequences) *(part_sums<F> *)(to + column * job->config.sequence_sums_pitch) = total;
    }
}

template <class F>
INLINE void block_gemm(const persistent_job *job, const block_state *own, const warp_weights<F> *s, const char *rows,
                       time_step now) {
    const int running = now.running;
    if (!s->k_blocks) return;
    gemm_state<F> m = {operands_of<F>(job, own, rows += along_row<F>(s->first_byte), 0, running)};
    if (m.ahead) receive(m.n_tile, job->config.k_blocks, &m.asked);
    char *sums = own->shared + s->sums;
    NO_UNROLL
    for (int first = 0;; first += N_TILE) {
        m.last = first + N_TILE >= running;
        m.next_n_tile = operands_of<F>(job, own, rows, first + N_TILE, running);
        n_tile_gemm(job, own, &m, s);
        store_sums(job, &m, sums, running - first - own->thread % FRAGMENT_CHUNKS * 2);
        if (m.last) return;
        m.n_tile = m.next_n_tile;
        sums += N_TILE * (job->config.sequence_sums_pitch + SUMS_SHIFT / 2);
    }
}
