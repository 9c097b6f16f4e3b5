// Running a stack of layers, one layer problem after another.
#pragma once

#include "ops/recurrent/network.h"

// A call that has passed its checks.
typedef struct stack_call {
    const isobit_network *network;
    const isobit_run *run;
    const isobit_tensor *x, *y; // [steps, batch, ·], or packed [rows, 1, ·]. y may be absent, not NULL.
    const isobit_network_gradients *gradients; // NULL in a forward run.
} stack_call;

static inline int64_t sequence_count(const stack_call *call) {
    return call->run->packed_batch ? call->run->packed_batch : call->x->shape[1];
}

isobit_status isobit_run_stack(isobit_context *context, const stack_call *call);

int64_t isobit_tape_bytes(const isobit_network *network, int64_t steps, int64_t batch, bool recompute_gates);
