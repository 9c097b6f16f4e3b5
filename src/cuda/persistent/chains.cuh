// A time step's GEMM in exact f32, with the weights in shared memory.
//
// A thread takes one gate of one pair of units, in a few sequences. In forward, each of its sums is one chain of fmas
// that goes on from the inputs' sum, as on a CPU. In backward, a gate is one part of K.
#pragma once

#include "cuda/persistent/exchange.cuh"
#include "cuda/persistent/work_items.cuh"

// Shared memory has a row of weights for each QUAD values of K. That has a chunk for the first unit of each chain's
// pair, and then one for each second unit.
template <class F> constexpr int pair_chains = F::sums *F::received;
template <class F> INLINE int chain_count(const persistent_config *config) {
    return pair_chains<F> << config->pair_bits;
}

template <class F> struct thread_chains {
    int chain, pair, gate;
    int first_sequence; // Its others follow, threads_down apart.
    unit_pair bias;     // What a chain starts from if it has no inputs' sum.
};

// The packed matrix is [inputs, outputs]. Backward takes part of a row, and forward part of a column.
template <class F>
INLINE raw_chunk load_four_weights(const persistent_job *job, const block_state *own, int unit, int gate, int k) {
    const int gate_width = F::backward ? job->sender_width : job->width;
    const char *weights = in_direction(&job->weights, own) + gate * gate_width * sizeof(float);
    if (unit >= job->width) return raw_chunk{};
    if (F::backward) return load_vector(weights + unit * job->weights.pitch + k * sizeof(float));
    return load_strided((char *)weights + k * job->weights.pitch + unit * sizeof(float), job->weights.pitch, QUAD,
                        ISOBIT_F32);
}

template <class F> INLINE void load_weights(const persistent_job *job, const block_state *own, thread_chains<F> *s) {
    const persistent_config *config = &job->config;
    const int chains = chain_count<F>(config), bits = config->pair_bits;
    UNROLL_BY_FOUR
    for (uint32_t i = own->thread; i < job->sender_width / QUAD * 2 * chains; i += THREADS) {
        const uint32_t unit = i & ((2 << bits) - 1), gate = (i >> (bits + 1)) % pair_chains<F>,
                       row = (i >> (bits + 1)) / pair_chains<F>;
        ((raw_chunk *)own->shared)[(2 * row + unit % 2) * chains + (gate << bits) + unit / 2] =
            load_four_weights<F>(job, own, own->first_unit + unit, gate, row * QUAD);
    }
    // Neighbouring lanes share either their weights or their operands, which halves the cost of loading them.
    const uint32_t twins = config->threads_down > 1, rest = own->thread >> twins;
    s->chain = rest % chains;
    s->pair = s->chain & ((1 << bits) - 1);
    s->gate = s->chain >> bits;
    s->first_sequence = (rest / chains << twins) + (own->thread & twins);
    if (s->first_sequence >= config->threads_down) s->first_sequence = INT32_MAX;
    s->bias = F::role == PROJECTION_ROLE ? unit_pair{}
                                         : pair_of(job, own, &job->bias, F::preacts - 1, own->first_unit + 2 * s->pair);
}

// What a thread multiplies in one turn of its loop. With fewer sequences it takes more of K, to hide the latency of
// the next turn's loads.
template <int count> struct chain_terms {
    static constexpr int rows = count == 1 ? 4 : count == 2 ? 2 : 1;
    raw_chunk weights[rows][2], operands[rows][count];

    __device__ void load(const raw_chunk *from, int chains, const raw_chunk *const *x, int row) {
        EACH_FROM (i, 0, rows) {
            EACH_OF_TWO (unit) weights[i][unit] = from[(2 * (row + i) + unit) * chains];
            EACH_FROM (sequence, 0, count) operands[i][sequence] = x[sequence][row + i];
        }
    }

    __device__ void add_to(unit_pair *sums) const {
        EACH_FROM (k, 0, rows * QUAD)
            EACH_FROM (sequence, 0, count)
                EACH_OF_TWO (unit)
                    sums[sequence].of[unit] =
                        vec_fma(as_vec(weights[k / QUAD][unit].word[k % QUAD]),
                                as_vec(operands[k / QUAD][sequence].word[k % QUAD]), sums[sequence].of[unit]);
    }
};

// Each turn loads the next one's terms, and the last turn its own again.
template <int count>
INLINE void extend_chains(const raw_chunk *weights, int chains, const raw_chunk *const *x, int rows, unit_pair *sums) {
    constexpr int turn = chain_terms<count>::rows;
    chain_terms<count> even, odd;
    even.load(weights, chains, x, 0);
    NO_UNROLL
    for (int row = 0;; row += 2 * turn) {
        odd.load(weights, chains, x, min(row + turn, rows - turn));
        even.add_to(sums);
        if (row + turn >= rows) return;
        even.load(weights, chains, x, min(row + 2 * turn, rows - turn));
        odd.add_to(sums);
        if (row + 2 * turn >= rows) return;
    }
}

