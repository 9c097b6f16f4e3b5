// A plan on a GPU: a list of launches, which is built once and replayed by each run.
#pragma once

#include "core/view.h"
#include "gpu/address.h"
#include "gpu/driver.h"

typedef enum launch_kind {
    KERNEL_LAUNCH,
    STEPS_LAUNCH, // A kernel whose job starts with the number of a time step, as an int. A repeat advances that.
    VENDOR_GEMM,  // A call to the vendor's library, with a job of the back end's own.
    REPEAT,       // Its job is a `repeat`.
} launch_kind;

typedef struct launch_shape {
    int64_t blocks;
    int threads, groups; // A block has so many groups of so many threads.
    int cluster;         // Blocks.
    int64_t shared_bytes;
    bool spread;      // It has few blocks, which must not crowd onto the SMs that the launch before frees first.
    bool cooperative; // The blocks wait for each other, so all must run at once.
} launch_shape;

// In a plan, each launch is followed by its job.
typedef struct gpu_launch {
    launch_kind kind;
    const job_type *type;
    const void *kernel; // The back end's handle.
    launch_shape shape;
    int part; // Plans number their parts, such as layers, so that a run can take only some.
} gpu_launch;

// Takes the launches from `start` to here for several turns, so that a plan need not list every time step.
typedef struct repeat {
    int64_t start; // The plan's `used`, before the first of them.
    int turns;
    int steps;     // What each turn adds to the time step of a STEPS_LAUNCH,
    int64_t bytes; // and to each address from isobit_gpu_moving.
} repeat;

typedef struct gpu_plan {
    const isobit_context *context;
    const gpu_driver *driver;
    int sm_count, threads;
    bool covers_smaller;     // As in isobit_plan.
    bool independent;        // Its blocks must not wait for each other, so that it can run on any part of the chip.
    bool has_waiting_blocks; // Some launch has clusters, or is cooperative.

    arena scratch;
    buffer_table buffers;
    int part;           // That of the next launch to be added. After a failed run, that of the launch that failed.
    float *check_found; // Where a load's checks of values leave what they find.

    char *launches; // A short list lies in `room`, so that a one-off call on a norm allocates nothing.
    int64_t used, capacity;
    int64_t room[448];
} gpu_plan;

void isobit_gpu_start_plan(gpu_plan *plan, const isobit_plan *owner);
isobit_status isobit_gpu_finish_plan(const gpu_plan *plan);
void isobit_gpu_release_plan(gpu_plan *plan);

static inline bool needs_more_of_chip(const gpu_plan *plan) {
    return plan->has_waiting_blocks && plan->driver->has_part_of_chip(plan->context);
}

// `job` is of the launch's type.
isobit_status isobit_gpu_append(gpu_plan *plan, gpu_launch launch, const void *job);
isobit_status isobit_gpu_add_repeat(gpu_plan *plan, repeat turns);

// For the kernels that have one variant.
static const variant untyped = {.type = ISOBIT_F32};

// Adds a launch of a shared kernel, unless it has no blocks. Its threads are the plan's.
#define ADD_LAUNCH(plan, kernel, v, blocks, job) \
    isobit_gpu_add_launch(plan, kernel, v, (launch_shape){(blocks), .cluster = 1}, TYPE_OF_JOB(job), job)
isobit_status isobit_gpu_add_launch(gpu_plan *plan, gpu_kernel kernel, variant v, launch_shape shape,
                                    const job_type *type, const void *job);

// The caller's tensor, with an address for its `data`. Planners see only such tensors. NULL gives an absent one.
static inline isobit_tensor bound(gpu_plan *plan, const isobit_tensor *tensor) {
    if (!is_given(tensor)) return (isobit_tensor){0};
    isobit_tensor view = *tensor;
    view.data = element_count(tensor) ? isobit_gpu_bind(&plan->buffers, tensor->data) : NULL;
    return view;
}

// Kernels count blocks, and the terms of one total, in 32 bits.
static inline isobit_status check_count(int64_t count) {
    if (count <= INT32_MAX) return ISOBIT_OK;
    return FAIL(ISOBIT_UNSUPPORTED, "the call makes over 2^31 pieces of work; expected fewer on a GPU");
}

// The least power of two that is `wanted` or more, but no more than `most`.
static inline int power_of_two_from(int64_t wanted, int most) {
    int power = 1;
    while (power < wanted && power < most) power *= 2;
    return power;
}
