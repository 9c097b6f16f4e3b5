#include "gpu/plan.h"

#include <stdlib.h>

// Over a million launches. The limit keeps an absurd shape from taking all of the host's memory.
enum { MAX_LIST_BYTES = 1 << 30 };

_Static_assert(sizeof(gpu_plan) <= MAX_PLAN_STATE_BYTES, "a one-off call keeps its plan on the stack");

void isobit_gpu_start_plan(gpu_plan *plan, const isobit_plan *owner) {
    const gpu_device *device = owner->context->device;
    plan->context = owner->context;
    plan->driver = device->driver;
    plan->sm_count = device->sm_count;
    plan->threads = device->threads;
    plan->covers_smaller = owner->covers_smaller;
    plan->scratch = (arena){isobit_gpu_scratch_address(), 0};
    plan->buffers = (buffer_table){.has_pointers = !owner->context->backend->has_handles};
    plan->independent = plan->has_waiting_blocks = false;
    plan->part = 0;
    plan->launches = (char *)plan->room;
    plan->used = 0;
    plan->capacity = sizeof plan->room;
}

isobit_status isobit_gpu_finish_plan(const gpu_plan *plan) {
    return plan->buffers.out_of_memory ? FAIL(ISOBIT_OUT_OF_MEMORY, "out of memory for a plan") : ISOBIT_OK;
}

static void release_list(gpu_plan *plan) {
    if (plan->launches != (char *)plan->room) free(plan->launches);
}

void isobit_gpu_release_plan(gpu_plan *plan) {
    release_list(plan);
    free(plan->buffers.buffers);
}

static isobit_status grow_list(gpu_plan *plan) {
    const int64_t capacity = 4 * plan->capacity;
    char *grown = capacity <= MAX_LIST_BYTES ? malloc((size_t)capacity) : NULL;
    if (!grown) return FAIL(ISOBIT_OUT_OF_MEMORY, "out of memory for a plan's launches");
    memcpy(grown, plan->launches, (size_t)plan->used);
    release_list(plan);
    plan->launches = grown;
    plan->capacity = capacity;
    return ISOBIT_OK;
}

isobit_status isobit_gpu_append(gpu_plan *plan, gpu_launch launch, const void *job) {
    const int64_t bytes = (int64_t)sizeof launch + launch.type->bytes;
    TRY(check_count(launch.shape.blocks));
    if (plan->used + bytes > plan->capacity) TRY(grow_list(plan));
    launch.part = plan->part;
    plan->has_waiting_blocks |= launch.shape.cluster > 1 || launch.shape.cooperative;
    memcpy(plan->launches + plan->used, &launch, sizeof launch);
    memcpy(plan->launches + plan->used + sizeof launch, job, (size_t)launch.type->bytes);
    plan->used += bytes;
    return ISOBIT_OK;
}

isobit_status isobit_gpu_add_repeat(gpu_plan *plan, repeat turns) {
    static const job_type type = {.bytes = sizeof(repeat)};
    return turns.turns > 1 ? isobit_gpu_append(plan, (gpu_launch){REPEAT, .type = &type}, &turns) : ISOBIT_OK;
}

isobit_status isobit_gpu_add_launch(gpu_plan *plan, gpu_kernel kernel, variant v, launch_shape shape,
                                    const job_type *type, const void *job) {
    ASSERT(type == isobit_gpu_job_type_of(kernel));
    if (shape.blocks == 0) return ISOBIT_OK;
    shape.threads = plan->threads, shape.groups = 1;
    gpu_launch launch = {kernel == RECURRENT_STEPS ? STEPS_LAUNCH : KERNEL_LAUNCH, type, .shape = shape};
    TRY(plan->driver->find_kernel(plan->context, kernel, v, &launch.kernel));
    return isobit_gpu_append(plan, launch, job);
}
