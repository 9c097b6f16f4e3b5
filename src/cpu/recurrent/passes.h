// A forward or backward pass over one layer. A plan also serves the same layer with fewer steps.
#pragma once

#include "ops/recurrent/layer.h"

// Tasks take separate sequences, and perhaps separate directions. A lone task shares out its GEMMs instead.
typedef struct layer_plan {
    int batch_parts, parallel_directions;
    int64_t rows, block_rows; // The most that a task has in one step, and in a block of steps.
    int64_t task_bytes;
} layer_plan;

static inline int task_count(const layer_plan *plan) { return plan->batch_parts * plan->parallel_directions; }

layer_plan isobit_plan_forward(const isobit_context *context, const layer_problem *problem);
void isobit_run_forward(const isobit_context *context, const layer_problem *problem, const layer_plan *plan,
                        char *scratch);

// Returns false, having done nothing, unless the problem suits kernels/small_layer.h.
bool isobit_run_small_layer(const isobit_context *context, const layer_problem *problem);

layer_plan isobit_plan_backward(const isobit_context *context, const layer_problem *problem);
void isobit_run_backward(const isobit_context *context, const layer_problem *problem, const layer_plan *plan,
                         char *scratch);
