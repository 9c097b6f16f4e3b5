// Recognises the norms and activations that exporters spell out in plain operators.
//
// Their kernels round differently, so this goes by the file's nodes and never by a size. An idiom is found at its last
// node, which is lowered from the idiom's own input. The nodes before it are then dead, unless others read them too.
#pragma once

#include "onnx/operators.h"

// The node that gave a value, and what it read. In a stream those may be delayed copies of the slots' values.
typedef struct definition {
    const onnx_node *node;
    value operands[2];
    axis_set axes; // Of a ReduceMean.
} definition;

// Takes a node that has been lowered. Records its definition, and replaces its output if it ends an idiom.
void isobit_recognise_idiom(const invocation *op);
