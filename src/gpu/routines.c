#include "gpu/routines.h"
#include "core/float_mode.h"
#include "gpu/replay.h"
#include "ops/recurrent/weights.h"

static isobit_status run_all(const isobit_plan *plan, char *scratch) {
    return isobit_gpu_replay(plan->state, ALL_PARTS, plan->buffers, scratch);
}

static void release(isobit_plan *plan) { isobit_gpu_release_plan(plan->state); }

// Planners round options to f32, which must not depend on the caller's floating-point mode.
static isobit_status plan_with(isobit_status (*planner)(gpu_plan *, const void *), isobit_plan *plan) {
    gpu_plan *launches = plan->state;
    isobit_gpu_start_plan(launches, plan);
    const float_mode callers = current_float_mode();
    set_default_float_mode();
    const isobit_status status = planner(launches, plan->problem);
    set_float_mode(&callers);
    TRY(status);
    plan->scratch_bytes = launches->scratch.used;
    return isobit_gpu_finish_plan(launches);
}

#define ROUTINE(name, planner, ...)                                                                         \
    static isobit_status add_##name(gpu_plan *plan, const void *problem) { return planner(plan, problem); } \
    static isobit_status plan_##name(isobit_plan *plan) { return plan_with(add_##name, plan); }             \
    static const routine name##_routine = {&isobit_##name##_operation, sizeof(gpu_plan), plan_##name,       \
                                           .release = release, __VA_ARGS__}

ROUTINE(norm, isobit_gpu_plan_norm, .run = run_all);
ROUTINE(norm_merge, isobit_gpu_plan_norm_merge, .run = run_all);
ROUTINE(lrn, isobit_gpu_plan_lrn, .run = run_all);
ROUTINE(convert, isobit_gpu_plan_convert, .run = run_all);
ROUTINE(bf16, isobit_gpu_plan_bf16, .run = run_all);
ROUTINE(linear_pack, isobit_gpu_plan_linear_pack, .run = isobit_gpu_run_linear_pack,
        .packed_size = isobit_gpu_linear_size);
ROUTINE(linear, isobit_gpu_plan_linear, .run = run_all);
ROUTINE(pack, isobit_gpu_plan_pack, .run = isobit_gpu_run_pack, .packed_size = isobit_gpu_packed_size);
ROUTINE(stack, isobit_gpu_plan_stack, .run = isobit_gpu_run_stack);
ROUTINE(stack_backward, isobit_gpu_plan_stack, .run = isobit_gpu_run_stack);

const routine *const isobit_gpu_routines[] = {
    &norm_routine,   &norm_merge_routine, &lrn_routine,   &convert_routine,        &bf16_routine, &linear_pack_routine,
    &linear_routine, &pack_routine,       &stack_routine, &stack_backward_routine, NULL};
