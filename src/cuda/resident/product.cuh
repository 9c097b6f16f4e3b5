// A warp's part of a step's product. It takes the files one by one.
#pragma once

#include "cuda/resident/exchange.cuh"
#include "cuda/resident/weights.cuh"

template <class F> INLINE void add_product(float sums[4], raw_chunk weights, uint32_t first, uint32_t second) {
    if (F::rounded) return tensor_product(F::type, sums, weights, first, second);
    const uint32_t high[2] = {round_to_tf32(first), round_to_tf32(second)};
    raw_chunk low;
    EACH_FROM (word, 0, 4) low.word[word] = beyond_tf32(weights.word[word]);
    tensor_product(F::type, sums, weights, as_bits(as_vec(first) - as_vec(high[0])),
                   as_bits(as_vec(second) - as_vec(high[1])));
    tensor_product(F::type, sums, low, high[0], high[1]);
    tensor_product(F::type, sums, weights, high[0], high[1]);
}

template <class F> struct multiplier {
    // Global memory is far. So a grid asks for one pass while it multiplies the last, if it has the registers.
    static constexpr bool ahead = F::grid && F::sums > 1;
    static constexpr int chains = F::sums > 1 ? F::sums : 2; // Each product waits for the one before it in its chain.
    const char *file, *next_file;                            // The lane's operands.
    bool last;
    pass_operands<F> asked;
    float sums[chains][4];
};

// Lanes that have no sequence repeat the last one.
template <class F>
INLINE const char *operands_of(const resident_job *job, const seat *own, const char *rows, int first, int running) {
    return rows + row_offset<F>(job, min(first + (int)(own->thread % WARP / SLICE_CHUNKS), running - 1));
}

template <class F> INLINE pass_operands<F> take_operands(multiplier<F> *m, int first, int bundles) {
    const int pass_bytes = along_row<F>(HELD_BUNDLES * F::slices * SLICE_BYTES), left = bundles - first;
    const char *at = m->file + first / HELD_BUNDLES * pass_bytes;
    if (!m->ahead) receive(at, left, &m->asked);
    while (has_blanks(&m->asked)) receive(at, left, &m->asked);
    const pass_operands<F> x = m->asked;
    const bool within = left > HELD_BUNDLES;
    if (m->ahead && (within || !m->last))
        receive(within ? at + pass_bytes : m->next_file, within ? left - HELD_BUNDLES : bundles, &m->asked);
    return x;
}

// `weights_of` gives a bundle's weights, by its place in the pass.
template <class F, class Weights>
INLINE void multiply_pass(multiplier<F> *m, int first, int bundles, Weights weights_of) {
    const pass_operands<F> x = take_operands(m, first, bundles);
    EACH_FROM (place, 0, HELD_BUNDLES) {
        if (place && first + place >= bundles) return;
        const auto weights = weights_of(place);
        EACH_FROM (index, 0, bundle_weights<F>::products) {
            const int half = index / F::sums;
            const uint32_t *words = x.of[place][half / 2].word + half % 2 * 2;
            add_product<F>(m->sums[index % m->chains], weights[index], words[0], words[1]);
        }
    }
}

typedef struct spare_bundle {
    const raw_chunk *first;
    __device__ raw_chunk operator[](int index) const { return first[index * WARP]; }
} spare_bundle;

template <class F>
INLINE void multiply_file(const resident_job *job, const seat *own, multiplier<F> *m, const share<F> *s) {
    const int bundles = job->plan.bundles;
    memset(m->sums, 0, sizeof m->sums);
    multiply_pass(m, 0, bundles, [&](int place) { return s->held[place].of; });
    NO_UNROLL
    for (int first = HELD_BUNDLES; first < bundles; first += HELD_BUNDLES)
        multiply_pass(m, first, bundles,
                      [&](int place) { return spare_bundle{spare_weights<F>(job, own, first + place)}; });
}

// A lane has the sums of two sequences, of which `sequences` are running.
template <class F> INLINE void store_sums(const resident_job *job, const multiplier<F> *m, char *to, int sequences) {
    EACH_FROM (column, 0, 2) {
        part_sums<F> total = {};
        EACH_FROM (chain, 0, m->chains) EACH_OF_TWO(i) {
                float *sum = &total.of[chain % F::sums].of[i];
                *sum = chain < F::sums ? m->sums[chain][column + 2 * i] : *sum + m->sums[chain][column + 2 * i];
            }
        if (column < sequences) *(part_sums<F> *)(to + column * job->plan.sequence_sums_pitch) = total;
    }
}

template <class F>
INLINE void multiply_share(const resident_job *job, const seat *own, const share<F> *s, const char *rows, int running) {
    if (!s->bundles) return;
    multiplier<F> m = {operands_of<F>(job, own, rows += along_row<F>(s->first_byte), 0, running)};
    if (m.ahead) receive(m.file, job->plan.bundles, &m.asked);
    char *sums = own->shared + s->sums;
    NO_UNROLL
    for (int first = 0;; first += FILE_SEQUENCES) {
        m.last = first + FILE_SEQUENCES >= running;
        m.next_file = operands_of<F>(job, own, rows, first + FILE_SEQUENCES, running);
        multiply_file(job, own, &m, s);
        store_sums(job, &m, sums, running - first - own->thread % SLICE_CHUNKS * 2);
        if (m.last) return;
        m.file = m.next_file;
        sums += FILE_SEQUENCES * (job->plan.sequence_sums_pitch + SUMS_SHIFT / 2);
    }
}
