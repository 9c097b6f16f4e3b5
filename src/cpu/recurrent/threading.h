// How many threads a layer's work is worth, and how they divide it.
#pragma once

#include "core/threads.h"
#include "ops/recurrent/layer.h"

// A thread needs this many rows to make loading large weights worth while.
enum { ROWS_TO_REUSE_WEIGHTS = 8 };

// So few that every thread can keep all of them in its own cache.
static inline bool has_few_weights(const layer_spec *spec) {
    return spec->gates * spec->units * spec->outputs <= 1 << 16;
}

// For taking this many rows through a step.
static inline int step_threads(const isobit_context *context, const layer_spec *spec, int64_t rows) {
    enum {
        WORK_WORTH_A_THREAD = 1 << 19, // Multiply-adds.
        ACTIVATION_COST = 128,         // The multiply-adds that take as long as one gate's activation.
    };
    const int64_t row_work = spec->gates * spec->units * (spec->inputs + spec->outputs + ACTIVATION_COST);
    return tasks_for(context, mul_sat(rows, row_work), WORK_WORTH_A_THREAD);
}

// For packing or transposing the weights, a gate at a time.
static inline int gate_tasks(const isobit_context *context, const layer_spec *spec) {
    const int64_t weights = spec->gates * spec->units * (spec->inputs + spec->outputs);
    return (int)imin(tasks_for(context, weights, ELEMENTS_WORTH_A_THREAD), spec->gates);
}

// Into how many parts the threads should split a batch. With one, they do better to share each GEMM.
static inline int batch_parts(const layer_spec *spec, int64_t batch_size, int threads) {
    if (has_few_weights(spec)) return (int)iclamp(batch_size, 1, threads);
    const int parts = (int)imin(batch_size / ROWS_TO_REUSE_WEIGHTS, threads);
    return 2 * parts > threads ? parts : 1;
}
