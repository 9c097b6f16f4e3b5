// A recurrent layer's packed weights on a GPU. A matrix has its gates side by side, so any can be multiplied alone.
#pragma once

#include "gpu/gemm/matrices.h"
#include "ops/recurrent/layer.h"

typedef struct packed_layer {
    packed_matrix input, recurrent, projection;
    matrices bias, peepholes; // f32: one row of all the preacts, and a row for each peephole.
    float *found;             // What each of a load's checks has found.
} packed_layer;

// Finds the arrays of a layer whose directions lie so far apart, and returns the size of one direction's.
int64_t isobit_gpu_open_layer(const layer_spec *spec, const char *memory, int64_t direction_pitch, packed_layer *layer);

static inline int state_planes(const layer_spec *spec) { return HAS_CELL_STATE(spec->cell) ? 2 : 1; }

// Whether its products stay off tensor cores.
static inline bool is_exact(const layer_spec *spec) { return spec->precision == ISOBIT_F32 && !spec->tf32; }

static inline bool has_cpu_bits(const layer_spec *spec) { return is_exact(spec) || spec->precision == ISOBIT_I8; }

// Where a gate's columns start in the recurrent matrix, in padded widths.
static inline int recurrent_place(const layer_spec *spec, int gate) {
    return recurrent_preact(spec, gate) - first_recurrent_preact(spec);
}
