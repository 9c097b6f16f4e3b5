// Constant folding. It is lazy, so that weights which another runner has packed already are not even read.
#pragma once

#include "graph/graph.h"

void isobit_allocate_constant(graph *g, buffer *b);

// Keeps a node whose inputs are constant until its result is needed.
void isobit_defer(graph *g, const node *n);

// The elements of x in row-major order, as this type. If x is not constant, this refuses, and says that `role` must be.
const void *isobit_elements(graph *g, value x, isobit_type type, const char *role);

// Runs a node on variables now. They get memory of their own, until the steps' constants are evaluated.
void isobit_run_while_planning(graph *g, const node *n);

// Gives memory to each constant that a step reads, and releases the others'.
void isobit_evaluate_needed(graph *g);
