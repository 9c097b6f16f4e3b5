// The resident kernel. Each type of operand has a file that compiles it, so that a build can take them in parallel.
#pragma once

#include "cuda/resident/cells.cuh"
#include "cuda/resident/product.cuh"

template <class F>
INLINE void multiply_round(const resident_job *job, const seat *own, const share<F> *weights, uint32_t round,
                           int running) {
    await_operands<F>(job, own, round);
    multiply_share(job, own, weights, rows_of_round<F>(job, own, round), running);
    await_copies();
    block_barrier();
}

template <class F>
INLINE void run_forward(const resident_job *job, const seat *own, const desk *d, const share<F> *weights) {
    two bias[F::slots] = {};
    EACH_FROM (slot, 0, F::slots)
        if (d->unit < job->width)
            bias[slot] = *(const two *)(in_direction(&job->bias, own) + (slot * job->width + d->unit) * 4);
    moment now = moment_at(job, own, d, 0), next = moment_at(job, own, d, 1);
    const int running = now.running;
    expect_operands<F>(job, own, 0, running);
    load_state<F>(job, own, d, running);
    fetch_inputs<F>(job, own, d, now);
    while (now.running) {
        multiply_round(job, own, weights, now.step, now.running);
        expect_operands<F>(job, own, next.step, next.running);
        step_cells<F>(job, own, d, now, next.running, bias);
        fetch_inputs<F>(job, own, d, next);
        now = next, next = moment_at(job, own, d, next.step + 1);
    }
    store_state<F>(job, own, d, running, bias);
}

template <class F>
INLINE void run_backward(const resident_job *job, const seat *own, const desk *d, const share<F> *weights) {
    two bias[F::slots] = {};
    moment now = moment_at(job, own, d, job->when.steps - 1);
    while (!now.running && now.step > 0) now = moment_at(job, own, d, now.step - 1);
    load_state<F>(job, own, d, moment_at(job, own, d, 0).running);
    fetch_inputs<F>(job, own, d, now);
    await_copies();
    block_barrier();
    int later = 0;
    for (uint32_t round = 0; now.running; round++) {
        expect_operands<F>(job, own, round, now.running);
        unwind_cells<F>(job, own, d, now, later, round, bias);
        later = now.running, now = moment_at(job, own, d, now.step - 1);
        fetch_inputs<F>(job, own, d, now);
        multiply_round(job, own, weights, round, later);
    }
    store_state<F>(job, own, d, later, bias);
}

template <class F>
static __global__ void __launch_bounds__(THREADS, 1) resident_kernel(const __grid_constant__ resident_job job) {
    const seat own = own_seat(&job);
    const desk d = own_desk<F>(&job, &own);
    if (!F::grid) clear_inboxes<F>(&job, &own);
    if (in_cluster<F>(&job)) open_arrivals(arrivals_of(&job, &own, 0));
    await_earlier_work();
    share<F> weights;
    load_share(&job, &own, &weights);
    if (in_cluster<F>(&job)) await_openings();
    if constexpr (F::backward) run_backward(&job, &own, &d, &weights);
    if constexpr (!F::backward) run_forward(&job, &own, &d, &weights);
}

template <isobit_type type, bool rounded, isobit_cell cell, bool backward> static const void *kernel_for(bool grid) {
    return grid ? (const void *)resident_kernel<form<type, rounded, cell, backward, true>>
                : (const void *)resident_kernel<form<type, rounded, cell, backward, false>>;
}

template <isobit_type type, bool rounded, isobit_cell cell = ISOBIT_RNN>
static const void *kernel_for(resident_variant v) {
    if constexpr (cell != LAST_RESIDENT_CELL)
        if (v.cell != cell) return kernel_for<type, rounded, (isobit_cell)(cell + 1)>(v);
    return v.backward ? kernel_for<type, rounded, cell, true>(v.across_grid)
                      : kernel_for<type, rounded, cell, false>(v.across_grid);
}
