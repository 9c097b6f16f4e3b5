// A model that is planned for some input shapes.
#pragma once

#include "graph/program.h"
#include "onnx/model.h"

typedef struct runner_input {
    isobit_tensor tensor;
    const void *fixed_value; // What the plan took it to be, or NULL.
    bool is_supplied;        // It is carried or has a first value, or the caller has fed it or asked where it is.
    int carried_from;        // The output that feeds it, or −1.
} runner_input;

struct isobit_runner {
    isobit_context context;
    const isobit_model *model;
    program steps;
    runner_input *inputs;
    isobit_tensor *outputs;
    int64_t *delays;
    int streams;
    int state_count;
    isobit_tensor *states; // The inputs that are carried, and then what streaming along time has added.
    int64_t bytes;         // Of its block, with room to align it.
    void *owned_memory;    // The block, unless the caller gave it.
};

static inline void release_memory(isobit_runner *runner) {
    if (runner->owned_memory) runner->context.allocator.release(runner->context.allocator.user, runner->owned_memory);
    runner->owned_memory = NULL;
}

// The place of a name among the model's inputs or outputs.
isobit_status isobit_find_port(const isobit_model *model, bool is_output, const char *name, int *index);

// Fills in a runner that has its context and model. Without `binds`, only as far as its size.
isobit_status isobit_plan_runner(isobit_runner *runner, const isobit_runner_options *options, bool binds);
