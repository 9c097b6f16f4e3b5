// Runs a model that was exported for whole sequences, a chunk at a time.
//
// Every value that runs through time has the same place in each chunk, and a *delay*: frame t of the whole run comes
// out as frame t + delay of the stream. A node that looks ahead adds to it. Zeros that a Pad has put in front, and that
// the next convolution will find in its history, make it negative.
//
// Two probes find each node's time axes and delays. They must agree on everything but the length, so that nothing else
// can depend on that. The graph for the real chunk is then lowered with what they found.
#pragma once

#include "graph/time.h"
#include "onnx/operators.h"

typedef struct timing {
    int axis; // −1 unless one whole axis is time.
    int64_t delay;
} timing;

// One lowering of one node.
typedef struct timing_record {
    timing *inputs;
    uint64_t constants; // A hash of those that its steps read.
    struct timing_record *next;
} timing_record;

typedef struct node_timings {
    timing_record *first, *last, *current;
} node_timings;

typedef enum streaming_pass { FIRST_PROBE, SECOND_PROBE, REAL_CHUNK } streaming_pass;

typedef struct carried_value {
    value state, next;
} carried_value;

typedef struct streamer {
    pool *memory;        // It outlasts the probes.
    node_timings *nodes; // By onnx_node.number.
    timing *outputs;
    streaming_pass pass;

    // Of the present graph.
    value position; // How many frames of input have come before this chunk.
    int64_t chunk;
    int checked_nodes;
    int carried_count;
    carried_value *carried;

    // Of the present node.
    bool is_handled;          // It has dealt with time itself.
    uint64_t time_parameters; // A hash of its padding or its slice along time, on which the probes must agree.
} streamer;

// A probe's chunks are longer by a prime factor, which no reshape is likely to fit by chance.
static inline int stretch_of(const streamer *s) {
    return s->pass == FIRST_PROBE ? 13 : s->pass == SECOND_PROBE ? 17 : 1;
}

void isobit_start_chunk(streamer *s, graph *g, const isobit_model *model, int64_t chunk);

// Before a node, this finds its inputs' timings and gives them one delay. Afterwards, a probe checks what it has done.
void isobit_before_streamed_node(invocation *op);
void isobit_after_streamed_node(const invocation *op);

// Makes an output zero until its delay has passed, and records that delay.
value isobit_streamed_output(const invocation *top, const onnx_graph *main, int index, value y);

// Updates the state, once nothing can fail any more.
void isobit_finish_chunk(streamer *s, graph *g);

// For the operators that deal with time themselves.

static inline timing timing_of(const invocation *op, int index) {
    return op->timings && index < op->node->inputs.count ? op->timings[index] : (timing){.axis = -1};
}

// A new part of the stream's state, which starts as zeros. isobit_carry gives its next value.
value isobit_new_state(const invocation *op, isobit_type type, dims shape);
void isobit_carry(const invocation *op, value state, value next);

// How many frames of x, which runs through time along `axis`, have come before this chunk.
value isobit_frames_before(const invocation *op, value x, int axis);

// x behind its last `frames` frames. Those from before the start are `fill`, or zero if that is absent.
value isobit_with_history(const invocation *op, value x, timing time, int64_t frames, value fill);

// Says that the node has dealt with time itself. All its inputs but the first must be constant through time.
value isobit_streamed_result(const invocation *op, value y, timing time);
