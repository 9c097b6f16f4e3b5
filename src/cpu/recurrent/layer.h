// One direction of one layer, packed.
#pragma once

#include "cpu/gemm/gemm.h"
#include "ops/recurrent/layer.h"

// The packed weights begin with this, which points into them.
typedef struct packed_layer {
    const layer_spec *spec;
    const cell_rules *rules;
    int64_t width; // The columns that each preact takes: the units, padded to whole vectors unless this is `dense`.
    packed_matrix input, recurrent, projection;
    float *bias, *peepholes;
    // Where padding each gate would leave many lanes idle, a copy without it for the forward GEMMs. Otherwise NULL.
    struct packed_layer *dense;
    const layer_weights *unpacked; // If these are given, they take the place of the matrices.
    bool alternates;               // See read_order.
    read_order order;
} packed_layer;

static inline const packed_layer *packed_layer_of(const layer_problem *problem, int direction) {
    return (const packed_layer *)problem->weights[direction];
}

// Sums the biases, and takes the peepholes.
void isobit_pack_vectors(const cpu_kernels *kernels, const packed_layer *layer, const layer_weights *weights);

// The columns of the input's matrix for one gate.
static inline packed_matrix input_part(const cpu_kernels *kernels, const packed_layer *layer, int gate) {
    return packed_columns(kernels, &layer->input, (range){gate * layer->width, layer->width});
}

// The columns of the recurrent matrix for some adjacent preacts.
static inline packed_matrix recurrent_part(const cpu_kernels *kernels, const packed_layer *layer, int preact,
                                           int count) {
    return packed_columns(kernels, &layer->recurrent,
                          (range){(preact - first_recurrent_preact(layer->spec)) * layer->width, count * layer->width});
}
