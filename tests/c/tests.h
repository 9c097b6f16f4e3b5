// What the conformance cases cannot show: refusals, and the promises about memory and threads on a CPU.
#pragma once

#include "check/check.h"
#include "fixture/lrn.h"
#include "fixture/model.h"
#include "fixture/norm.h"
#include "fixture/recurrent.h"

// Each suite ends with a case that has no name.
extern const test_case view_tests[], refusal_tests[], damage_tests[], memory_tests[], plan_tests[], thread_tests[],
    thread_count_tests[], model_tests[], model_file_tests[], software_fma_tests[];

// Makes the fixture's later calls run on a new context.
void replace_context(fixture *t, const isobit_context_options *options);

// Of the bytes of these arrays, any of which may be NULL.
uint64_t checksum(array *const *arrays, int count);
#define CHECKSUM(...) checksum((array *[]){__VA_ARGS__}, COUNT_OF(((array *[]){__VA_ARGS__})))

// A stream that has a step of every primitive that can run.
written_model write_busy_model(fixture *t);

// Runs once, and hashes the outputs. It gives 0 if the run fails.
uint64_t hash_of_run(const isobit_model *model, isobit_runner *runner);

static inline network_config small_network(isobit_cell cell, int64_t steps, int64_t batch) {
    return (network_config){isobit_network_defaults(cell, 6, 5), steps, batch, .bias = true, .initial = true};
}
