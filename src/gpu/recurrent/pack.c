// Loads one direction of a layer: checks the caller's weights, and packs them as weights.h describes.
#include "formulas/packing.h"
#include "gpu/recurrent/moves.h"
#include "gpu/replay.h"
#include "gpu/routines.h"

// The parts of the plan. The second runs only if the first has found nothing to refuse.
enum { CHECKING, PACKING };

#define PACKABLE 1.0f // A value that passes every check.

static isobit_status fill_floats(gpu_plan *plan, float *to, int64_t count, float value) {
    return isobit_gpu_fill(plan, (matrices){(char *)to, 0, 0, ISOBIT_F32}, 1, count, value);
}

static isobit_status check_values(gpu_plan *plan, const pack_problem *p, float *found) {
    plan->check_found = found;
    TRY(fill_floats(plan, found, p->checks.count, PACKABLE));
    for (int index = 0; index < p->checks.count; index++) {
        const isobit_tensor *values = p->checks.tensors[index];
        const check_job job = {values->shape[0], values->rank == 2 ? values->shape[1] : 1, bound_table(plan, values),
                               p->spec->precision, found + index};
        TRY(ADD_LAUNCH(plan, RECURRENT_CHECK, untyped, div_up(element_count(values), plan->threads), &job));
    }
    return ISOBIT_OK;
}

static isobit_status balance(gpu_plan *plan, const layer_spec *spec, packed_matrix to, const scaled_matrix *gates,
                             int count) {
    if (!to.balance) return ISOBIT_OK;
    if (!is_balanced(spec, gates)) return fill_floats(plan, to.balance, to.k, 1);
    const int outputs = (int)gates->weights.shape[0], inputs = (int)gates->weights.shape[1];
    balance_job job = {FIRST_FOR_INPUTS, count, inputs, outputs, padded(outputs), .scales = to.scales, to.balance};
    for (int gate = 0; gate < count; gate++) job.weights[gate] = bound_table(plan, &gates[gate].weights);
    for (; job.pass <= LAST_FOR_INPUTS; job.pass++)
        TRY(ADD_LAUNCH(plan, RECURRENT_BALANCE, untyped,
                       div_up(job.pass == FOR_OUTPUTS ? count * outputs : inputs, plan->threads), &job));
    return ISOBIT_OK;
}

static isobit_status pack_matrix(gpu_plan *plan, packed_matrix whole, int64_t column, const scaled_matrix *from) {
    if (!is_given(&from->weights) || element_count(&from->weights) == 0) return ISOBIT_OK;
    const packed_matrix to = packed_columns(whole, (range){column, from->weights.shape[0]});
    if (to.weights.type != ISOBIT_I8) {
        const isobit_tensor given = bound(plan, &from->weights), packed = as_weights(to.weights, &given);
        return isobit_gpu_copy(plan, &given, &packed);
    }
    const quantise_job job = {from->weights.shape[1],
                              to.columns,
                              bound_table(plan, &from->weights),
                              bound_table(plan, &from->scale),
                              to.weights,
                              to.scales,
                              to.balance};
    return ADD_LAUNCH(plan, RECURRENT_QUANTISE, (variant){.type = ISOBIT_I8}, div_up(job.columns, plan->threads), &job);
}

// The matrices come first, and need no clearing if they have no padding.
static isobit_status clear_layer(gpu_plan *plan, const layer_spec *spec, const packed_layer *layer, int64_t bytes) {
    const bool unpadded = (spec->inputs | spec->units | spec->outputs) % PADDING == 0;
    char *start = layer->input.weights.data;
    const matrices lines = {unpadded ? layer->peepholes.data : start, ARENA_ALIGNMENT, 0, ISOBIT_F32};
    const int64_t count = (bytes - (lines.data - start)) / ARENA_ALIGNMENT;
    TRY(check_count(count));
    return isobit_gpu_fill(plan, lines, count, ARENA_ALIGNMENT / sizeof(float), 0);
}

isobit_status isobit_gpu_plan_pack(gpu_plan *plan, const pack_problem *p) {
    const layer_spec *spec = p->spec;
    const int width = padded(spec->units);
    packed_layer layer;
    const int64_t bytes = isobit_gpu_open_layer(spec, packed_address(plan, p->memory, p->packed), 0, &layer);
    plan->part = CHECKING;
    TRY(check_values(plan, p, layer.found));
    if (p->only_checks) return ISOBIT_OK;
    plan->part = PACKING;
    TRY(clear_layer(plan, spec, &layer, bytes));
    TRY(balance(plan, spec, layer.input, p->weights->input, spec->gates));
    TRY(balance(plan, spec, layer.recurrent, p->weights->recurrent, spec->gates));
    TRY(balance(plan, spec, layer.projection, &p->weights->projection, 1));
    for (int gate = 0; gate < spec->gates; gate++) {
        TRY(pack_matrix(plan, layer.input, gate * width, &p->weights->input[gate]));
        TRY(pack_matrix(plan, layer.recurrent, recurrent_place(spec, gate) * width, &p->weights->recurrent[gate]));
        TRY(isobit_gpu_add_vector(plan, matrices_from(layer.bias, 0, gate * width), &p->weights->bias[gate]));
        TRY(isobit_gpu_add_vector(plan, matrices_from(layer.bias, 0, recurrent_preact(spec, gate) * width),
                                  &p->weights->recurrent_bias[gate]));
    }
    for (int which = 0; which < PEEPHOLES && spec->rules[0].peepholes; which++)
        TRY(isobit_gpu_add_vector(plan, matrices_from(layer.peepholes, which, 0), &p->weights->peepholes[which]));
    return pack_matrix(plan, layer.projection, 0, &p->weights->projection);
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

isobit_status isobit_gpu_run_pack(const isobit_plan *plan, char *scratch) {
    const pack_problem *p = plan->problem;
    if (p->checks.count) TRY(run_checks(plan->state, &p->checks));
    return isobit_gpu_replay(plan->state, (range){PACKING, 1}, NULL, scratch);
}
