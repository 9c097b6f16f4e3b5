// Printing a model's inputs and outputs.
#pragma once

#include "model/setup.h"

// A table, or the members "inputs" and "outputs" of a JSON object. Each has the shape that the file declares and, if
// there is a runner, the one that was planned.
void print_ports(const model_setup *setup);
