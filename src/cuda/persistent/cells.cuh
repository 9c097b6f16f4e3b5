// The cells of a block's units. Each sends its operands as soon as it has them, and only then writes to global memory.
#pragma once

#include "cuda/persistent/exchange.cuh"
#include "cuda/persistent/quantise.cuh"
#include "cuda/persistent/work_items.cuh"

#include "formulas/cell.h"

template <class F> INLINE bool has_wide_outputs(const persistent_job *job) {
    return F::size == 4 || job->output_type == ISOBIT_F32;
}

// The pairs of two neighbouring threads make one chunk, so each thread fetches alternate planes for them both.
template <int planes> INLINE void fetch_planes(unit_pair *to, char *from, int64_t pitch, int odd) {
    from = opaque_address(from + (odd ? pitch - sizeof(unit_pair) : 0));
    EACH_FROM (turn, 0, (planes + 1) / 2) {
        if (2 * turn + 1 < planes || !odd) cp_async<CHUNK_BYTES>(to - odd + (2 * turn + odd) * THREADS, from);
        from = opaque_address(from + 2 * pitch);
    }
}

// Each thread fetches for its mirror image in the block. With few work items, that gives the fetching to idle warps.
template <class F>
INLINE void fetch_inputs(const persistent_job *job, const block_state *own, const thread_state *thread, time_step now) {
    const uint32_t mirrored = own->thread ^ (THREADS - max((int)WARP, 1 << job->config.pair_bits));
    each_work_item<F>(job, own, thread, mirrored, now.running, [&](work_item at) {
        if (!at.real) return;
        if (!F::backward)
            return fetch_planes<F::input_sums>(staged<F>(at, now, 0), preacts_at(job, thread, at, now), job->width * 4,
                                               own->thread % 2);
        const int64_t pitch = job->tape_plane_pitch;
        if (F::taped_planes)
            fetch_planes<1 + F::taped_planes>(staged<F>(at, now, 0),
                                              tape_at(job, thread, at, now) + (F::last_state - F::first_state) * pitch,
                                              pitch, own->thread % 2);
        if (thread->unit >= job->output_columns) return;
        unit_pair *dy = staged<F>(at, now, 1 + F::preacts);
        has_wide_outputs<F>(job) ? cp_async<8>(dy, output_at(job, thread, at, now))
                                 : cp_async<4>(dy, output_at(job, thread, at, now));
    });
}

template <class F>
INLINE const part_sums<F> *sums_of(const persistent_job *job, const block_state *own, const thread_state *thread,
                                   work_item at) {
    return (const part_sums<F> *)(own->shared + thread->sums + at.sequence * job->config.sequence_sums_pitch +
                                  (uint32_t)at.sequence / 2 * SUMS_SHIFT);
}

// `totals` gain the sums of every part of K.
template <class F>
INLINE void add_parts(const persistent_job *job, const block_state *own, const thread_state *thread, work_item at,
                      unit_pair *totals) {
    const part_sums<F> *parts = sums_of<F>(job, own, thread, at);
    EACH_FROM (part, 0, F::tensor_cores ? PERSISTENT_WARPS : F::received) {
        const part_sums<F> sums = parts[part];
        EACH_FROM (sum, 0, F::sums)
            EACH_OF_TWO (i) totals[sum].of[i] = add_sums<F>(totals[sum].of[i], sums.of[sum].of[i]);
        if (F::tensor_cores && (part & (part + 1)) == 0 && part + 1 == job->config.parts)
            break; // There are 1, 2, 4 or 8.
    }
}

// Only an RNN's cell is cheap enough to choose its activation at run time.
template <class F> INLINE cell_rules rules_of(const persistent_job *job, const block_state *own) {
    const cell_rules *given = &job->rules[own->direction];
    cell_rules rules = F::cell == ISOBIT_RNN && !given->usual ? *given : usual_rules();
    if (!F::options) return rules;
    rules.clip = given->clip, rules.cell_clip = given->cell_clip;
    rules.clips = true; // An infinite limit changes nothing.
    rules.peepholes = given->peepholes;
    return rules;
}

