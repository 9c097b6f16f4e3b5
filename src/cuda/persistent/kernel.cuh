// The persistent kernel. One file compiles it for each type of operand, so that a build can take them in parallel.
#pragma once

#include "cuda/persistent/cells.cuh"
#include "cuda/persistent/chains.cuh"
#include "cuda/persistent/gemm.cuh"
#include "cuda/persistent/quantise.cuh"

#include <type_traits>

template <class F> using own_weights = std::conditional_t<F::tensor_cores, warp_weights<F>, thread_chains<F>>;

// This follows a barrier, after which the cells have finished with the previous sums.
template <class F>
INLINE void round_gemm(const persistent_job *job, const block_state *own, const own_weights<F> *weights, uint32_t round,
                       time_step now) {
    await_operands<F>(job, own, round);
    const char *rows = rows_of_round<F>(job, own, round);
    if (F::quantises) rows = quantise_operands<F>(job, own, rows, now.running);
    block_gemm(job, own, weights, rows, now);
    cp_async_wait_all();
    block_barrier();
}

template <class F>
INLINE void run_forward(const persistent_job *job, const block_state *own, const thread_state *thread,
                        const own_weights<F> *weights) {
    const pair_parameters<F> parameters = load_parameters<F>(job, own, thread);
    time_step now = time_step_at(job, own, thread, 0), next = time_step_at(job, own, thread, 1);
    const int running = now.running;
    expect_operands<F>(job, own, 0, running);
    load_state<F>(job, own, thread, running, parameters.balance);
    fetch_inputs<F>(job, own, thread, now);
    if (!F::tensor_cores) cp_async_wait_all();
    while (now.running) {
        block_barrier();
        // Chains start from the inputs' sums, so those are fetched a whole step ahead.
        if (!F::tensor_cores) fetch_inputs<F>(job, own, thread, next);
        round_gemm<F>(job, own, weights, now.step, now);
        expect_operands<F>(job, own, next.step, next.running);
        step_cells<F>(job, own, thread, now, next.running, &parameters);
        if (F::tensor_cores) fetch_inputs<F>(job, own, thread, next);
        now = next, next = time_step_at(job, own, thread, next.step + 1);
    }
    store_state<F>(job, own, thread, running);
}

// A step's gradient passes through the projection before it reaches the cells, so the cell role starts with its GEMM.
template <class F>
INLINE void run_backward(const persistent_job *job, const block_state *own, const thread_state *thread,
                         const own_weights<F> *weights) {
    unit_pair bias[F::preacts + F::peepholes] = {}; // The gradients of the biases, and then of the peepholes.
    time_step now = time_step_at(job, own, thread, job->offsets.steps - 1);
    while (!now.running && now.step > 0) now = time_step_at(job, own, thread, now.step - 1);
    load_state<F>(job, own, thread, time_step_at(job, own, thread, 0).running, unit_pair{});
    fetch_inputs<F>(job, own, thread, now);
    cp_async_wait_all();
    block_barrier();
    int later = 0;
    for (uint32_t round = 0; now.running; round++) {
        expect_operands<F>(job, own, round, now.running);
        if (F::role == CELL_ROLE) round_gemm<F>(job, own, weights, round, now), later = now.running;
        backward_cells<F>(job, own, thread, now, later, round, bias);
        later = now.running, now = time_step_at(job, own, thread, now.step - 1);
        fetch_inputs<F>(job, own, thread, now);
        block_barrier();
        if (F::role != CELL_ROLE) round_gemm<F>(job, own, weights, round, time_step{.running = later});
    }
    store_state<F>(job, own, thread, later);
    if (F::role != PROJECTION_ROLE) add_bias_gradients<F>(job, own, thread, later, bias);
}

// The first block group brings the matrix into the L2 cache, while the launch before still runs.
template <class F> INLINE void prefetch_weights(const persistent_job *job, const block_state *own) {
    enum { LINE_BYTES = 128 };
    const int bytes = own->group ? 0 : (F::backward ? job->width : job->sender_width) * (int)job->weights.pitch;
    NO_UNROLL
    for (int at = ((own->first_unit >> (job->config.pair_bits + 1)) * THREADS + own->thread) * LINE_BYTES; at < bytes;
         at += job->config.blocks * THREADS * LINE_BYTES)
        prefetch_line(in_direction(&job->weights, own) + at);
}

template <class F> INLINE void run_role(const persistent_job *job) {
    const block_state own = own_block(job);
    const thread_state thread = own_thread<F>(job, &own);
    prefetch_weights<F>(job, &own);
    if (!F::grid) clear_receive_buffers<F>(job, &own);
    if (in_cluster<F>(job)) mbarrier_init(arrivals_of(job, &own, 0));
    await_earlier_work();
    own_weights<F> weights;
    load_weights(job, &own, &weights);
    if (in_cluster<F>(job)) cluster_wait();
    if constexpr (F::backward) run_backward<F>(job, &own, &thread, &weights);
    if constexpr (!F::backward) run_forward<F>(job, &own, &thread, &weights);
}

template <isobit_type type, bool tensor_cores, isobit_cell cell, bool backward, bool grid, bool options, bool projected>
static __global__ void __launch_bounds__(THREADS, 1) persistent_kernel(const __grid_constant__ persistent_jobs jobs) {
    if constexpr (!projected) {
        run_role<form<type, tensor_cores, cell, backward, grid, options, WHOLE_STEP>>(&jobs.of[0]);
    } else if (block_in_group(&jobs.of[0]) < jobs.of[0].config.blocks) {
        run_role<form<type, tensor_cores, cell, backward, grid, options, CELL_ROLE>>(&jobs.of[0]);
    } else {
        run_role<form<type, tensor_cores, cell, backward, grid, false, PROJECTION_ROLE>>(&jobs.of[1]);
    }
}

// Turns the variant's flags into template arguments, one at a time. Those that cannot be set are not compiled.
template <isobit_type type, bool tensor_cores, isobit_cell cell, bool... chosen>
static const void *kernel_with_flags(persistent_variant v) {
    // int8 has no backward pass, and an RNN reads its rules at run time anyway.
    constexpr bool possible[] = {type != ISOBIT_I8, true, cell != ISOBIT_RNN, cell == ISOBIT_LSTM};
    constexpr int next = sizeof...(chosen);
    if constexpr (next == sizeof possible) {
        return (const void *)persistent_kernel<type, tensor_cores, cell, chosen...>;
    } else {
        const bool wanted[] = {v.backward, v.across_grid, v.has_options, v.projected};
        return wanted[next] ? kernel_with_flags<type, tensor_cores, cell, chosen..., possible[next]>(v)
                            : kernel_with_flags<type, tensor_cores, cell, chosen..., false>(v);
    }
}

template <isobit_type type, bool tensor_cores, isobit_cell cell = ISOBIT_RNN>
static const void *kernel_for(persistent_variant v) {
    if constexpr (cell != LAST_PERSISTENT_CELL)
        if (v.cell != cell) return kernel_for<type, tensor_cores, (isobit_cell)(cell + 1)>(v);
    return kernel_with_flags<type, tensor_cores, cell>(v);
}
