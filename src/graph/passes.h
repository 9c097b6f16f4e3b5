// Rewrites of a finished graph. None of them changes a bit of the results.
#pragma once

#include "graph/graph.h"

// Removes the nodes that no pinned buffer depends on.
void isobit_remove_dead_nodes(graph *g);

// Sets the offset of each variable, so that those which are alive at the same time lie apart. Returns the bytes in all.
int64_t isobit_plan_memory(graph *g);
