#include "gpu/routines.h"
#include "gpu/replay.h"
#include "ops/recurrent/weights.h"

static isobit_status run_all(const isobit_plan *plan, char *scratch) {
    return isobit_gpu_replay(plan->state, ALL_PARTS, plan->buffers, scratch);
}

static void release(isobit_plan *plan) { isobit_gpu_release_plan(plan->state); }

#define ROUTINE(name, planner, ...)                                                                   \
    static isobit_status plan_##name(isobit_plan *plan) {                                             \
        gpu_plan *launches = plan->state;                                                             \
        isobit_gpu_start_plan(launches, plan);                                                        \
        TRY(planner(launches, plan->problem));                                                        \
        plan->scratch_bytes = launches->scratch.used;                                                 \
        return isobit_gpu_finish_plan(launches);                                                      \
    }                                                                                                 \
    static const routine name##_routine = {&isobit_##name##_operation, sizeof(gpu_plan), plan_##name, \
                                           .release = release, __VA_ARGS__}

ROUTINE(norm, isobit_gpu_plan_norm, .run = run_all);
ROUTINE(norm_merge, isobit_gpu_plan_norm_merge, .run = run_all);
ROUTINE(lrn, isobit_gpu_plan_lrn, .run = run_all);
ROUTINE(convert, isobit_gpu_plan_convert, .run = run_all);
ROUTINE(bf16, isobit_gpu_plan_bf16, .run = run_all);
ROUTINE(pack, isobit_gpu_plan_pack, .run = isobit_gpu_run_pack, .packed_size = isobit_gpu_packed_size);
ROUTINE(stack, isobit_gpu_plan_stack, .run = isobit_gpu_run_stack);
ROUTINE(stack_backward, isobit_gpu_plan_stack, .run = isobit_gpu_run_stack);

const routine *const isobit_gpu_routines[] = {&norm_routine,    &norm_merge_routine,     &lrn_routine,
                                              &convert_routine, &bf16_routine,           &pack_routine,
                                              &stack_routine,   &stack_backward_routine, NULL};
