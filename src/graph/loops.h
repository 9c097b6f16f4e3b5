// Loops whose body is planned once, so that planning and its memory do not grow with the number of iterations.
//
// The values that depend on no input of the model, such as counters, are *induction values*. Planning steps through
// them to find the number of iterations.
#pragma once

#include "graph/graph.h"

enum { NO_CONDITION = -1, MAX_ITERATIONS = 1 << 20 };

typedef struct loop_request {
    int64_t max_trips;
    int condition; // The state that ends the loop once it is false, or NO_CONDITION.
    int states, stacked;

    // Lowers one iteration. It replaces the states by their next values, and sets the values to stack after them.
    void (*lower_body)(void *work, value iteration, value *values);
    void *work;
} loop_request;

// Replaces the initial states by the final ones, and sets the stacked values after them. It does nothing and returns
// false if the loop must be unrolled: as when shapes, weights or branches differ from one iteration to the next.
bool isobit_roll_loop(graph *g, const loop_request *request, value *values);
