// The GPU operations as the routines of a back end. The one file that includes this defines `rehearse` and `run`.
#pragma once

#include "gpu/recurrent/weights.h"
#include "ops/bf16.h"
#include "ops/convert.h"
#include "ops/lrn.h"
#include "ops/norm.h"
#include "ops/recurrent/run.h"
#include "ops/recurrent/weights.h"

static isobit_status rehearse(gpu_operation *perform, const isobit_context *context, const void *problem,
                              int64_t *bytes);
static isobit_status run(gpu_operation *perform, const isobit_context *context, const void *problem, char *scratch);

#define ROUTINE(name, function, size)                                                  \
    static isobit_status plan_##name(isobit_plan *plan) {                              \
        return rehearse(function, plan->context, plan->problem, &plan->scratch_bytes); \
    }                                                                                  \
    static isobit_status run_##name(const isobit_plan *plan, char *scratch) {          \
        return run(function, plan->context, plan->problem, scratch);                   \
    }                                                                                  \
    static const routine name##_routine = {&isobit_##name##_operation, 0, plan_##name, run_##name, size}

ROUTINE(norm, isobit_gpu_norm, NULL);
ROUTINE(norm_merge, isobit_gpu_norm_merge, NULL);
ROUTINE(lrn, isobit_gpu_lrn, NULL);
ROUTINE(convert, isobit_gpu_convert, NULL);
ROUTINE(bf16, isobit_gpu_bf16, NULL);
ROUTINE(pack, isobit_gpu_pack, isobit_gpu_packed_size);
ROUTINE(stack, isobit_gpu_stack, NULL);
ROUTINE(stack_backward, isobit_gpu_stack, NULL);

static const routine *const gpu_routines[] = {&norm_routine,    &norm_merge_routine,     &lrn_routine,
                                              &convert_routine, &bf16_routine,           &pack_routine,
                                              &stack_routine,   &stack_backward_routine, NULL};
