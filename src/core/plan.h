// Plan, then run. An *operation* is described by a *problem*: a struct of its options and tensors, which have passed
// every check. A back end's *routine* makes a plan for the problem, and runs it.
#pragma once

#include "core/arena.h"
#include "core/context.h"

#include <isobit/plan.h>
#include <isobit/tensor.h>

// What a plan that outlives its call has copied from the caller.
typedef struct plan_storage {
    struct stored_block *blocks;
    struct relocation *relocations; // The tensors whose data is an isobit_buffer.
    bool out_of_memory;
} plan_storage;

// One constant for each operation. Back ends match it by its address.
typedef struct operation {
    const char *name; // For the message that a back end does not have it.
    size_t problem_bytes;

    // Whether there is nothing to compute. Routines never see such a problem. Optional.
    bool (*is_empty)(const void *problem);

    // Replaces the problem's pointers to the caller's structs by pointers to copies. A `_plan` function needs
    // this and problem_bytes.
    void (*retain)(plan_storage *storage, void *problem);
} operation;

enum { MAX_PLAN_STATE_BYTES = 4096 };

struct isobit_plan {
    const isobit_context *context;
    isobit_context *scratch_owner; // The same, or NULL if the caller gave no context.
    const struct routine *routine; // NULL if the problem is empty.
    const void *problem;
    void *state; // The routine's own.
    int64_t scratch_bytes;
    bool covers_smaller;  // The scratch is being measured, and so must also serve any smaller problem.
    void *const *buffers; // Those of the present isobit_plan_run.
    plan_storage storage;
};

// While a context is measuring its scratch, this takes the place of a run.
static inline void note_scratch(isobit_context *context, const isobit_plan *plan) {
    context->measured = imax(context->measured, with_slack(plan->scratch_bytes));
}

// The index of an isobit_buffer, or −1 for any other pointer.
EXPORTED int isobit_private_buffer_index(const void *data);

// These return a copy that lasts as long as the plan. They return NULL for NULL, and if there is no memory.
void *isobit_retain(plan_storage *storage, const void *original, int64_t bytes);
const isobit_tensor *isobit_retain_tensor(plan_storage *storage, const isobit_tensor *tensor);

// For a tensor inside a struct that has been retained: has each run fill in its data, if that is an isobit_buffer.
void isobit_relocate(plan_storage *storage, isobit_tensor *tensor);

// Plans a problem without copying it. `state` has MAX_PLAN_STATE_BYTES, and the plan's contexts are already set.
isobit_status isobit_plan_in_place(const operation *which, const void *problem, void *state, isobit_plan *plan);

// Makes a plan with its own copy of the problem. `prototype` has the contexts.
isobit_status isobit_create_plan(const operation *which, const void *problem, const isobit_plan *prototype,
                                 isobit_plan **plan);
