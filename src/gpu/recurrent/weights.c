#include "gpu/recurrent/weights.h"
#include "gpu/routines.h"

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
