// Follows a time axis through a graph, to prove that it can take a sequence in chunks.
//
// A buffer records how far apart its frames lie. So time is found in any view of it, even one that has merged it with
// other axes. That needs more than one frame, so it is done on a *probe*: the graph for a longer chunk.
#pragma once

#include "graph/graph.h"

// Element i along `axis` belongs to frame i / repeats % frames.
typedef struct time_axis {
    int axis; // −1 if x does not run through time.
    int64_t repeats;
} time_axis;

// Refuses a view that cuts, reverses or splits time.
time_axis isobit_find_time(graph *g, value x);

// Says that x's buffer runs through time as this whole axis of x does.
void isobit_set_time(value x, int axis, int64_t delay);

// Carries time from these nodes' inputs to their results. Refuses unless each frame of a result depends only on the
// same frame of the inputs, in the same way for all frames.
void isobit_follow_time(graph *g, node *first, const node *end);

#define CANNOT_STREAM(g, ...) UNSUPPORTED(g, "it cannot be streamed, since " __VA_ARGS__)
