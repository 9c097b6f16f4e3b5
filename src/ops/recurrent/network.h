// A network: a stack of recurrent layers, with their packed weights.
#pragma once

#include "ops/recurrent/layer.h"

struct isobit_network {
    packed_weights weights;
    isobit_direction direction;
    int layers, directions;
    layer_spec first, deeper;          // They differ in their inputs.
    int64_t first_bytes, deeper_bytes; // Of one direction's packed weights.
    bool unpacked;
    bool loaded[2 * ISOBIT_MAX_LAYERS];
};

static inline const layer_spec *spec_of(const isobit_network *network, int layer) {
    return layer ? &network->deeper : &network->first;
}

// The width of every layer's output.
static inline int64_t output_width(const isobit_network *network) { return network->deeper.inputs; }

// Where a layer's weights start among those of the whole network.
static inline int64_t packed_offset(const isobit_network *network, int layer, int direction) {
    if (layer == 0) return direction * network->first_bytes;
    return network->directions * network->first_bytes +
           mul_sat((layer - 1) * network->directions + direction, network->deeper_bytes);
}

// NULL if the network is unpacked, and while a model is being sized.
static inline char *layer_data(const isobit_network *network, int layer, int direction) {
    if (!network->weights.memory) return NULL;
    return weights_data(&network->weights) + packed_offset(network, layer, direction);
}

// Checks the options, and fills in the network but for its memory.
isobit_status isobit_describe_network(const isobit_context *context, const isobit_network_options *options,
                                      isobit_network *network);

// Refuses a NULL network, and one that was packed for another device.
isobit_status isobit_check_network(const isobit_context *context, const isobit_network *network);

isobit_status isobit_check_trainable(const isobit_network *network);
