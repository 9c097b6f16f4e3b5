#include "gpu/recurrent/weights.h"
#include "gpu/routines.h"

int64_t isobit_gpu_open_layer(const layer_spec *spec, const char *memory, int64_t direction_pitch,
                              packed_layer *layer) {
    const int width = padded(spec->units), sums = spec->gates * width, outputs = padded(spec->outputs);
    const int peepholes = spec->rules[0].peepholes ? PEEPHOLES : 0;
    arena packed = {(char *)memory, 0};
    layer->input = take_packed_matrix(&packed, spec->precision, padded(spec->inputs), sums, direction_pitch);
    layer->recurrent = take_packed_matrix(&packed, spec->precision, outputs, sums, direction_pitch);
    layer->projection =
        take_packed_matrix(&packed, spec->precision, width, spec->projected ? outputs : 0, direction_pitch);
    layer->peepholes = take_packed_matrix(&packed, ISOBIT_F32, peepholes, width, direction_pitch).weights;
    layer->bias = take_packed_matrix(&packed, ISOBIT_F32, 1, spec->preacts * width, direction_pitch).weights;
    layer->found = TAKE(&packed, float, MAX_VALUE_CHECKS);
    return packed.used;
}

int64_t isobit_gpu_packed_size(const isobit_context *context, const void *spec) {
    (void)context;
    return isobit_gpu_open_layer(spec, NULL, 0, &(packed_layer){0});
}