template <class F>
INLINE void load_peepholes(const persistent_job *job, const block_state *own, const thread_state *thread,
                           unit_pair *to) {
    EACH_FROM (which, 0, F::peepholes)
        if (job->rules[0].peepholes) to[which] = pair_of(job, own, &job->peepholes, which, thread->unit);
}

typedef struct ALIGNED(CHUNK_BYTES) scale_pair {
    column_scale of[2];
} scale_pair;

// What a forward pass keeps in registers for a thread's pair of units.
template <class F> struct pair_parameters {
    unit_pair bias[F::preacts], peepholes[PEEPHOLES];
    scale_pair scales[F::gates]; // These two are for int8.
    unit_pair balance;
};

template <class F>
INLINE pair_parameters<F> load_parameters(const persistent_job *job, const block_state *own,
                                          const thread_state *thread) {
    pair_parameters<F> p = {};
    load_peepholes<F>(job, own, thread, p.peepholes);
    EACH_FROM (preact, 0, F::preacts)
        if (F::role != PROJECTION_ROLE) p.bias[preact] = pair_of(job, own, &job->bias, preact, thread->unit);
    if constexpr (F::quantises) {
        EACH_FROM (gate, 0, F::gates) p.scales[gate] = pair_of<scale_pair>(job, own, &job->scales, gate, thread->unit);
        p.balance = pair_of(job, own, &job->balance, 0, thread->unit);
    }
    return p;
}

template <class F> INLINE unit unit_from(const unit_pair *preacts, const unit_pair *peepholes, unit_pair state, int i) {
    unit u = zero_unit();
    EACH_FROM (preact, 0, F::preacts) u.preact[preact] = preacts[preact].of[i];
    EACH_FROM (which, 0, F::peepholes) u.peephole[which] = peepholes[which].of[i];
    u.hidden = u.cell = state.of[i];
    return u;
}

// The weights of padding units are zero, but zero times a NaN is still a NaN.
INLINE float unless_padding(const persistent_job *job, const thread_state *thread, int i, float x) {
    return thread->unit + i < job->units ? x : 0.0f;
}

template <class F> INLINE unit_pair taped_plane(const unit_pair *preacts, int plane) {
    unit_pair both = preacts[plane];
    if constexpr (F::narrow_tape)
        EACH_OF_TWO (i) both.of[i] = as_vec(saturate_two(preacts[2 * plane].of[i], preacts[2 * plane + 1].of[i]));
    return both;
}

template <class F> INLINE unit_pair taped_preact(work_item at, time_step now, int preact) {
    unit_pair taped = *staged<F>(at, now, 1 + (F::narrow_tape ? preact / 2 : preact));
    if (F::narrow_tape)
        EACH_OF_TWO (i) taped.of[i] = f16_to_float(as_bits(taped.of[i]) >> preact % 2 * 16);
    return taped;
}

template <class F>
INLINE void store_outputs(const persistent_job *job, const thread_state *thread, char *y, unit_pair x) {
    if (job->paired_outputs) return has_wide_outputs<F>(job) ? (void)(*(unit_pair *)y = x) : store_operands<F>(y, x);
    store_element(y, job->output_type, x.of[0]);
    if (thread->unit + 1 < job->output_columns) store_element(y + size_of(job->output_type), job->output_type, x.of[1]);
}

template <class F>
INLINE void record_step(const persistent_job *job, const thread_state *thread, work_item at, time_step now,
                        const unit_pair *before, const unit_pair *preacts, unit_pair hidden) {
    if (thread->unit < job->output_columns) store_outputs<F>(job, thread, output_at(job, thread, at, now), hidden);
    if (!job->tape.data) return;
    char *to = tape_at(job, thread, at, now);
    EACH_FROM (plane, F::first_state, F::last_state + 1 + F::taped_planes) {
        *(unit_pair *)to = plane <= F::last_state ? before[plane] : taped_plane<F>(preacts, plane - F::last_state - 1);
        to = opaque_address(to + job->tape_plane_pitch);
    }
}

