// The kernel for small layers. A step of one takes a few hundred cycles, so it has no exchange and one barrier. One or
// two lanes take a unit, with all or most of its weights in registers. Its sums are chains of fmas in every precision.
#pragma once

#include "cuda/persistent/small.h"
#include "cuda/persistent/state.cuh"
#include "cuda/spaced_quad.cuh"

#include "formulas/cell.h"

enum {
    FETCHED_STEPS = 8, // So many steps take about as long as a load from memory.
    // Weights that are in shared memory alternate with the others along K, so that their loads overlap the fmas.
    SHARED_QUAD_PERIOD = MOST_LANE_WEIGHTS / (MOST_LANE_WEIGHTS - MOST_REGISTER_WEIGHTS),
};

template <bool exact_bits, isobit_cell own_cell, int own_capacity> struct small_form {
    static constexpr bool exact = exact_bits;
    static constexpr isobit_cell cell = own_cell;
    static constexpr int capacity = own_capacity, gates = GATES_OF(cell), preacts = PREACTS_OF(cell);
    static constexpr int lanes = LANES_PER_UNIT(cell, capacity),
                         sums = preacts / lanes;             // For each unit, and each lane.
    static constexpr int chains = exact || sums > 1 ? 1 : 2; // For each sum. A lone chain would wait for each fma.
    static constexpr int threads = capacity * lanes, block_threads = threads <= WARP ? SMALL_BLOCK_THREADS : threads;
    static constexpr int shared_quads = capacity == LARGEST_CAPACITY(cell) ? capacity / QUAD / SHARED_QUAD_PERIOD : 0;
    static constexpr __device__ bool is_in_shared(int k) {
        return shared_quads && k / QUAD % SHARED_QUAD_PERIOD == SHARED_QUAD_PERIOD - 1;
    }
};

template <class F> struct small_memory {
    raw_chunk hidden[2][F::block_threads / F::threads][F::capacity / QUAD]; // Steps use the two alternately.
    float input_sums[FETCHED_STEPS][F::sums][F::block_threads];
    raw_chunk weights[F::shared_quads ? F::shared_quads * F::sums * F::block_threads : 1];

    __device__ raw_chunk *own_weights(int sum, int k) {
        return &weights[(k / QUAD / SHARED_QUAD_PERIOD * F::sums + sum) * F::block_threads + threadIdx.x];
    }
};

template <class F> INLINE small_memory<F> *block_memory(void) { return (small_memory<F> *)shared_chunks; }

template <class F> struct unit_lane {
    int direction, sequence, unit;
    int first_preact;
    bool real; // The others take part in barriers and shuffles, and keep a state of zero.
    float weights[F::sums][F::capacity], bias[F::sums];

    // A GRU's first preact has no recurrent weights, and its last has no inputs' sum.
    __device__ bool has_chain(int sum) const { return sum + first_preact >= F::preacts - F::gates; }
    __device__ bool has_input_sum(int sum) const { return real && sum + first_preact < F::gates; }
};

// `first` is a sum's weight for the first value of K.
template <class F, isobit_type type> INLINE void load_shared_weights(const plain_job *job, int sum, const char *first) {
    UNROLL_BY_FOUR
    for (int quad = 0; quad < F::shared_quads; quad++) {
        const int k = ((quad + 1) * SHARED_QUAD_PERIOD - 1) * QUAD;
        const spaced_quad own = {(int)job->weights.pitch / size_of(type), k < job->width ? QUAD : 0};
        *block_memory<F>()->own_weights(sum, k) = pack(ISOBIT_F32, own.load<type>(first + k * job->weights.pitch));
    }
}

