#include "gpu/recurrent/weights.h"
#include "formulas/packing.h"
#include "gpu/recurrent/moves.h"

static packed_matrix take_matrix(arena *memory, isobit_type type, int64_t k_size, int64_t columns,
                                 int64_t direction_pitch) {
    const int64_t pitch = columns * isobit_type_size(type);
    packed_matrix m =
        float_weights((matrices){arena_take(memory, k_size, pitch), pitch, direction_pitch, type}, k_size, columns);
    if (type != ISOBIT_I8 || !k_size || !columns) return m;
    m.scales = TAKE(memory, column_scale, columns);
    m.balance = TAKE(memory, float, k_size);
    return m;
}

int64_t isobit_gpu_open_layer(const layer_spec *spec, const char *memory, int64_t direction_pitch,
                              packed_layer *layer) {
    const int width = padded(spec->units), sums = spec->gates * width, outputs = padded(spec->outputs);
    const int peepholes = spec->rules[0].peepholes ? PEEPHOLES : 0;
    arena packed = {(char *)memory, 0};
    layer->input = take_matrix(&packed, spec->precision, padded(spec->inputs), sums, direction_pitch);
    layer->recurrent = take_matrix(&packed, spec->precision, outputs, sums, direction_pitch);
    layer->projection = take_matrix(&packed, spec->precision, width, spec->projected ? outputs : 0, direction_pitch);
    layer->peepholes = take_matrix(&packed, ISOBIT_F32, peepholes, width, direction_pitch).weights;
    layer->bias = take_matrix(&packed, ISOBIT_F32, 1, spec->preacts * width, direction_pitch).weights;
    layer->found = TAKE(&packed, float, MAX_VALUE_CHECKS);
    return packed.used;
}

int64_t isobit_gpu_packed_size(const isobit_context *context, const void *spec) {
    (void)context;
    return isobit_gpu_open_layer(spec, NULL, 0, &(packed_layer){0});
}

static isobit_status fill_floats(const gpu_queue *queue, float *to, int64_t count, float value) {
    return isobit_gpu_fill(queue, (matrices){(char *)to, 0, 0, ISOBIT_F32}, 1, count, value);
}

static isobit_status check_values(const gpu_queue *queue, const pack_problem *p, float *on_device) {
    const float packable = 1;
    float found[MAX_VALUE_CHECKS];
    if (p->checks.count == 0 || queue->rehearsing) return ISOBIT_OK;
    TRY(fill_floats(queue, on_device, p->checks.count, packable));
    for (int index = 0; index < p->checks.count; index++) {
        const isobit_tensor *values = p->checks.tensors[index];
        const check_job job = {values->shape[0], values->rank == 2 ? values->shape[1] : 1, table_of(values),
                               p->spec->precision, on_device + index};
        TRY(launch(queue, RECURRENT_CHECK, untyped, div_up(element_count(values), queue->threads), &job));
        found[index] = packable;
    }
    TRY(queue->driver->read(queue, found, on_device, (size_t)p->checks.count * sizeof *found));
    for (int index = 0; index < p->checks.count; index++)
        if (!is_packable(p->spec->precision, found[index]))
            return isobit_private_refuse_value(&p->checks, index, found[index]);
    return ISOBIT_OK;
}

static isobit_status balance(const gpu_queue *queue, const layer_spec *spec, packed_matrix to,
                             const scaled_matrix *gates, int count) {
    if (!to.balance) return ISOBIT_OK;
    if (!is_balanced(spec, gates)) return fill_floats(queue, to.balance, to.k, 1);
    const int outputs = (int)gates->weights.shape[0], inputs = (int)gates->weights.shape[1];
    balance_job job = {FIRST_FOR_INPUTS, count, inputs, outputs, padded(outputs), .scales = to.scales, to.balance};
    for (int gate = 0; gate < count; gate++) job.weights[gate] = table_of(&gates[gate].weights);
    for (; job.pass <= LAST_FOR_INPUTS; job.pass++)
        TRY(launch(queue, RECURRENT_BALANCE, untyped,
                   div_up(job.pass == FOR_OUTPUTS ? count * outputs : inputs, queue->threads), &job));
    return ISOBIT_OK;
}

static isobit_status pack_matrix(gpu_queue *queue, packed_matrix whole, int64_t column, const scaled_matrix *from) {
    if (!is_given(&from->weights) || element_count(&from->weights) == 0) return ISOBIT_OK;
    const packed_matrix to = packed_columns(whole, (range){column, from->weights.shape[0]});
    if (to.weights.type != ISOBIT_I8) {
        const isobit_tensor packed = as_weights(to.weights, &from->weights);
        return isobit_gpu_copy(queue, &from->weights, &packed);
    }
    const quantise_job job = {from->weights.shape[1],
                              to.columns,
                              table_of(&from->weights),
                              table_of(&from->scale),
                              to.weights,
                              to.scales,
                              to.balance};
    return launch(queue, RECURRENT_QUANTISE, (variant){.type = ISOBIT_I8}, div_up(job.columns, queue->threads), &job);
}

// Matrices that have no padding are about to be overwritten, and come first.
static isobit_status clear_layer(const gpu_queue *queue, const pack_problem *p, const packed_layer *layer,
                                 int64_t bytes) {
    const bool unpadded = (p->spec->inputs | p->spec->units | p->spec->outputs) % PADDING == 0;
    const matrices lines = {unpadded ? layer->peepholes.data : p->packed, ARENA_ALIGNMENT, 0, ISOBIT_F32};
    const int64_t count = (bytes - (lines.data - p->packed)) / ARENA_ALIGNMENT;
    TRY(check_count(count));
    return isobit_gpu_fill(queue, lines, count, ARENA_ALIGNMENT / sizeof(float), 0);
}

isobit_status isobit_gpu_pack(gpu_queue *queue, const void *problem) {
    const pack_problem *p = problem;
    const layer_spec *spec = p->spec;
    const int width = padded(spec->units);
    packed_layer layer;
    const int64_t bytes = isobit_gpu_open_layer(spec, p->packed, 0, &layer);
    TRY(check_values(queue, p, layer.found));
    TRY(clear_layer(queue, p, &layer, bytes));
    if (queue->rehearsing) return ISOBIT_OK;
    TRY(balance(queue, spec, layer.input, p->weights->input, spec->gates));
    TRY(balance(queue, spec, layer.recurrent, p->weights->recurrent, spec->gates));
    TRY(balance(queue, spec, layer.projection, &p->weights->projection, 1));
    for (int gate = 0; gate < spec->gates; gate++) {
        TRY(pack_matrix(queue, layer.input, gate * width, &p->weights->input[gate]));
        TRY(pack_matrix(queue, layer.recurrent, recurrent_place(spec, gate) * width, &p->weights->recurrent[gate]));
        TRY(isobit_gpu_add_vector(queue, matrices_from(layer.bias, 0, gate * width), &p->weights->bias[gate]));
        TRY(isobit_gpu_add_vector(queue, matrices_from(layer.bias, 0, recurrent_preact(spec, gate) * width),
                                  &p->weights->recurrent_bias[gate]));
    }
    for (int which = 0; which < PEEPHOLES && spec->rules[0].peepholes; which++)
        TRY(isobit_gpu_add_vector(queue, matrices_from(layer.peepholes, which, 0), &p->weights->peepholes[which]));
    return pack_matrix(queue, layer.projection, 0, &p->weights->projection);
}
