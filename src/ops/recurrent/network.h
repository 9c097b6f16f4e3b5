// A network's insides.
#pragma once

#include "core/backend.h"
#include "core/check.h"
#include "ops/recurrent/layer.h"

struct isobit_network {
    const backend *backend;
    const void *device;
    const char *device_name;
    isobit_allocator allocator;
    void *memory;

    isobit_direction direction;
    int layers, directions;
    layer_spec first, deeper; // They differ in their inputs.
    int64_t first_bytes, deeper_bytes;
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

static inline char *packed_weights(const isobit_network *network, int layer, int direction) {
    return aligned(network->memory) + packed_offset(network, layer, direction);
}

// Checks the options and fills in everything but the memory. A network without `feedback` is a linear layer.
isobit_status isobit_plan_network(isobit_context *context, const isobit_network_options *options, bool feedback,
                                  isobit_network *plan);
isobit_status isobit_planned_size(const isobit_network *plan, size_t *bytes);
isobit_status isobit_build_network(const isobit_network *plan, isobit_network **network);

// Refuses a NULL network, and one that was packed for another device.
isobit_status isobit_check_network(const isobit_context *context, const isobit_network *network);

// Checks a matrix's type, and the scales that int8 may have or need.
isobit_status isobit_check_matrix(const char *name, const isobit_tensor *weights, const char *scale_name,
                                  const isobit_tensor *scale, int64_t outputs, isobit_type precision);

// Has the back end check these matrices' scales, or their weights, if either could be beyond what it can pack.
void isobit_check_when_packing(pack_problem *problem, const char *name, const char *scale_name,
                               const scaled_matrix *matrices, int count);

// `count` scales from `first`, or the only one repeated.
isobit_tensor isobit_scales_of(const isobit_tensor *scale, range part);

enum { WEIGHT_TENSORS = 6 };

// Reads the caller's struct, and lists its WEIGHT_TENSORS tensors for checking.
isobit_status isobit_list_weights(const isobit_weights *given, unsigned use, isobit_weights *weights,
                                  argument *arguments);

// Checks the tensors' shapes against the layout's, and cuts them into gates.
isobit_status isobit_split_weights(const isobit_network *network, int layer, const isobit_weights *weights,
                                   layer_weights *split);
