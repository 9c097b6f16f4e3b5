// A recurrent network's sizes, and where each framework keeps its weights.
#pragma once

#include "fixture/array.h"

static inline int gates_of(isobit_cell cell) { return cell == ISOBIT_RNN ? 1 : cell == ISOBIT_LSTM ? 4 : 3; }
static inline int directions_of(const isobit_network_options *o) { return o->direction >= ISOBIT_BOTH_JOINED ? 2 : 1; }
static inline int64_t hidden_size(const isobit_network_options *o) { return o->projection ? o->projection : o->units; }

static inline int64_t output_size(const isobit_network_options *o) {
    return hidden_size(o) * (o->direction == ISOBIT_BOTH_JOINED ? 2 : 1);
}

typedef enum weight_name {
    INPUT_MATRIX,
    RECURRENT_MATRIX,
    BIAS,
    RECURRENT_BIAS,
    PEEPHOLE,
    PROJECTION,
    WEIGHT_NAMES
} weight_name;

typedef struct weight_arrays {
    array *of[WEIGHT_NAMES]; // NULL where absent.
} weight_arrays;

// The weights of one output. A bias or a peephole has one, and what is absent has none.
typedef struct weight_row {
    const double *first;
    int64_t stride, count;
} weight_row;

// Gates go by their letters: h in a plain RNN, i f g o in an LSTM, and r z n in a GRU. A projection has no gate.
weight_row find_weights(const isobit_network_options *o, isobit_weight_layout layout, const weight_arrays *w,
                        weight_name name, char gate, int64_t unit);
