// The GEMMs of a layer whose weights are read where they lie. They give the bits of the packed ones.
#pragma once

#include "cpu/recurrent/step.h"

// What stands for the packed layer. It holds only the biases.
typedef struct unpacked_layer {
    packed_layer *layer;
    float *bias;
} unpacked_layer;

static inline unpacked_layer take_unpacked(const cpu_kernels *kernels, const layer_problem *problem, arena *memory) {
    unpacked_layer room = {TAKE(memory, packed_layer, problem->unpacked != NULL), NULL};
    room.bias = TAKE(memory, float,
                     problem->unpacked ? problem->spec->preacts *padded_width(kernels, problem->spec->units) : 0);
    return room;
}

// The problem's packed layer, or else one that is filled in here.
const packed_layer *isobit_open_layer(const cpu_kernels *kernels, const layer_problem *problem, int direction,
                                      unpacked_layer room);

// preacts = bias + W·x + R·h
void isobit_unpacked_preacts(const gemm_context *with, const packed_layer *layer, float_matrix x,
                             const step_rows *rows);

// c += dpreacts · matrix, for the recurrent matrix or the input's.
void isobit_unpacked_gradient(const gemm_context *with, const packed_layer *layer, bool recurrent, float_matrix c,
                              float_matrix dpreacts, int64_t rows);
