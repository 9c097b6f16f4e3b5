// A forward or backward run of a whole network.
#pragma once

#include "ops/recurrent/network.h"

typedef struct stack_problem {
    const isobit_network *network;
    bool backward;
    isobit_run run;     // In backward, its states are the gradients of the final state (read) and the initial one.
    isobit_tensor x, y; // [steps, batch, ·], or packed [rows, 1, ·]. y may be absent. In backward it is dy.

    // Only in backward.
    isobit_tensor dx, dattention;
    const isobit_weights *const *weight_gradients;
} stack_problem;

static inline int64_t sequence_count(const stack_problem *problem) {
    return problem->run.packed_sequences ? problem->run.packed_sequences : problem->x.shape[1];
}

// NULL if none are wanted.
static inline const isobit_weights *weight_gradients_of(const stack_problem *problem, int plane) {
    return problem->weight_gradients ? problem->weight_gradients[plane] : NULL;
}

EXPORTED extern const operation isobit_stack_operation, isobit_stack_backward_operation;

isobit_status isobit_describe_run(const checker *check, const isobit_network *network, const isobit_run *run,
                                  const isobit_tensor *x, const isobit_tensor *y, stack_problem *problem);
isobit_status isobit_describe_backward(const checker *check, const isobit_network *network, const isobit_run *run,
                                       const isobit_tensor *x, const isobit_network_gradients *gradients,
                                       stack_problem *problem);

// Describing a run includes this.
isobit_status isobit_check_lengths(const stack_problem *problem);
