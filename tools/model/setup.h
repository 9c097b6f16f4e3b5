// A model and its runner, as the command line asks for them. What it leaves open is guessed.
#pragma once

#include "command.h"

#include <isobit/isobit.h>
#include <isobit/model.h>

typedef struct model_setup {
    const request *given;
    isobit_context *context;
    isobit_model *model;
    int input_count, output_count;
    isobit_feed *feeds;
    isobit_carried_state *states;
    isobit_time_axis *time_axes;
    isobit_runner_options options;
    isobit_runner *runner;
    double load_seconds, plan_seconds;
} model_setup;

// Loads the model that the request names, or exits.
model_setup load_model(const request *given, bool allow_unsupported);

// Makes the runner, and gives its inputs their values. On failure, isobit_last_error says why.
isobit_status plan_model(model_setup *setup);

void release_model(model_setup *setup);

// What to tell someone whose model could not be planned or run.
extern const char setup_advice[];

// Adds the elements of a dense tensor to a hash. All NaNs count as one.
uint64_t hash_elements(uint64_t hash, const isobit_tensor *x);

int64_t count_elements(const isobit_tensor *x);
