// A recurrent network with random weights and data: set it up, run it, and compare it with the reference.
#pragma once

#include "reference/recurrent.h"

extern const char *const cell_names[];

// Zero is the plainest choice for each member after the sizes.
typedef struct network_recipe {
    isobit_network_options options;
    int64_t steps, batch;
    isobit_type type; // Of x, y and the state.
    isobit_weight_layout weight_layout;
    arrangement layout;
    bool bias, initial, ragged, in_place;
    bool packed; // try_network passes the sequences without their padding. It needs `ragged` and a batch.
    bool backward, recompute_gates;
    bool sampled; // The reference takes only the first and last sequence, and so no gradient of a weight.
} network_recipe;

enum { SEQUENCE, HIDDEN, CELL, SIGNALS };

typedef struct network_trial {
    trial *trial;
    network_recipe recipe;
    isobit_network *network;
    isobit_run run;
    isobit_network_gradients gradients;
    int64_t *lengths;
    array *in[SIGNALS], *out[SIGNALS];   // x and the initial state; y and the final state.
    array *din[SIGNALS], *dout[SIGNALS]; // Their gradients.
    weight_arrays *weights, *dweights;
} network_trial;

// Weights are uniform within ±1/√units, as PyTorch's are. After changing them, load them again.
network_trial *pose_network(trial *t, network_recipe recipe);
isobit_weights describe_weights(const network_trial *n, const weight_arrays *w);
void load_weights(const network_trial *n);

isobit_status run_network(const network_trial *n);
isobit_status run_network_backward(const network_trial *n);

// Both of those on packed copies of the sequences, with the results put back in the padded arrays.
void run_packed_network(const network_trial *n);

// Fetches the results of one forward run, and of one backward run if the recipe has it, and compares them.
void verify_network(const network_trial *n);

// Runs and verifies.
network_trial *try_network(network_trial *n);