// To be exact, the inputs' sums start from the bias. A chain of fmas has then already gone on from them.
template <class F>
INLINE void find_preacts(const persistent_job *job, const block_state *own, const thread_state *thread, work_item at,
                         time_step now, const pair_parameters<F> *p, unit_pair *preacts) {
    EACH_FROM (preact, 0, F::preacts) {
        preacts[preact] = preact < F::input_sums ? *staged<F>(at, now, preact) : p->bias[preact];
        if (!F::exact && preact < F::input_sums)
            EACH_OF_TWO (i) preacts[preact].of[i] += p->bias[preact].of[i];
    }
    unit_pair *gates = preacts + F::preacts - F::gates;
    if constexpr (F::quantises) {
        unit_pair dots[F::gates] = {};
        add_parts<F>(job, own, thread, at, dots);
        const row_scale scale = row_scales_of(job, own)[at.real ? at.sequence : 0];
        EACH_FROM (gate, 0, F::gates)
            EACH_OF_TWO (i)
                gates[gate].of[i] = add_dot(gates[gate].of[i], as_bits(dots[gate].of[i]), p->scales[gate].of[i], scale);
    } else if constexpr (F::tensor_cores) {
        add_parts<F>(job, own, thread, at, gates);
    } else {
        const part_sums<F> sums = *sums_of<F>(job, own, thread, at);
        EACH_FROM (gate, 0, F::gates) gates[gate] = sums.of[gate];
    }
}

template <class F>
INLINE void send_hidden(const persistent_job *job, const block_state *own, const thread_state *thread, uint32_t round,
                        bool wanted, work_item at, unit_pair hidden, unit_pair balance) {
    if (F::quantises)
        EACH_OF_TWO (i) hidden.of[i] *= balance.of[i];
    send_operands<F>(job, own, round, wanted && at.real, at.sequence, thread->unit, &hidden);
}

// The first `later` sequences take another step. The cell role sends to a GEMM of the same step, and the others to one
// of the next.
template <class F>
INLINE void step_cells(const persistent_job *job, const block_state *own, const thread_state *thread, time_step now,
                       int later, const pair_parameters<F> *p) {
    constexpr bool ends_step = F::role != CELL_ROLE;
    each_work_item<F>(job, own, thread, own->thread, now.running, [&](work_item at) {
        unit_pair preacts[F::preacts], before[STATE_PLANES], after[STATE_PLANES];
        EACH_STATE_PLANE (plane) before[plane] = *state_of(at, plane);
        find_preacts<F>(job, own, thread, at, now, p, preacts);
        EACH_OF_TWO (i) {
            const unit u = unit_from<F>(preacts, p->peepholes, before[F::last_state], i);
            const unit_state next =
                F::role == PROJECTION_ROLE ? projection_step(u) : step_of(F::cell, rules_of<F>(job, own), u);
            after[HIDDEN_PLANE].of[i] = unless_padding(job, thread, i, next.hidden);
            after[CELL_PLANE].of[i] = next.cell;
        }
        send_hidden<F>(job, own, thread, now.step + ends_step, !ends_step || at.sequence < later, at,
                       after[HIDDEN_PLANE], p->balance);
        if (!at.real) return;
        EACH_STATE_PLANE (plane) *state_of(at, plane) = after[plane];
        record_step<F>(job, thread, at, now, before, preacts, after[HIDDEN_PLANE]);
    });
}

template <class F>
INLINE unit_pair output_gradient(const persistent_job *job, const thread_state *thread, work_item at, time_step now) {
    const unit_pair fetched = *staged<F>(at, now, 1 + F::preacts);
    const uint32_t both = as_bits(fetched.of[0]);
    if (thread->unit >= job->output_columns) return unit_pair{};
    return has_wide_outputs<F>(job) ? fetched : unit_pair{{widen(F::type, both & 0xFFFF), widen(F::type, both >> 16)}};
}

