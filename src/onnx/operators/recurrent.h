// An LSTM, GRU or RNN node, once it has been read and checked.
#pragma once

#include "onnx/operators.h"

// The first few are the library's own kinds.
typedef enum gate_kind { THRESHOLDED_RELU = ISOBIT_HARD_SIGMOID + 1, SCALED_TANH, ELU, SOFTSIGN, SOFTPLUS } gate_kind;

typedef struct gate_function {
    int kind; // An isobit_activation_kind or a gate_kind.
    float alpha, beta;
} gate_function;

// Weights that the file has as symmetric int8, which need not be rounded again.
typedef struct int8_weights {
    value bytes, inverse_scale;
} int8_weights;

// All tensors are time-major, and those after the first three may be absent.
typedef struct recurrent_node {
    value x, input, recurrent, bias, peephole, lengths, hidden, cell;
    int8_weights integers[2];       // The same as `input` and `recurrent`, or absent.
    isobit_network_options options; // But for the activations.
    int directions;
    gate_function functions[2][3]; // ONNX's f, g and h for each direction.
    bool couples_gates;            // An LSTM's forget gate is 1 − its input gate.
    bool is_streamed;              // A time axis is being followed, which needs straight-line code.
} recurrent_node;

typedef struct recurrent_results {
    value y; // [steps, directions, batch, units]
    value hidden, cell;
} recurrent_results;

// From products and element-wise operations, step by step. It serves the rare options that the library's cells lack.
recurrent_results isobit_lower_recurrent_steps(graph *g, const recurrent_node *r);