// A thread's share of a window of a grid's operands. Each operand of each sequence is a row.
typedef struct window_share {
    raw_chunk of[WINDOW_CHUNKS / THREADS];
} window_share;

template <class Visit>
INLINE void each_in_window(const persistent_job *job, const block_state *own, int rows, int first, Visit visit) {
    const int bits = job->config.window_bits;
    EACH_FROM (i, 0, WINDOW_CHUNKS / THREADS) {
        const int index = own->thread + i * THREADS, row = index >> bits, column = index & ((1 << bits) - 1);
        if (row < rows && first + column < job->sender_width / QUAD) visit(i, row, column);
    }
}

INLINE void ask_for_window(const persistent_job *job, const block_state *own, const char *ring, int rows, int first,
                           window_share *w) {
    each_in_window(job, own, rows, first, [&](int i, int row, int column) {
        w->of[i] = load_relaxed_gpu(ring + (row * (job->sender_width / QUAD) + first + column) * CHUNK_BYTES);
    });
}

// The spare chunk puts neighbouring rows in different banks.
INLINE int window_pitch(const persistent_config *config) { return (1 << config->window_bits) + 1; }

// Waits for the window that was asked for, puts it in shared memory, and asks for the next.
INLINE void stage_window(const persistent_job *job, const block_state *own, const char *ring, int rows, int first,
                         window_share *w, raw_chunk *to) {
    for (;;) {
        bool blank = false;
        each_in_window(job, own, rows, first, [&](int i, int, int) { blank |= w->of[i].word[0] == SENTINEL; });
        if (!blank) break;
        ask_for_window(job, own, ring, rows, first, w);
    }
    each_in_window(job, own, rows, first,
                   [&](int i, int row, int column) { to[row * window_pitch(&job->config) + column] = w->of[i]; });
    ask_for_window(job, own, ring, rows, first + (1 << job->config.window_bits), w);
    block_barrier();
}

// A thread repeats the last running sequence in place of any that it lacks.
template <class F, int count>
INLINE void chain_gemm(const persistent_job *job, const block_state *own, const thread_chains<F> *s, const char *rows,
                       time_step now) {
    const persistent_config *config = &job->config;
    const int chains = chain_count<F>(config), all_rows = job->sender_width / QUAD,
              preact = s->gate + F::preacts - F::gates;
    const bool works = s->first_sequence < now.running;
    const int first_sequence = works ? s->first_sequence : 0;
    window_share asked = {};
    if (F::grid) ask_for_window(job, own, rows, now.running * F::received, 0, &asked);

    unit_pair sums[count];
    const raw_chunk *x[count];
    raw_chunk *windows = (raw_chunk *)(own->shared + config->receive_buffer);
    EACH_FROM (i, 0, count) {
        const int sequence = min(first_sequence + i * config->threads_down, now.running - 1),
                  operand = F::backward ? s->gate : 0;
        const work_item at = {.record = record_of<F>(job, own, (sequence << config->pair_bits) + s->pair)};
        sums[i] = F::backward ? unit_pair{} : preact < F::input_sums ? *staged<F>(at, now, preact) : s->bias;
        x[i] = F::grid ? windows + (sequence * F::received + operand) * window_pitch(config)
                       : (const raw_chunk *)(rows + sequence * config->receive_pitch) + operand * all_rows;
    }

    const raw_chunk *weights = (const raw_chunk *)own->shared + s->chain;
    if (!F::grid && works) extend_chains<count>(weights, chains, x, all_rows, sums);
    // Windows use two buffers alternately, so one barrier is enough for each.
    int other = config->sequences * F::received * window_pitch(config);
    for (int first = 0; F::grid && first < all_rows; first += 1 << config->window_bits, other = -other) {
        stage_window(job, own, rows, now.running * F::received, first, &asked, windows);
        if (works)
            extend_chains<count>(weights + 2 * first * chains, chains, x,
                                 min(all_rows - first, 1 << config->window_bits), sums);
        windows += other;
        EACH_FROM (i, 0, count) x[i] += other;
    }

    EACH_FROM (i, 0, count) {
        const int sequence = first_sequence + i * config->threads_down;
        if (works && sequence < now.running)
            ((unit_pair *)(own->shared + sums_offset(config, sequence, s->pair)))[s->gate] = sums[i];
    }
}

template <class F>
INLINE void block_gemm(const persistent_job *job, const block_state *own, const thread_chains<F> *s, const char *rows,
                       time_step now) {
    switch (job->config.thread_sequences) {
    case 1: return chain_gemm<F, 1>(job, own, s, rows, now);
    case 2: return chain_gemm<F, 2>(job, own, s, rows, now);
    case 4: return chain_gemm<F, 4>(job, own, s, rows, now);
    default: return chain_gemm<F, MOST_THREAD_SEQUENCES>(job, own, s, rows, now);
    }
}
