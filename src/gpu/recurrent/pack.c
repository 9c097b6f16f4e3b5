// Loads one direction of a layer: checks the caller's weights, and packs them as weights.h describes.
#include "gpu/gemm/move.h"
#include "gpu/gemm/packing.h"
#include "gpu/recurrent/weights.h"
#include "gpu/routines.h"

// The matrices come first, and need no clearing if they have no padding.
static isobit_status clear_layer(gpu_plan *plan, const layer_spec *spec, const packed_layer *layer, int64_t bytes) {
    const bool unpadded = (spec->inputs | spec->units | spec->outputs) % PADDING == 0;
    char *start = unpadded ? layer->peepholes.data : layer->input.weights.data;
    return isobit_gpu_clear_packed(plan, start, bytes - (start - layer->input.weights.data));
}

static isobit_status balance(gpu_plan *plan, const layer_spec *spec, packed_matrix to, const scaled_matrix *gates,
                             int count) {
    return isobit_gpu_balance(plan, to, gates, is_balanced(spec, gates) ? count : 0);
}

// Only the finished sum is flushed.
static isobit_status add_biases(gpu_plan *plan, const layer_spec *spec, matrices to, const layer_weights *from,
                                int gate) {
    const int width = padded(spec->units), second = recurrent_preact(spec, gate);
    const bool is_alone = second != gate || !is_given(&from->recurrent_bias[gate]);
    TRY(isobit_gpu_add_vector(plan, matrices_from(to, 0, gate * width), &from->bias[gate], is_alone));
    return isobit_gpu_add_vector(plan, matrices_from(to, 0, second * width), &from->recurrent_bias[gate], true);
}

isobit_status isobit_gpu_plan_pack(gpu_plan *plan, const pack_problem *p) {
    const layer_spec *spec = p->spec;
    const int width = padded(spec->units);
    packed_layer layer;
    const int64_t bytes = isobit_gpu_open_layer(spec, packed_address(plan, p->memory, p->packed), 0, &layer);
    TRY(isobit_gpu_check_values(plan, &p->checks, layer.found));
    if (p->only_checks) return ISOBIT_OK;
    TRY(clear_layer(plan, spec, &layer, bytes));
    TRY(balance(plan, spec, layer.input, p->weights->input, spec->gates));
    TRY(balance(plan, spec, layer.recurrent, p->weights->recurrent, spec->gates));
    TRY(balance(plan, spec, layer.projection, &p->weights->projection, 1));
    for (int gate = 0; gate < spec->gates; gate++) {
        TRY(isobit_gpu_pack_matrix(plan, layer.input, gate * width, &p->weights->input[gate], true));
        TRY(isobit_gpu_pack_matrix(plan, layer.recurrent, recurrent_place(spec, gate) * width,
                                   &p->weights->recurrent[gate], true));
        TRY(add_biases(plan, spec, layer.bias, p->weights, gate));
    }
    for (int which = 0; which < PEEPHOLES && spec->rules[0].peepholes; which++)
        TRY(isobit_gpu_add_vector(plan, matrices_from(layer.peepholes, which, 0), &p->weights->peepholes[which], true));
    return isobit_gpu_pack_matrix(plan, layer.projection, 0, &p->weights->projection, true);
}

isobit_status isobit_gpu_run_pack(const isobit_plan *plan, char *scratch) {
    return isobit_gpu_check_and_pack(plan->state, &((const pack_problem *)plan->problem)->checks, scratch);
}