// A lane without a unit, or a sum without a chain, loads weights that it will not use.
template <class F, isobit_type type> INLINE void load_weights(const plain_job *job, unit_lane<F> *own) {
    char *row = job->weights.data + own->direction * job->weights.direction_pitch +
                min(own->unit, job->width - 1) * size_of(type);
    char *at[F::sums];
    EACH_FROM (sum, 0, F::sums) {
        at[sum] = row + max(own->first_preact + sum - (F::preacts - F::gates), 0) * job->width * size_of(type);
        load_shared_weights<F, type>(job, sum, opaque_address(at[sum]));
    }
    EACH_FROM (k, 0, F::capacity)
        EACH_FROM (sum, 0, F::sums) {
            at[sum] = opaque_address(k ? at[sum] + job->weights.pitch : at[sum]);
            uint32_t bits = 0;
            if (!F::is_in_shared(k) && k / PADDING * PADDING < job->width) bits = load_bits(at[sum], size_of(type));
            own->weights[sum][k] = as_vec(bits);
        }
    EACH_FROM (k, 0, F::capacity)
        EACH_FROM (sum, 0, F::sums) own->weights[sum][k] = widen(type, as_bits(own->weights[sum][k]));
}

template <class F> INLINE void load_layer(const plain_job *job, unit_lane<F> *own) {
    if (F::exact || job->weights.type == ISOBIT_F32)
        load_weights<F, ISOBIT_F32>(job, own);
    else if (job->weights.type == ISOBIT_BF16)
        load_weights<F, ISOBIT_BF16>(job, own);
    else
        load_weights<F, ISOBIT_F16>(job, own);
    // The exact GEMM has started the inputs' sums from their biases.
    const float *bias = (const float *)(job->bias.data + own->direction * job->bias.direction_pitch);
    EACH_FROM (sum, 0, F::sums)
        own->bias[sum] = own->real && !(F::exact && own->has_input_sum(sum))
                             ? bias[(own->first_preact + sum) * job->width + own->unit]
                             : 0.0f;
}

// Where a lane's next inputs' sums are.
typedef struct sums_cursor {
    const char *at;
    uint32_t step;
} sums_cursor;

// Starts to fetch a step's sums. Each step makes one group of copies, even if it has none.
template <class F> INLINE void fetch_step(const plain_job *job, const unit_lane<F> *own, sums_cursor *next) {
    char *at = (char *)next->at;
    EACH_FROM (sum, 0, F::sums) {
        if (next->step < job->steps && own->has_input_sum(sum))
            cp_async<sizeof(float)>(&block_memory<F>()->input_sums[next->step % FETCHED_STEPS][sum][threadIdx.x], at);
        at = opaque_address(at + job->sum_pitch);
    }
    cp_async_commit();
    next->at += job->step_pitch;
    next->step++;
}

// Without a branch, which the next step would have to wait behind.
INLINE void store_output(char *y, isobit_type type, bool wanted, float hidden) {
    const uint32_t as_bf16 = narrow(ISOBIT_BF16, hidden), as_f16 = narrow(ISOBIT_F16, hidden);
    const uint32_t half = pinned(type == ISOBIT_BF16 ? as_bf16 : as_f16);
    if (wanted & (type == ISOBIT_F32)) store_bits(y, 4, as_bits(hidden));
    if (wanted & (type != ISOBIT_F32)) store_bits(y, 2, half);
}

template <class F>
INLINE void find_preacts(const unit_lane<F> *own, const raw_chunk *hidden, const float *initial, unit *u) {
    float chains[F::sums][F::chains] = {}, sums[F::sums];
    EACH_FROM (sum, 0, F::sums) chains[sum][0] = initial[sum];
    EACH_FROM (four, 0, F::capacity / QUAD) {
        const raw_chunk h = hidden[four];
        EACH_FROM (i, 0, QUAD)
            EACH_FROM (sum, 0, F::sums) {
                float *chain = &chains[sum][i % F::chains];
                const int k = four * QUAD + i;
                const float weight =
                    F::is_in_shared(k) ? as_vec(block_memory<F>()->own_weights(sum, k)->word[i]) : own->weights[sum][k];
                *chain = vec_fma(weight, as_vec(h.word[i]), *chain);
            }
    }
    EACH_FROM (sum, 0, F::sums) {
        const float total = F::chains > 1 ? chains[sum][0] + chains[sum][F::chains - 1] : chains[sum][0];
        sums[sum] = own->has_chain(sum) ? total : initial[sum];
    }
    EACH_FROM (preact, 0, F::preacts)
        u->preact[preact] = F::lanes == 1 ? sums[preact % F::sums]
                                          : __shfl_sync(~0U, sums[preact % F::sums], preact / F::sums, F::lanes);
}

