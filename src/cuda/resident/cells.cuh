// The cells of a block's units. Each sends its operands as soon as it has them, and only then writes to global memory.
#pragma once

#include "cuda/resident/exchange.cuh"
#include "cuda/resident/sites.cuh"

#include "formulas/cell.h"

// No cell's formula needs more of the state than this plane. On a tape, the slots follow it.
template <class F> constexpr int last_state = F::cell == ISOBIT_LSTM ? CELL_PLANE : HIDDEN_PLANE;

template <class F> INLINE bool has_wide_outputs(const resident_job *job) { return F::size == 4 || job->wide_outputs; }

template <class F> INLINE void fetch_sums(const resident_job *job, const desk *d, cell_site at, moment now) {
    EACH_FROM (gate, 0, F::gates) start_copy<8>(staged<F>(at, now, gate), slot_at(job, d, at, now, gate, 4));
}

template <class F> INLINE void fetch_tape(const resident_job *job, const desk *d, cell_site at, moment now) {
    EACH_FROM (plane, 0, 1 + F::slots)
        start_copy<8>(staged<F>(at, now, plane), on_tape(job, d, at, now, last_state<F> + plane));
    if (d->unit >= job->output_columns) return;
    two *to = staged<F>(at, now, 1 + F::slots);
    has_wide_outputs<F>(job) ? start_copy<8>(to, output_at(job, d, at, now))
                             : start_copy<4>(to, output_at(job, d, at, now));
}

template <class F> INLINE void fetch_inputs(const resident_job *job, const seat *own, const desk *d, moment now) {
    each_site<F>(job, own, d, now.running, [&](cell_site at) {
        if (at.real) F::backward ? fetch_tape<F>(job, d, at, now) : fetch_sums<F>(job, d, at, now);
    });
    close_copies();
}

// `totals` gain the sums of every part of the depth.
template <class F> INLINE void add_parts(const resident_job *job, const seat *own, cell_site at, two *totals) {
    const part_sums<F> *parts =
        (const part_sums<F> *)(own->shared + sums_offset(&job->plan, at.sequence, own_pair(job)));
    EACH_FROM (part, 0, RESIDENT_WARPS) {
        const part_sums<F> sums = parts[part];
        EACH_FROM (sum, 0, F::sums) EACH_OF_TWO(i) totals[sum].of[i] += sums.of[sum].of[i];
        if ((part & (part + 1)) == 0 && part + 1 == job->plan.parts) break; // There are 1, 2, 4 or 8.
    }
}

// Only an RNN is cheap enough to choose its activation as it goes.
template <class F> INLINE cell_rules rules_of(const resident_job *job, const seat *own) {
    return F::cell == ISOBIT_RNN && !job->rules[own->direction].usual ? job->rules[own->direction] : usual_rules();
}

template <class F> INLINE unit unit_from(const two *slots, two state, int i) {
    unit u = zero_unit();
    EACH_FROM (slot, 0, F::slots) u.slot[slot] = slots[slot].of[i];
    u.hidden = u.cell = state.of[i];
    return u;
}

// Padding's weights are zero, but that would not cancel a NaN.
INLINE float unless_padding(const resident_job *job, const desk *d, int i, float x) {
    return d->unit + i < job->units ? x : 0.0f;
}

template <class F>
INLINE void record_step(const resident_job *job, const desk *d, cell_site at, moment now, const two *before,
                        const two *slots, two hidden) {
    if (d->unit < job->output_columns) {
        char *y = output_at(job, d, at, now);
        has_wide_outputs<F>(job) ? (void)(*(two *)y = hidden) : store_operands<F>(y, hidden);
    }
    if (!job->tape.data) return;
    EACH_FROM (plane, 0, last_state<F> + 1) *on_tape(job, d, at, now, plane) = before[plane];
    EACH_FROM (slot, 0, F::slots) *on_tape(job, d, at, now, last_state<F> + 1 + slot) = slots[slot];
}

