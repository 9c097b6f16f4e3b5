// Rewrites of a finished graph, one to a file of passes/. None of them changes a bit of the results.
#pragma once

#include "graph/graph.h"

void isobit_merge_constants(graph *g);
void isobit_merge_gemms(graph *g);
void isobit_remove_copies(graph *g);
void isobit_fuse_maps(graph *g);
void isobit_fold_epilogues(graph *g);

// Takes the nodes from `first` on, which are the body of a loop. Returns where the body starts afterwards.
int isobit_hoist_from_loop(graph *g, int first, int64_t trips);

// Removes the nodes that no pinned buffer depends on, and those that a pass has left without a primitive.
void isobit_remove_dead_nodes(graph *g);

// Gives each variable but the common inputs a first axis with so many streams. It must come before the other passes.
void isobit_batch_streams(graph *g, int64_t streams);

// Sets the offset of each variable, so that those which are alive at the same time lie apart. Returns the bytes in all.
int64_t isobit_plan_memory(graph *g);
