// Recurrent networks in float64, one sequence and one unit at a time, straight from each framework's layout.
#pragma once

#include "reference/weight_layout.h"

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
    const double *attention; // [steps][batch], if the GRU is an AUGRU.
} network_reference;

// Writes one sequence's part of `out`.
void reference_sequence(fixture *t, const network_reference *r, int64_t sequence, signals in, signals out);
