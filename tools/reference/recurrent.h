// Recurrent networks in float64, one sequence and one unit at a time, straight from each framework's layout.
#pragma once

#include "fixture/array.h"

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

// What a network reads or writes: x or y, and the state. Absent inputs are zero.
typedef struct signals {
    double *sequence, *hidden, *cell;
} signals;

typedef struct network_reference {
    const isobit_network_options *options;
    isobit_weight_layout layout;
    const weight_arrays *weights; // For each layer and direction.
    int64_t steps, batch;
    const int64_t *lengths;
} network_reference;

static inline int gates_of(isobit_cell cell) { return cell == ISOBIT_RNN ? 1 : cell == ISOBIT_LSTM ? 4 : 3; }
static inline int directions_of(const isobit_network_options *o) { return o->direction >= ISOBIT_BOTH_JOINED ? 2 : 1; }
static inline int64_t hidden_size(const isobit_network_options *o) { return o->projection ? o->projection : o->units; }

static inline int64_t output_size(const isobit_network_options *o) {
    return hidden_size(o) * (o->direction == ISOBIT_BOTH_JOINED ? 2 : 1);
}

// Writes one sequence's part of `out`.
void reference_sequence(fixture *t, const network_reference *r, int64_t sequence, signals in, signals out);
