// A loaded ONNX file. Its names have been resolved: each value that any graph or function defines has its own *slot*.
#pragma once

#include "graph/graph.h"

#include <isobit/model.h>

enum {
    NO_SLOT = -1,     // An optional input or output that is left out.
    MAX_NESTING = 32, // Of subgraphs and function calls.
    MAX_PORTS = 4096,
    NEWEST_OPSET = 29,
};

typedef struct onnx_tensor {
    isobit_tensor elements;
    const constant_source *source; // If the elements have no data.
} onnx_tensor;

// AttributeProto's numbers.
typedef enum attribute_type { FLOAT = 1, INT, STRING, TENSOR, GRAPH, FLOATS, INTS, STRINGS } attribute_type;

// A single number or string is a list of one.
typedef struct onnx_attribute {
    const char *name;
    const char *reference; // In a function: the caller's attribute that it stands for.
    int64_t type, count;
    int64_t *ints;
    float *floats;
    const char **strings;
    const onnx_tensor *tensor;
    const struct onnx_graph *graph;
} onnx_attribute;

typedef struct attribute_list {
    int count;
    onnx_attribute *at;
} attribute_list;

typedef struct slot_list {
    int count;
    int *at;
} slot_list;

typedef struct onnx_node {
    const char *name, *op_type;
    const struct onnx_operator *operator; // Or else it calls
    const struct onnx_graph *function;
    int opset, number; // It counts all the nodes of the file.
    slot_list inputs, outputs;
    attribute_list attributes;
} onnx_node;

// Or a function.
typedef struct onnx_graph {
    slot_list inputs, outputs, initialised;
    onnx_tensor *initialisers;
    int node_count;
    int64_t inlined_nodes; // With those of the functions that they call.
    onnx_node *nodes;
    attribute_list defaults; // Of a function.
} onnx_graph;

struct isobit_model {
    pool memory;
    isobit_model_options options;
    const onnx_graph *main;
    int slots, node_count;
    isobit_port *inputs, *outputs; // One for each of the main graph's.
    int unsupported_count;
    const char **unsupported;
    constant_store *store;
    struct snapshot *snapshots;
};

// Refuses a model that has anything unsupported, and names it all.
isobit_status isobit_check_supported(const isobit_model *model);

// For a number of TensorProto.DataType. The type is absent if it is not supported.
isobit_type isobit_onnx_type(int64_t number);
const char *isobit_onnx_type_name(int64_t number);
