#include "gpu/recurrent/weights.h"
#include "gpu/recurrent/moves.h"

static packed_matrix take_matrix(arena *memory, isobit_type type, int64_t depth, int64_t columns,
                                 int64_t direction_pitch) {
    const int64_t pitch = columns * isobit_type_size(type);
    packed_matrix m = {{arena_take(memory, depth, pitch), pitch, direction_pitch, type}, NULL, depth, columns};
    if (type == ISOBIT_I8 && depth && columns) m.scales = TAKE(memory, column_scale, columns);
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
    layer->bias = take_matrix(&packed, ISOBIT_F32, 1, spec->slots * width, direction_pitch).weights;
    return packed.used;
}

int64_t isobit_gpu_packed_size(const isobit_context *context, const layer_spec *spec) {
    (void)context;
    return isobit_gpu_open_layer(spec, NULL, 0, &(packed_layer){0});
}

static isobit_status pack_matrix(gpu_queue *queue, packed_matrix whole, int64_t column, const scaled_matrix *from) {
    if (!is_given(&from->weights) || element_count(&from->weights) == 0) return ISOBIT_OK;
    const packed_matrix to = packed_columns(whole, (range){column, from->weights.shape[0]});
    if (to.weights.type != ISOBIT_I8) {
        const isobit_tensor packed = as_weights(to.weights, &from->weights);
        return isobit_gpu_copy(queue, &from->weights, &packed);
    }
    const quantise_job job = {from->weights.shape[1], to.columns, table_of(&from->weights),
                              table_of(&from->scale), to.weights, to.scales};
    return launch(queue, RECURRENT_QUANTISE, (variant){.type = ISOBIT_I8}, divide_up(job.columns, queue->threads),
                  &job);
}

// Matrices that have no padding are about to be overwritten, and come first.
static isobit_status clear_layer(const gpu_queue *queue, const pack_problem *p, packed_layer *layer) {
    const int64_t bytes = isobit_gpu_open_layer(p->spec, p->packed, 0, layer);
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
    TRY(clear_layer(queue, p, &layer));
    if (queue->rehearsing) return ISOBIT_OK;
    for (int gate = 0; gate < spec->gates; gate++) {
        const gate_weights *own = &p->weights->gates[gate];
        TRY(pack_matrix(queue, layer.input, gate * width, &own->input));
        TRY(pack_matrix(queue, layer.recurrent, recurrent_place(spec, gate) * width, &own->recurrent));
        TRY(isobit_gpu_add_vector(queue, matrices_from(layer.bias, 0, gate * width), &own->bias));
        TRY(isobit_gpu_add_vector(queue, matrices_from(layer.bias, 0, recurrent_slot(spec, gate) * width),
                                  &own->recurrent_bias));
    }
    for (int which = 0; which < PEEPHOLES && spec->rules[0].peepholes; which++)
        TRY(isobit_gpu_add_vector(queue, matrices_from(layer.peepholes, which, 0), &p->weights->peepholes[which]));
    return pack_matrix(queue, layer.projection, 0, &p->weights->projection);
}
