// The cells of a block's units. Each sends its operands as soon as it has them, and only then writes to global memory.
#pragma once

#include "cuda/persistent/exchange.cuh"
#include "cuda/persistent/work_items.cuh"

#include "formulas/cell.h"

// A cell's formula reads only this plane of the state. On a tape, the preacts follow it.
template <class F> constexpr int last_state = HAS_CELL_STATE(F::cell) ? CELL_PLANE : HIDDEN_PLANE;

template <class F> INLINE bool has_wide_outputs(const persistent_job *job) { return F::size == 4 || job->wide_outputs; }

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
            return fetch_planes<F::gates>(staged<F>(at, now, 0), preacts_at(job, thread, at, now), job->width * 4,
                                          own->thread % 2);
        const int64_t pitch = job->tape_plane_pitch;
        fetch_planes<1 + F::taped_planes>(staged<F>(at, now, 0), tape_at(job, thread, at, now) + last_state<F> * pitch,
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
    EACH_FROM (part, 0, F::tensor_cores ? PERSISTENT_WARPS : F::operands) {
        const part_sums<F> sums = parts[part];
        EACH_FROM (sum, 0, F::sums) EACH_OF_TWO(i) totals[sum].of[i] += sums.of[sum].of[i];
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
        if (job->rules[0].peepholes && thread->unit < job->width)
            to[which] =
                *(const unit_pair *)(in_direction(&job->peepholes, own) + (which * job->width + thread->unit) * 4);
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
        EACH_OF_TWO(i) both.of[i] = as_vec(saturate_two(preacts[2 * plane].of[i], preacts[2 * plane + 1].of[i]));
    return both;
}

template <class F> INLINE unit_pair taped_preact(work_item at, time_step now, int preact) {
    unit_pair taped = *staged<F>(at, now, 1 + (F::narrow_tape ? preact / 2 : preact));
    if (F::narrow_tape) EACH_OF_TWO(i) taped.of[i] = f16_to_float(as_bits(taped.of[i]) >> preact % 2 * 16);
    return taped;
}

template <class F>
INLINE void record_step(const persistent_job *job, const thread_state *thread, work_item at, time_step now,
                        const unit_pair *before, const unit_pair *preacts, unit_pair hidden) {
    if (thread->unit < job->output_columns) {
        char *y = output_at(job, thread, at, now);
        has_wide_outputs<F>(job) ? (void)(*(unit_pair *)y = hidden) : store_operands<F>(y, hidden);
    }
    if (!job->tape.data) return;
    char *to = tape_at(job, thread, at, now);
    EACH_FROM (plane, 0, last_state<F> + 1 + F::taped_planes) {
        *(unit_pair *)to = plane <= last_state<F> ? before[plane] : taped_plane<F>(preacts, plane - last_state<F> - 1);
        to = opaque_address(to + job->tape_plane_pitch);
    }
}

// An exact chain has already gone through the bias and the inputs' sum.
template <class F>
INLINE void find_preacts(const persistent_job *job, const block_state *own, const thread_state *thread, work_item at,
                         time_step now, const unit_pair *bias, unit_pair *preacts) {
    constexpr int first = F::preacts - F::gates;
    EACH_FROM (preact, 0, F::preacts) {
        preacts[preact] = preact < F::gates ? *staged<F>(at, now, preact) : unit_pair{};
        if (F::tensor_cores) EACH_OF_TWO(i) preacts[preact].of[i] += bias[preact].of[i];
    }
    if (F::tensor_cores) return add_parts<F>(job, own, thread, at, preacts + first);
    const part_sums<F> sums = *sums_of<F>(job, own, thread, at);
    EACH_FROM (gate, 0, F::gates) preacts[first + gate] = sums.of[gate];
}

// The first `later` sequences take another step.
template <class F>
INLINE void step_cells(const persistent_job *job, const block_state *own, const thread_state *thread, time_step now,
                       int later, const unit_pair *bias) {
    each_work_item<F>(job, own, thread, own->thread, now.running, [&](work_item at) {
        unit_pair preacts[F::preacts], before[STATE_PLANES], after[STATE_PLANES];
        EACH_FROM (plane, 0, last_state<F> + 1) before[plane] = *state_of(at, plane);
        find_preacts<F>(job, own, thread, at, now, bias, preacts);
        EACH_OF_TWO(i) {
            const unit_state next = step_of(F::cell, rules_of<F>(job, own),
                                            unit_from<F>(preacts, bias + F::preacts, before[last_state<F>], i));
            after[HIDDEN_PLANE].of[i] = unless_padding(job, thread, i, next.hidden);
            after[CELL_PLANE].of[i] = next.cell;
        }
        send_operands<F>(job, own, now.step + 1, at.real && at.sequence < later, at.sequence, thread->unit,
                         &after[HIDDEN_PLANE]);
        if (!at.real) return;
        EACH_FROM (plane, 0, last_state<F> + 1) *state_of(at, plane) = after[plane];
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
        unit_pair preacts[F::preacts], found[F::preacts + F::peepholes], state[STATE_PLANES] = {},
                                                                         peepholes[PEEPHOLES] = {};
        load_peepholes<F>(job, own, thread, peepholes);
        EACH_FROM (preact, 0, F::preacts) preacts[preact] = taped_preact<F>(at, now, preact);
        const unit_pair before = *staged<F>(at, now, 0), dy = output_gradient<F>(job, thread, at, now);
        EACH_FROM (plane, 0, last_state<F> + 1) state[plane] = *state_of(at, plane);
        if (at.sequence < later) add_parts<F>(job, own, thread, at, &state[HIDDEN_PLANE]);
        EACH_OF_TWO(i) {
            const state_gradient next = {state[HIDDEN_PLANE].of[i] + dy.of[i], state[CELL_PLANE].of[i], 0.0f};
            const unit gradient =
                gradient_of(F::cell, rules_of<F>(job, own), unit_from<F>(preacts, peepholes, before, i), next);
            state[HIDDEN_PLANE].of[i] = gradient.hidden, state[CELL_PLANE].of[i] = gradient.cell;
            EACH_FROM (preact, 0, F::preacts)
                found[preact].of[i] = unless_padding(job, thread, i, gradient.preact[preact]);
            EACH_FROM (which, 0, F::peepholes)
                found[F::preacts + which].of[i] = unless_padding(job, thread, i, gradient.peephole[which]);
        }
        send_operands<F>(job, own, round, at.real, at.sequence, thread->unit, found + F::preacts - F::gates);
        if (!at.real) return;
        EACH_FROM (plane, 0, last_state<F> + 1) *state_of(at, plane) = state[plane];
        char *to = preacts_at(job, thread, at, now);
        EACH_FROM (preact, 0, F::preacts) store_operands<F>(to + mul_wide(preact * F::size, job->width), found[preact]);
        EACH_FROM (sum, 0, F::preacts + F::peepholes) EACH_OF_TWO(i) bias[sum].of[i] += found[sum].of[i];
    });
}

// Forward, this sends the first round.
template <class F>
INLINE void load_state(const persistent_job *job, const block_state *own, const thread_state *thread, int running) {
    each_work_item<F>(job, own, thread, own->thread, running, [&](work_item at) {
        EACH_FROM (plane, 0, last_state<F> + 1)
            if (at.real) *state_of(at, plane) = *carried(job, own, thread, at, job->at.hidden + plane * job->width);
        if (!F::backward) send_operands<F>(job, own, 0, at.real, at.sequence, thread->unit, state_of(at, HIDDEN_PLANE));
    });
}

// In backward, a thread adds its sums for the biases' and peepholes' gradients to the carried row of its first
// sequence.
template <class F>
INLINE void store_state(const persistent_job *job, const block_state *own, const thread_state *thread, int running,
                        unit_pair *bias) {
    each_work_item<F>(job, own, thread, own->thread, running, [&](work_item at) {
        if (!at.real) return;
        if (F::backward) add_parts<F>(job, own, thread, at, state_of(at, HIDDEN_PLANE));
        EACH_FROM (plane, 0, last_state<F> + 1)
            *carried(job, own, thread, at, job->at.hidden + plane * job->width) = *state_of(at, plane);
        EACH_FROM (preact, 0, F::backward ? F::preacts + F::peepholes : 0) {
            if (preact >= F::preacts && !job->rules[0].peepholes) break;
            EACH_OF_TWO(i)
            carried(job, own, thread, at, job->at.preacts + preact * job->width)->of[i] += bias[preact].of[i];
            bias[preact] = unit_pair{};
        }
    });
}
