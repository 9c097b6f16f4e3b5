// The cell kernels of stepwise.h. Neighbouring threads take neighbouring units, so y and the state need no alignment
// beyond an element's.
#pragma once

#include "cuda/persistent/state.cuh"
#include "cuda/persistent/stepwise.h"

#include "formulas/cell.h"
#include "gpu/kernels/gemm/terms.h"

template <bool exact_bits, isobit_cell own_cell> struct stepwise_form {
    static constexpr bool exact = exact_bits;
    static constexpr isobit_cell cell = own_cell;
    static constexpr int gates = GATES_OF(cell), preacts = PREACTS_OF(cell), sequences = STEPWISE_SEQUENCES(cell);
    static constexpr int first_recurrent = preacts - gates; // A GRU's first preact has no recurrent weights.
};

// A thread that lacks the sequence takes the last, and writes nothing.
template <class F> INLINE state_index own_unit(const stepwise_job *job, int turn) {
    const uint32_t row_tile = divided(block_index(), job->unit_tiles), both = job->span.directions - 1;
    const int sequence = ((row_tile >> both) * blockDim.y + threadIdx.y) * F::sequences + turn;
    const int unit = modulo(block_index(), job->unit_tiles) * STEPWISE_UNITS + threadIdx.x;
    return state_index{sequence < job->span.batch, (int)(row_tile & both), min(sequence, job->span.batch - 1), unit};
}

INLINE float *entry_of(const matrices *rows, state_index at, int first_row = 0) {
    return floats_of(rows, at.direction, first_row + at.sequence) + at.unit;
}

// A preact without its recurrent part. An exact GEMM has started the inputs' sums from their biases, and a GRU's last
// preact has no inputs' sum.
template <class F> INLINE float initial_preact(const plain_job *span, state_index at, int step, int preact) {
    const float bias = floats_of(&span->bias, at.direction, 0)[preact * span->width + at.unit];
    if (preact >= F::gates) return bias;
    const float sum = entry_of(&span->input_sums, at, step * span->batch)[preact * span->width];
    return F::exact ? sum : sum + bias;
}

// What a unit leaves for a step.
template <class F> struct step_inputs {
    unit_state state;
    float chain_starts[F::gates];

    __device__ void load_chain_starts(const plain_job *span, state_index at, int step) {
        EACH_FROM (gate, 0, F::exact ? F::gates : 0)
            chain_starts[gate] = initial_preact<F>(span, at, step, F::first_recurrent + gate);
    }

    __device__ void store(const stepwise_job *job, state_index at) const {
        const isobit_type type = F::exact ? ISOBIT_F32 : job->operands.type;
        store_element(row_of(&job->operands, at.direction, at.sequence) + at.unit * size_of(type), type, state.hidden);
        if (F::cell != ISOBIT_RNN) *entry_of(&job->carried, at) = F::cell == ISOBIT_LSTM ? state.cell : state.hidden;
        EACH_FROM (gate, 0, F::exact ? F::gates : 0)
            entry_of(&job->sums, at)[gate * job->span.width] = chain_starts[gate];
    }
};

// Only this writes the operands of padding units, as zeros.
template <class F>
static __global__ void __launch_bounds__(MAX_BLOCK_THREADS) start_kernel(const __grid_constant__ stepwise_job job) {
    const plain_job *span = &job.span;
    await_earlier_work();
    if (own_unit<F>(&job, 0).unit >= span->width) return;
    step_inputs<F> first[F::sequences];
    EACH_FROM (turn, 0, F::sequences) {
        state_index at = own_unit<F>(&job, turn);
        at.real = at.unit < span->units;
        first[turn].state.hidden = flush_subnormal(read_state(&span->state.before[HIDDEN_PLANE], at));
        first[turn].state.cell = flush_subnormal(read_state(&span->state.before[CELL_PLANE], at));
        first[turn].load_chain_starts(span, at, 0);
    }
    EACH_FROM (turn, 0, F::sequences)
        if (own_unit<F>(&job, turn).real) first[turn].store(&job, own_unit<F>(&job, turn));
}

template <class F> INLINE unit load_unit(const stepwise_job *job, state_index at) {
    unit u = zero_unit();
    if (F::cell != ISOBIT_RNN) u.hidden = u.cell = *entry_of(&job->carried, at);
    EACH_FROM (preact, 0, F::preacts) u.preact[preact] = initial_preact<F>(&job->span, at, job->step, preact);
    EACH_FROM (gate, 0, F::gates) {
        const float sum = entry_of(&job->sums, at)[gate * job->span.width];
        float *preact = &u.preact[F::first_recurrent + gate];
        *preact = F::exact ? sum : *preact + sum;
    }
    return u;
}

INLINE void store_output(const stepwise_job *job, state_index at, float hidden) {
    const table *y = &job->span.y[at.direction];
    const int64_t row = job->step * job->span.y_step_pitch[at.direction] + at.sequence * y->row_pitch;
    if (y->data) store_element(y->data + row + at.unit * y->pitch, y->type, hidden);
}

// `rules` is a constant if the layer's are the usual ones. All the loads come before the stores, so that they overlap.
template <class F> INLINE void take_step(const stepwise_job *job, cell_rules rules) {
    const plain_job *span = &job->span;
    const bool last = job->step == span->steps - 1;
    unit units[F::sequences];
    step_inputs<F> next[F::sequences];
    EACH_FROM (turn, 0, F::sequences) {
        units[turn] = load_unit<F>(job, own_unit<F>(job, turn));
        if (!last) next[turn].load_chain_starts(span, own_unit<F>(job, turn), job->step + 1);
    }
    EACH_FROM (turn, 0, F::sequences) {
        const state_index at = own_unit<F>(job, turn);
        if (!at.real) return;
        const unit_state after = next[turn].state = step_of(F::cell, rules, units[turn]);
        store_output(job, at, after.hidden);
        if (!last) next[turn].store(job, at);
        if (last) write_state(&span->state.after[HIDDEN_PLANE], at, after.hidden);
        if (last) write_state(&span->state.after[CELL_PLANE], at, after.cell);
    }
}

template <class F>
static __global__ void __launch_bounds__(MAX_BLOCK_THREADS) step_kernel(const __grid_constant__ stepwise_job job) {
    const state_index at = own_unit<F>(&job, 0);
    await_earlier_work();
    if (!at.real || at.unit >= job.span.units) return;
    if (F::cell == ISOBIT_RNN && !job.span.rules[at.direction].usual) {
        take_step<F>(&job, job.span.rules[at.direction]);
    } else {
        take_step<F>(&job, usual_rules());
    }
}

template <class F> static stepwise_kernels kernels_of(void) {
    return {(const void *)start_kernel<F>, (const void *)step_kernel<F>};
}

template <bool exact> static stepwise_kernels kernels_for(isobit_cell cell) {
    return cell == ISOBIT_RNN    ? kernels_of<stepwise_form<exact, ISOBIT_RNN>>()
           : cell == ISOBIT_LSTM ? kernels_of<stepwise_form<exact, ISOBIT_LSTM>>()
                                 : kernels_of<stepwise_form<exact, ISOBIT_GRU>>();
}
