// The layout of the tape, where a forward run keeps what backward needs. It has a page for each layer.
#pragma once

#include "ops/recurrent/network.h"

typedef struct tape_page {
    layer_tape directions[2];
    isobit_tensor input, output; // The first layer's input and the last layer's output are not on the tape.
} tape_page;

int64_t isobit_tape_bytes(const isobit_network *network, int64_t steps, int64_t batch, bool recompute_gates);

// Finds a layer's page on the tape of a run over x.
void isobit_open_tape(const isobit_network *network, const isobit_run *run, const isobit_tensor *x, int layer,
                      tape_page *page);

// A dense f32 tensor from an arena, or an absent one if the width is 0.
static inline isobit_tensor take_tensor(arena *memory, int64_t planes, int64_t batch, int64_t width) {
    if (width == 0) return (isobit_tensor){0};
    return isobit_dense(TAKE(memory, float, mul_sat(mul_sat(planes, batch), width)), ISOBIT_F32, 3,
                        (const int64_t[]){planes, batch, width});
}
