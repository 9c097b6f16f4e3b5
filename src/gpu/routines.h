// The GPU operations as the routines of a back end. The one file that includes this defines `rehearse` and `run`.
#pragma once

#include "gpu/recurrent/weights.h"

static isobit_status rehearse(gpu_operation *perform, const isobit_context *context, const void *problem,
                              int64_t *bytes);
static isobit_status run(gpu_operation *perform, const isobit_context *context, const void *problem, char *scratch);

#define ROUTINE(name)                                                                                         \
    static isobit_status name##_scratch(const isobit_context *context, const void *problem, int64_t *bytes) { \
        return rehearse(isobit_gpu_##name, context, problem, bytes);                                          \
    }                                                                                                         \
    static isobit_status name##_run(const isobit_context *context, const void *problem, char *scratch) {      \
        return run(isobit_gpu_##name, context, problem, scratch);                                             \
    }                                                                                                         \
    static const routine name##_routine = {name##_scratch, name##_run}

ROUTINE(norm);
ROUTINE(norm_merge);
ROUTINE(lrn);
ROUTINE(convert);
ROUTINE(bf16);
ROUTINE(pack);
ROUTINE(layer);
ROUTINE(layer_backward);

// The members of `backend` that every GPU has.
// clang-format off
#define GPU_MEMBERS                                           \
    .packed_size = isobit_gpu_packed_size,                    \
    .chunk_rows = 1 << 14,                                    \
    .routines = {                                             \
        [OPERATION_NORM] = &norm_routine,                     \
        [OPERATION_NORM_MERGE] = &norm_merge_routine,         \
        [OPERATION_LRN] = &lrn_routine,                       \
        [OPERATION_CONVERT] = &convert_routine,               \
        [OPERATION_BF16] = &bf16_routine,                     \
        [OPERATION_PACK] = &pack_routine,                     \
        [OPERATION_LAYER] = &layer_routine,                   \
        [OPERATION_LAYER_BACKWARD] = &layer_backward_routine, \
    }
// clang-format on
