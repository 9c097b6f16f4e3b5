// Resolves the type and shape of each of a runner's inputs, from the caller's options and the file's declarations.
#pragma once

#include "onnx/runner.h"

typedef struct input_plan {
    const isobit_tensor *given;
    isobit_type type;
    dims shape;       // For one stream.
    bool is_guess;    // A state's shape, where the file leaves sizes open.
    bool is_common;   // To several streams.
    int time_axis;    // Or −1.
    uint64_t fixable; // Its bit among the inputs that can be fixed, or 0.
} input_plan;

// Also sets each of the runner's inputs' `carried_from`.
input_plan *isobit_resolve_inputs(isobit_runner *runner, const isobit_runner_options *options);
