// Lowers a run of a whole network to a series of single layers.
#pragma once

#include "ops/convert.h"
#include "ops/recurrent/run.h"

// A back end visits the layers once to plan them, and again to run them.
typedef struct stack_visitor {
    isobit_status (*layer)(struct stack_visitor *self, const layer_problem *problem);
    isobit_status (*convert)(struct stack_visitor *self, const convert_problem *problem);

    // A stack in one direction goes through time in chunks of about this many rows, so that what one layer hands to the
    // next stays small.
    int64_t chunk_rows;
    bool skips_repeats; // Visits only the first and the last chunk. The others have the shape of one of those.

    // The buffers between layers come from here, before the first visit. A layer may use what follows them.
    arena scratch;
} stack_visitor;

EXPORTED isobit_status isobit_private_visit_stack(const stack_problem *problem, stack_visitor *visitor);
