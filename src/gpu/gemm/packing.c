#include "gpu/gemm/packing.h"
#include "formulas/packing.h"
#include "gpu/gemm/move.h"
#include "gpu/replay.h"

// The parts of the plan. The second runs only if the first has found nothing to refuse.
enum { CHECKING, PACKING };

#define PACKABLE 1.0f // A value that passes every check.

static isobit_status fill_floats(gpu_plan *plan, float *to, int64_t count, float value) {
    return isobit_gpu_fill(plan, (matrices){(char *)to, 0, 0, ISOBIT_F32}, 1, count, value);
}

isobit_status isobit_gpu_check_values(gpu_plan *plan, const value_checks *checks, float *found) {
    plan->part = CHECKING;
    plan->check_found = found;
    TRY(fill_floats(plan, found, checks->count, PACKABLE));
    for (int index = 0; index < checks->count; index++) {
        const isobit_tensor *values = checks->tensors[index];
        const check_job job = {values->shape[0], values->rank == 2 ? values->shape[1] : 1, bound_table(plan, values),
                               checks->precision, found + index};
        TRY(ADD_LAUNCH(plan, CHECK_WEIGHTS, untyped, div_up(element_count(values), plan->threads), &job));
    }
    plan->part = PACKING;
    return ISOBIT_OK;
}

isobit_status isobit_gpu_clear_packed(gpu_plan *plan, char *start, int64_t bytes) {
    TRY(check_count(bytes / ARENA_ALIGNMENT));
    return isobit_gpu_fill(plan, (matrices){start, ARENA_ALIGNMENT, 0, ISOBIT_F32}, bytes / ARENA_ALIGNMENT,
                           ARENA_ALIGNMENT / sizeof(float), 0);
}

isobit_status isobit_gpu_balance(gpu_plan *plan, packed_matrix to, const scaled_matrix *gates, int count) {
    if (!to.balance) return ISOBIT_OK;
    if (count == 0) return fill_floats(plan, to.balance, to.k, 1);
    const int outputs = (int)gates->weights.shape[0], inputs = (int)gates->weights.shape[1];
    balance_job job = {FIRST_FOR_INPUTS, count, inputs, outputs, padded(outputs), .scales = to.scales, to.balance};
    for (int gate = 0; gate < count; gate++) job.weights[gate] = bound_table(plan, &gates[gate].weights);
    for (; job.pass <= LAST_FOR_INPUTS; job.pass++)
        TRY(ADD_LAUNCH(plan, BALANCE_WEIGHTS, untyped,
                       div_up(job.pass == FOR_OUTPUTS ? count * outputs : inputs, plan->threads), &job));
    return ISOBIT_OK;
}

isobit_status isobit_gpu_pack_matrix(gpu_plan *plan, packed_matrix whole, int64_t column, const scaled_matrix *from,
                                     bool flushes) {
    if (!is_given(&from->weights) || element_count(&from->weights) == 0) return ISOBIT_OK;
    const packed_matrix to = packed_columns(whole, (range){column, from->weights.shape[0]});
    if (to.weights.type != ISOBIT_I8) {
        const isobit_tensor given = bound(plan, &from->weights), packed = as_weights(to.weights, &given);
        return isobit_gpu_copy_changed(plan, &given, (value_change){1, flushes}, &packed);
    }
    const quantise_job job = {from->weights.shape[1],
                              to.columns,
                              bound_table(plan, &from->weights),
                              bound_table(plan, &from->scale),
                              to.weights,
                              to.scales,
                              to.balance};
    return ADD_LAUNCH(plan, QUANTISE_WEIGHTS, (variant){.type = ISOBIT_I8}, div_up(job.columns, plan->threads), &job);
}

static isobit_status run_checks(gpu_plan *plan, const value_checks *checks) {
    float found[MAX_VALUE_CHECKS];
    for (int index = 0; index < checks->count; index++) found[index] = PACKABLE;
    TRY(isobit_gpu_replay(plan, (range){CHECKING, 1}, NULL, NULL));
    TRY(plan->driver->read(plan->context, found, isobit_gpu_locate(&plan->buffers, plan->check_found),
                           (size_t)checks->count * sizeof *found));
    for (int index = 0; index < checks->count; index++)
        if (!is_packable(checks->precision, found[index]))
            return isobit_private_refuse_value(checks, index, found[index]);
    return ISOBIT_OK;
}

isobit_status isobit_gpu_check_and_pack(gpu_plan *plan, const value_checks *checks, char *scratch) {
    if (checks->count) TRY(run_checks(plan, checks));
    return isobit_gpu_replay(plan, (range){PACKING, 1}, NULL, scratch);
}
