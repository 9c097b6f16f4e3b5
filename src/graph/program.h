// The executor. A *program* is a compiled graph: a list of plans, each bound to its memory.
#pragma once

#include "core/backend.h"
#include "graph/graph.h"

#include <isobit/model.h>

typedef struct program_step {
    isobit_status (*run)(const isobit_plan *plan, char *scratch); // NULL for a skip or a repeat.
    const isobit_plan *plan;
    int target;    // Where either goes on.
    int64_t trips; // Of a repeat.
} program_step;

typedef struct program {
    pool memory;
    int count;
    program_step *steps;
    isobit_step *descriptions;
    int64_t tensor_bytes, scratch_bytes;
    char *scratch;

    constant_store *store;
    stored_constant **constants;
    int constant_count;
} program;

// Optimises the graph, and plans its steps. Returns the bytes of memory that they need.
int64_t isobit_compile(graph *g, program *p);

// Gives each of the graph's variables its place in `memory`, which is aligned, and takes over the graph's constants.
void isobit_bind(graph *g, program *p, char *memory);

// Unless `seconds` is NULL, adds each step's time to it.
isobit_status isobit_run_program(const program *p, double *seconds);

void isobit_release_program(program *p);