// The first `later` sequences took a later step, and so have sums.
template <class F>
INLINE void backward_cells(const persistent_job *job, const block_state *own, const thread_state *thread, time_step now,
                           int later, uint32_t round, unit_pair *bias) {
    each_work_item<F>(job, own, thread, own->thread, now.running, [&](work_item at) {
        unit_pair preacts[F::preacts], found[F::preacts + F::peepholes], inner;
        unit_pair state[STATE_PLANES] = {}, peepholes[PEEPHOLES] = {};
        load_peepholes<F>(job, own, thread, peepholes);
        EACH_FROM (preact, 0, F::preacts) preacts[preact] = taped_preact<F>(at, now, preact);
        const unit_pair before = *staged<F>(at, now, 0), dy = output_gradient<F>(job, thread, at, now);
        EACH_STATE_PLANE (plane) state[plane] = *state_of(at, plane);
        if (at.sequence < later) add_parts<F>(job, own, thread, at, &state[HIDDEN_PLANE]);
        EACH_OF_TWO (i) {
            const state_gradient next = {state[HIDDEN_PLANE].of[i] + dy.of[i], state[CELL_PLANE].of[i], 0.0f};
            const cell_rules rules = rules_of<F>(job, own);
            const unit u = unit_from<F>(preacts, peepholes, before, i);
            const unit gradient =
                F::role == PROJECTION_ROLE ? projection_gradient(next) : gradient_of(F::cell, rules, u, next);
            inner.of[i] = unless_padding(job, thread, i, step_of(F::cell, rules, u).hidden);
            state[HIDDEN_PLANE].of[i] = gradient.hidden, state[CELL_PLANE].of[i] = gradient.cell;
            EACH_FROM (preact, 0, F::preacts)
                found[preact].of[i] = unless_padding(job, thread, i, gradient.preact[preact]);
            EACH_FROM (which, 0, F::peepholes)
                found[F::preacts + which].of[i] = unless_padding(job, thread, i, gradient.peephole[which]);
        }
        send_operands<F>(job, own, round, at.real, at.sequence, thread->unit, found + F::preacts - F::gates);
        if (!at.real) return;
        EACH_STATE_PLANE (plane) *state_of(at, plane) = state[plane];
        if (F::role == CELL_ROLE) store_operands<F>(output_at(job, thread, at, now), inner);
        char *to = preacts_at(job, thread, at, now);
        EACH_FROM (preact, 0, F::preacts) store_operands<F>(to + mul_wide(preact * F::size, job->width), found[preact]);
        EACH_FROM (sum, 0, F::preacts + F::peepholes)
            EACH_OF_TWO (i) bias[sum].of[i] += found[sum].of[i];
    });
}

// Forward, this sends the first round.
template <class F>
INLINE void load_state(const persistent_job *job, const block_state *own, const thread_state *thread, int running,
                       unit_pair balance) {
    each_work_item<F>(job, own, thread, own->thread, running, [&](work_item at) {
        unit_pair state[STATE_PLANES];
        EACH_STATE_PLANE (plane) {
            EACH_OF_TWO (i)
                state[plane].of[i] = flush_subnormal_if(
                    !F::backward, read_state(&job->state.before[plane], state_at(job, own, thread, at, i)));
            if (at.real) *state_of(at, plane) = state[plane];
        }
        if (!F::backward && F::role != CELL_ROLE)
            send_hidden<F>(job, own, thread, 0, true, at, state[HIDDEN_PLANE], balance);
    });
}

template <class F>
INLINE void store_state(const persistent_job *job, const block_state *own, const thread_state *thread, int running) {
    each_work_item<F>(job, own, thread, own->thread, running, [&](work_item at) {
        if (!at.real) return;
        if (F::backward && F::role != CELL_ROLE) add_parts<F>(job, own, thread, at, state_of(at, HIDDEN_PLANE));
        EACH_STATE_PLANE (plane)
            EACH_OF_TWO (i)
                write_state(&job->state.after[plane], state_at(job, own, thread, at, i), state_of(at, plane)->of[i]);
    });
}

// A thread adds its sums for the biases and peepholes to the row of its first sequence.
template <class F>
INLINE void add_bias_gradients(const persistent_job *job, const block_state *own, const thread_state *thread,
                               int running, const unit_pair *sums) {
    each_work_item<F>(job, own, thread, own->thread, min(running, THREADS >> job->config.pair_bits), [&](work_item at) {
        float *row = (float *)(in_direction(&job->preact_sums, own) + at.place * job->preact_sums.pitch) + thread->unit;
        EACH_FROM (sum, 0, F::preacts + F::peepholes)
            if (at.real && (sum < F::preacts || job->rules[0].peepholes))
                EACH_OF_TWO (i) row[sum * job->width + i] += sums[sum].of[i];
    });
}