// `rules` is a constant if the layer's are the usual ones.
template <class F>
INLINE void take_steps(const plain_job *job, const unit_lane<F> *own, cell_rules rules, sums_cursor next, unit *u) {
    const table *outputs = &job->y[own->direction];
    const int64_t y_pitch = job->y_step_pitch[own->direction];
    const isobit_type y_type = outputs->type;
    const bool has_y = own->real && own->first_preact == 0 && outputs->data;
    char *y = outputs->data + own->sequence * outputs->row_pitch + own->unit * outputs->pitch;
    NO_UNROLL
    for (uint32_t step = 0; step < job->steps; step++, y += y_pitch) {
        raw_chunk *hidden = block_memory<F>()->hidden[step % 2][threadIdx.x / F::threads];
        ((float *)hidden)[own->unit] = u->hidden;
        cp_async_wait<FETCHED_STEPS - 1>();
        float initial[F::sums];
        EACH_FROM (sum, 0, F::sums)
            initial[sum] = own->has_input_sum(sum)
                               ? block_memory<F>()->input_sums[step % FETCHED_STEPS][sum][threadIdx.x] + own->bias[sum]
                               : own->bias[sum];
        F::threads <= WARP ? __syncwarp() : block_barrier();
        find_preacts(own, hidden, initial, u);
        fetch_step(job, own, &next);
        const unit_state after = step_of(F::cell, rules, *u);
        u->hidden = own->real ? after.hidden : 0.0f;
        u->cell = after.cell;
        store_output(y, y_type, has_y, after.hidden);
    }
}

template <class F>
static __global__ void __launch_bounds__(F::block_threads, 1) small_kernel(const __grid_constant__ plain_job job) {
    unit_lane<F> own;
    own.direction = block_index() % job.directions;
    own.sequence = block_index() / job.directions * (F::block_threads / F::threads) + threadIdx.x / F::threads;
    own.unit = threadIdx.x % F::threads / F::lanes;
    own.first_preact = threadIdx.x % F::lanes * F::sums;
    own.real = own.sequence < job.batch && own.unit < job.units;
    const state_index at = {own.real, own.direction, own.sequence, own.unit};
    const char *row = job.input_sums.data + own.direction * job.input_sums.direction_pitch +
                      own.sequence * job.input_sums.pitch + (own.first_preact * job.width + own.unit) * sizeof(float);
    sums_cursor next = {row, 0};
    await_earlier_work();

    while (next.step < FETCHED_STEPS) fetch_step(&job, &own, &next);
    unit u = zero_unit();
    u.hidden = flush_subnormal(read_state(&job.state.before[HIDDEN_PLANE], at));
    u.cell = flush_subnormal(read_state(&job.state.before[CELL_PLANE], at));
    load_layer(&job, &own);
    if (F::cell == ISOBIT_RNN && !job.rules[own.direction].usual) {
        take_steps(&job, &own, job.rules[own.direction], next, &u);
    } else {
        take_steps(&job, &own, usual_rules(), next, &u);
    }
    if (own.first_preact) return;
    write_state(&job.state.after[HIDDEN_PLANE], at, u.hidden);
    write_state(&job.state.after[CELL_PLANE], at, u.cell);
}

template <bool exact, isobit_cell cell, int candidate = QUAD> static small_entry kernel_with_room(int capacity) {
    if constexpr (candidate < LARGEST_CAPACITY(cell))
        if (capacity > candidate) return kernel_with_room<exact, cell, NEXT_CAPACITY(cell, candidate)>(capacity);
    using F = small_form<exact, cell, candidate>;
    return {(const void *)small_kernel<F>, sizeof(small_memory<F>)};
}

template <bool exact> static small_entry kernel_for(isobit_cell cell, int capacity) {
    return cell == ISOBIT_RNN    ? kernel_with_room<exact, ISOBIT_RNN>(capacity)
           : cell == ISOBIT_LSTM ? kernel_with_room<exact, ISOBIT_LSTM>(capacity)
                                 : kernel_with_room<exact, ISOBIT_GRU>(capacity);
}
