// From a framework's layout of recurrent weights, or of their gradients, to a view for each gate.
#pragma once

#include "ops/recurrent/network.h"

EXPORTED extern const operation isobit_pack_operation;

// The problem points into `split`.
isobit_status isobit_describe_load(const checker *check, const isobit_network *network, int layer, int side,
                                   const isobit_weights *weights, layer_weights *split, pack_problem *problem);

enum { WEIGHT_TENSORS = 6 };

// Reads the caller's struct. NULL gives one in which every tensor is absent.
isobit_status isobit_read_weights(const isobit_weights *given, isobit_weights *weights);

// The same for tensors that have an axis in front for the layers, for the sides, or for both.
isobit_status isobit_read_whole_weights(const isobit_network *network, bool has_layers, bool has_sides,
                                        const isobit_weights *given, isobit_weights *weights);

// Also lists its WEIGHT_TENSORS tensors for checking.
isobit_status isobit_list_weights(const isobit_weights *given, unsigned use, isobit_weights *weights,
                                  argument *arguments);

// Checks the tensors' shapes against the layout's, and cuts them into gates.
isobit_status isobit_split_weights(const isobit_network *network, int layer, const isobit_weights *weights,
                                   layer_weights *split);

// Reads the caller's struct, and checks that it has a layer's tensors, of the right types.
isobit_status isobit_check_weights(const checker *check, const layer_spec *spec, const isobit_weights *given,
                                   isobit_weights *weights);
