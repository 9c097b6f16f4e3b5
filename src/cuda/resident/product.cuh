// A warp's part of a step's product. It takes the files one by one, and asks for operands a few bundles ahead.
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
    static constexpr int ahead = F::sums > 1 ? 4 : 2;
    static constexpr int chains = F::sums > 1 ? F::sums : 4; // Each product waits for the one before it in its chain.
    const char *file, *next_file;                            // The lane's operands. The last file has no next.
    bool last;
    bundle_operands<F> operands[ahead];
    float sums[chains][4];
};

// Lanes that have no sequence repeat the last one.
template <class F>
INLINE const char *operands_of(const resident_job *job, const seat *own, const char *rows, int first, int running) {
    return rows + min(first + (int)(own->thread % WARP / SLICE_CHUNKS), running - 1) * job->plan.inbox_pitch;
}

template <class F> INLINE const char *in_file(const char *file, int bundle) {
    return file + bundle * F::slices * SLICE_BYTES;
}

// `place` is a constant: the bundle's among those that are asked for ahead.
template <class F, class Weights>
INLINE void multiply_bundle(multiplier<F> *m, int bundles, int bundle, int place, Weights weights) {
    bundle_operands<F> *x = &m->operands[place];
    while (has_blanks(x, 1)) *x = receive<F>(in_file<F>(m->file, bundle));
    EACH_FROM (index, 0, bundle_weights<F>::products) {
        const int half = index / F::sums;
        const uint32_t *words = x->of[half / 2].word + half % 2 * 2;
        add_product<F>(m->sums[index % m->chains], weights(index), words[0], words[1]);
    }
    const bool within = bundle + m->ahead < bundles;
    if (!F::grid || within || !m->last)
        *x = receive<F>(within ? in_file<F>(m->file, bundle + m->ahead) : in_file<F>(m->next_file, place));
}

template <class F>
INLINE void multiply_file(const resident_job *job, const seat *own, multiplier<F> *m, const share<F> *s) {
    const int bundles = job->plan.bundles;
    memset(m->sums, 0, sizeof m->sums);
    EACH_FROM (bundle, 0, HELD_BUNDLES) {
        if (bundle && bundle >= bundles) return;
        multiply_bundle(m, bundles, bundle, bundle % m->ahead, [&](int index) { return s->held[bundle].of[index]; });
    }
    NO_UNROLL
    for (int first = HELD_BUNDLES; first < bundles; first += m->ahead)
        EACH_FROM (place, 0, m->ahead) {
            if (place && first + place >= bundles) return;
            const raw_chunk *spare = spare_weights<F>(job, own, first + place);
            multiply_bundle(m, bundles, first + place, place, [&](int index) { return spare[index * WARP]; });
        }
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
    multiplier<F> m = {operands_of<F>(job, own, rows += s->first_byte, 0, running)};
    do {
        EACH_FROM (place, 0, m.ahead)
            if (place == 0 || place < job->plan.bundles) m.operands[place] = receive<F>(in_file<F>(m.file, place));
    } while (has_blanks(m.operands, m.ahead));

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
