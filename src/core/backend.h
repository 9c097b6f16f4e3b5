// What a back end provides: a routine for each operation that it supports, and its ways of handling memory.
#pragma once

#include "core/plan.h"

// One back end's implementation of one operation.
typedef struct routine {
    const operation *operation;
    size_t state_bytes; // Of plan->state. At most MAX_PLAN_STATE_BYTES.

    // Chooses kernels and block sizes for plan->problem, and sets the plan's state and scratch_bytes. This is the place
    // to refuse a problem. The tensors' pointers may not be known yet. Optional.
    isobit_status (*plan)(isobit_plan *plan);

    // The scratch is aligned to ARENA_ALIGNMENT, unless it is a handle.
    isobit_status (*run)(const isobit_plan *plan, char *scratch);

    // Only for an operation that packs weights: their size in bytes, given the layer's spec.
    int64_t (*packed_size)(const isobit_context *context, const void *spec);

    // Frees whatever `plan` allocated, even if it failed. Optional.
    void (*release)(isobit_plan *plan);
} routine;

// A byte of a device's memory. Where the device has pointers, the buffer is NULL and the offset is the pointer.
typedef struct device_location {
    void *buffer;
    int64_t offset;
} device_location;

// The functions are optional.
typedef struct backend {
    const char *name;
    const routine *const *routines; // They end with NULL.

    // Refuses a tensor that the device cannot read, or write if it is an output.
    isobit_status (*check_memory)(const isobit_context *context, const char *name, const isobit_tensor *tensor,
                                  bool is_output);

    bool dense_tape, narrow_tape; // As layer_tape describes.

    // Memory is known by handles, which cannot be added to. Several handles may share bytes, so `location_of` maps each
    // to the whole buffer that it lies in.
    bool has_handles;
    device_location (*location_of)(void *handle);

    // Where a context cannot keep its scratch from call to call, these provide it for one call.
    isobit_status (*acquire_scratch)(const isobit_context *context, int64_t bytes, void **memory);
    void (*release_scratch)(const isobit_context *context, void *memory);

    // Releases what a context holds of the device.
    void (*close)(const isobit_context *context);
} backend;

static inline char *start_of_scratch(const isobit_plan *plan, void *memory) {
    return plan->context->backend->has_handles ? memory : aligned(memory);
}

static inline void release_state(isobit_plan *plan) {
    if (plan->routine && plan->routine->release) plan->routine->release(plan);
}

// Refuses an operation that the context's back end does not support.
isobit_status isobit_find_routine(const isobit_context *context, const operation *wanted, const routine **found);
