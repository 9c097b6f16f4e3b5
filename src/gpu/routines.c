#include "gpu/routines.h"
#include "core/float_mode.h"
#include "gpu/replay.h"
#include "ops/recurrent/weights.h"

static void release(isobit_plan *plan) { isobit_gpu_release_plan(plan->state); }

typedef isobit_status planner(gpu_plan *plan, const void *problem);

// Planners round options to f32, which must not depend on the caller's floating-point mode.
static isobit_status fill_plan(planner *add_launches, const isobit_plan *owner, bool independent, gpu_plan *plan) {
    isobit_gpu_start_plan(plan, owner);
    plan->independent = independent;
    const float_mode callers = current_float_mode();
    set_default_float_mode();
    const isobit_status status = add_launches(plan, owner->problem);
    set_float_mode(&callers);
    return status == ISOBIT_OK ? isobit_gpu_finish_plan(plan) : status;
}

// A recurrent layer's planner reserves the general path's scratch by itself, which is quicker than planning that path.
static isobit_status plan_with(planner *add_launches, const operation *of, isobit_plan *plan) {
    gpu_plan *launches = plan->state, fallback;
    TRY(fill_plan(add_launches, plan, false, launches));
    plan->scratch_bytes = launches->scratch.used;
    if (!launches->has_waiting_blocks || of != &isobit_norm_operation) return ISOBIT_OK;
    const isobit_status status = fill_plan(add_launches, plan, true, &fallback);
    plan->scratch_bytes = imax(plan->scratch_bytes, fallback.scratch.used);
    isobit_gpu_release_plan(&fallback);
    return status;
}

static isobit_status run_independently(planner *add_launches, const isobit_plan *plan, int first_part, char *scratch) {
    gpu_plan fallback;
    isobit_status status = fill_plan(add_launches, plan, true, &fallback);
    if (status == ISOBIT_OK)
        status = isobit_gpu_replay(&fallback, (range){first_part, INT32_MAX}, plan->buffers, scratch);
    isobit_gpu_release_plan(&fallback);
    return status;
}

// A queue that has only part of the GPU gets a plan whose blocks are independent. If a queue does not say so
// beforehand, it refuses a launch. By then that layer of a network has written only what the general path overwrites.
static isobit_status run_anywhere(planner *add_launches, const isobit_plan *plan, char *scratch) {
    gpu_plan *launches = plan->state;
    if (needs_more_of_chip(launches)) return run_independently(add_launches, plan, 0, scratch);
    const isobit_status status = isobit_gpu_replay(launches, ALL_PARTS, plan->buffers, scratch);
    const bool in_layer = status == ISOBIT_UNSUPPORTED && launches->part > 0;
    return in_layer ? run_independently(add_launches, plan, launches->part, scratch) : status;
}

#define PLANNER(name, function)                                                                              \
    static isobit_status add_##name(gpu_plan *plan, const void *problem) { return function(plan, problem); } \
    static isobit_status plan_##name(isobit_plan *plan) {                                                    \
        return plan_with(add_##name, &isobit_##name##_operation, plan);                                      \
    }

#define DESCRIBE(name, ...)                                                                           \
    static const routine name##_routine = {&isobit_##name##_operation, sizeof(gpu_plan), plan_##name, \
                                           .release = release, __VA_ARGS__}

#define ROUTINE(name, function)                                               \
    PLANNER(name, function)                                                   \
    static isobit_status run_##name(const isobit_plan *plan, char *scratch) { \
        return run_anywhere(add_##name, plan, scratch);                       \
    }                                                                         \
    DESCRIBE(name, .run = run_##name)

#define PACKER(name, function, runner, size) \
    PLANNER(name, function)                  \
    DESCRIBE(name, .run = (runner), .packed_size = (size))

ROUTINE(norm, isobit_gpu_plan_norm);
ROUTINE(norm_merge, isobit_gpu_plan_norm_merge);
ROUTINE(lrn, isobit_gpu_plan_lrn);
ROUTINE(convert, isobit_gpu_plan_convert);
ROUTINE(bf16, isobit_gpu_plan_bf16);
ROUTINE(linear, isobit_gpu_plan_linear);
ROUTINE(stack, isobit_gpu_plan_stack);
ROUTINE(stack_backward, isobit_gpu_plan_stack);
PACKER(linear_pack, isobit_gpu_plan_linear_pack, isobit_gpu_run_linear_pack, isobit_gpu_linear_size);
PACKER(pack, isobit_gpu_plan_pack, isobit_gpu_run_pack, isobit_gpu_packed_size);

const routine *const isobit_gpu_routines[] = {
    &norm_routine,   &norm_merge_routine, &lrn_routine,   &convert_routine,        &bf16_routine, &linear_pack_routine,
    &linear_routine, &pack_routine,       &stack_routine, &stack_backward_routine, NULL};