// The first `later` sequences take another step.
template <class F>
INLINE void step_cells(const resident_job *job, const seat *own, const desk *d, moment now, int later,
                       const two *bias) {
    each_site<F>(job, own, d, now.running, [&](cell_site at) {
        two slots[F::slots], before[STATE_PLANES], after[STATE_PLANES];
        EACH_FROM (slot, 0, F::slots) {
            slots[slot] = bias[slot];
            EACH_OF_TWO(i) if (slot < F::gates) slots[slot].of[i] += staged<F>(at, now, slot)->of[i];
        }
        EACH_FROM (plane, 0, last_state<F> + 1) before[plane] = *state_of(at, plane);
        add_parts<F>(job, own, at, slots + F::slots - F::gates);
        EACH_OF_TWO(i) {
            const unit_state next =
                step_of(F::cell, rules_of<F>(job, own), unit_from<F>(slots, before[last_state<F>], i));
            after[HIDDEN_PLANE].of[i] = unless_padding(job, d, i, next.hidden);
            after[CELL_PLANE].of[i] = next.cell;
        }
        send_operands<F>(job, own, now.step + 1, at.real && at.sequence < later, at.sequence, d->unit,
                         &after[HIDDEN_PLANE]);
        if (!at.real) return;
        EACH_FROM (plane, 0, last_state<F> + 1) *state_of(at, plane) = after[plane];
        record_step<F>(job, d, at, now, before, slots, after[HIDDEN_PLANE]);
    });
}

template <class F> INLINE two output_gradient(const resident_job *job, const desk *d, cell_site at, moment now) {
    const two fetched = *staged<F>(at, now, 1 + F::slots);
    const uint32_t both = as_bits(fetched.of[0]);
    if (d->unit >= job->output_columns) return two{};
    return has_wide_outputs<F>(job) ? fetched : two{{widen(F::type, both & 0xFFFF), widen(F::type, both >> 16)}};
}

// The first `later` sequences took a later step, and so have sums.
template <class F>
INLINE void unwind_cells(const resident_job *job, const seat *own, const desk *d, moment now, int later, uint32_t round,
                         two *bias) {
    each_site<F>(job, own, d, now.running, [&](cell_site at) {
        two slots[F::slots], found[F::slots], state[STATE_PLANES] = {};
        EACH_FROM (slot, 0, F::slots) slots[slot] = *staged<F>(at, now, 1 + slot);
        const two before = *staged<F>(at, now, 0), dy = output_gradient<F>(job, d, at, now);
        EACH_FROM (plane, 0, last_state<F> + 1) state[plane] = *state_of(at, plane);
        if (at.sequence < later) add_parts<F>(job, own, at, &state[HIDDEN_PLANE]);
        EACH_OF_TWO(i) {
            const unit_state next = {state[HIDDEN_PLANE].of[i] + dy.of[i], state[CELL_PLANE].of[i]};
            const unit gradient = gradient_of(F::cell, rules_of<F>(job, own), unit_from<F>(slots, before, i), next);
            state[HIDDEN_PLANE].of[i] = gradient.hidden, state[CELL_PLANE].of[i] = gradient.cell;
            EACH_FROM (slot, 0, F::slots) found[slot].of[i] = unless_padding(job, d, i, gradient.slot[slot]);
        }
        send_operands<F>(job, own, round, at.real, at.sequence, d->unit, found + F::slots - F::gates);
        if (!at.real) return;
        EACH_FROM (plane, 0, last_state<F> + 1) *state_of(at, plane) = state[plane];
        EACH_FROM (slot, 0, F::slots) {
            store_operands<F>(slot_at(job, d, at, now, slot, F::size), found[slot]);
            EACH_OF_TWO(i) bias[slot].of[i] += found[slot].of[i];
        }
    });
}

// Forward, this sends the first round.
template <class F> INLINE void load_state(const resident_job *job, const seat *own, const desk *d, int running) {
    each_site<F>(job, own, d, running, [&](cell_site at) {
        EACH_FROM (plane, 0, last_state<F> + 1)
            if (at.real) *state_of(at, plane) = *carried(job, own, d, at, job->at.hidden + plane * job->width);
        if (!F::backward) send_operands<F>(job, own, 0, at.real, at.sequence, d->unit, state_of(at, HIDDEN_PLANE));
    });
}

// Backward, a thread's sums for the biases' gradients go to the row of its first sequence.
template <class F>
INLINE void store_state(const resident_job *job, const seat *own, const desk *d, int running, two *bias) {
    each_site<F>(job, own, d, running, [&](cell_site at) {
        if (!at.real) return;
        if (F::backward) add_parts<F>(job, own, at, state_of(at, HIDDEN_PLANE));
        EACH_FROM (plane, 0, last_state<F> + 1)
            *carried(job, own, d, at, job->at.hidden + plane * job->width) = *state_of(at, plane);
        EACH_FROM (slot, 0, F::backward ? F::slots : 0) {
            EACH_OF_TWO(i) carried(job, own, d, at, job->at.slots + slot * job->width)->of[i] += bias[slot].of[i];
            bias[slot] = two{};
        }
    });
}
