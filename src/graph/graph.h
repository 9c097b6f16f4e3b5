// A model at fixed input shapes: a list of primitives that read and write views of buffers.
//
// A *value* is such a view, so slicing, transposing and broadcasting cost nothing at run time. A node whose inputs are
// all constant does not join the list. It is kept aside, and runs during planning if its result turns out to be needed.
#pragma once

#include "core/context.h"
#include "graph/pool.h"
#include "graph/store.h"
#include "ops/primitives.h"

#include <inttypes.h>

// Until the graph is compiled, its `data` points to a buffer.
typedef isobit_tensor value;

#define NO_VALUE ((value){0})

// Limits that keep planning quick and its sums far from overflow.
enum { MAX_NODES = 1 << 20 };
#define MAX_ELEMENTS ((int64_t)1 << 40)

typedef struct node {
    const primitive *primitive;
    value *tensors; // The primitive's problem.
    const char *name, *op_type;
    int64_t operations;
    struct node *next_writer;    // Of the same constant.
    struct repeat_problem *loop; // The end of the rolled loop that it is in, or NULL.
} node;

// See time.h.
typedef struct time_layout {
    int64_t stride, frames; // 0 unless it runs through time.
    int64_t delay;
    bool is_final; // It sums up the whole sequence.
} time_layout;

// Where a constant that is not in memory can be read from.
typedef struct constant_source {
    isobit_status (*read)(const struct constant_source *source, char *to);
} constant_source;

typedef struct buffer {
    int64_t bytes;
    char *memory; // NULL until a constant is evaluated, or a variable is placed.
    bool is_variable;

    // Of a variable.
    bool is_pinned;          // An input or output, which has its memory for the whole run.
    bool is_overwritten;     // Otherwise each element is written once, before any is read.
    bool is_computed;        // It depends on an input that cannot be fixed,
    uint64_t fixable_inputs; // and on these, which can.
    bool is_common;          // An input that all streams share.
    bool is_state, varies;   // Of the loop that is being rolled: it is a state, and it depends on one.
    time_layout time;
    int first_use, last_use;
    struct buffer *next_born, *next_dying; // With the same first use, and with the same last.
    int64_t offset;

    // Of a constant.
    uint64_t identity; // A hash of how it is made, and so of its contents.
    int depth;         // Of the nodes that evaluating it would run.
    const constant_source *source;
    node *first_writer, *last_writer;
    int unevaluated_readers;
    bool is_needed; // By a step.
    stored_constant *storage;

    // For the present pass.
    union {
        bool is_live, is_batched;
        int last_writer_index;
        int64_t absorbed_bytes; // That consumers have taken over so far.
    };
    struct use *uses;
    struct buffer *previous;
} buffer;

typedef struct graph {
    failure *on_failure;
    pool memory;
    const isobit_context *context;
    constant_store *store;
    isobit_type precision;
    int64_t max_operations;
    const char *skipped_passes; // ISOBIT_SKIP_PASSES, which is for testing a pass or finding a fault in one.

    node *nodes;
    int node_count, labels;
    bool is_in_loop;             // One that is being rolled.
    int64_t unrolled_iterations; // The product of the trip counts of the loops that are being unrolled.
    buffer *last_buffer;
    int64_t emitted, planning_operations;
    uint64_t settings;          // The inputs that are one integer or bool, which are fixed if they choose a branch.
    uint64_t wanted_inputs;     // After a refusal, fixing these may help.
    uint64_t branching_inputs;  // Or else these, which choose a branch at run time.
    bool is_finished;           // No more nodes will come.
    stored_constant *workspace; // For evaluating a node.
} graph;

static inline bool skips_pass(const graph *g, const char *name) {
    return g->skipped_passes && strstr(g->skipped_passes, name);
}

static inline buffer *buffer_of(value x) { return x.data; }
static inline bool is_present(value x) { return x.type != ISOBIT_ABSENT; }
static inline bool is_constant(value x) { return !is_present(x) || !buffer_of(x)->is_variable; }
static inline int64_t count_of(value x) { return element_count(&x); }

static inline bool is_empty(value x) {
    for (int axis = 0; axis < x.rank; axis++)
        if (x.shape[axis] == 0) return true;
    return false;
}

// All variables share one block, so no sanitizer or guard page would see a view that left its own buffer.
static inline bool lies_in_buffer(value x) {
    int64_t first = x.offset, end = x.offset + isobit_type_size(x.type);
    if (is_empty(x)) return true;
    for (int axis = 0; axis < x.rank; axis++)
        *(x.strides[axis] < 0 ? &first : &end) += (x.shape[axis] - 1) * pitch_of(&x, axis);
    return first >= 0 && end <= buffer_of(x)->bytes;
}

// A shape, or another short list of numbers.
typedef struct dims {
    int rank;
    int64_t at[ISOBIT_MAX_RANK];
} dims;

#define DIMS(...) ((dims){COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

// Takes the graph's time for planning, and refuses a model that has used it up.
void isobit_charge_planning(graph *g, int64_t operations);

// Refuses a model that has more than MAX_NODES.
void isobit_count_nodes(graph *g, int64_t more);

// Refuses a shape that is negative or too large.
void isobit_check_dims(graph *g, dims shape);

// A row-major buffer, which nodes have yet to write.
value isobit_new_value(graph *g, isobit_type type, dims shape);

// A constant with a copy of these elements.
value isobit_literal(graph *g, isobit_type type, dims shape, const void *elements);

// A constant that lies in the model, with OVERREAD_BYTES after it, or else that has a source.
value isobit_model_constant(graph *g, const isobit_tensor *tensor, const constant_source *source);

// Records that y will depend on x. A buffer that is written in parts needs this for all of them before the first.
void isobit_depend(value y, value x);

void isobit_emit(graph *g, const primitive *what, const void *problem, int64_t operations);

// The same node, with a problem of its own.
node isobit_clone_node(graph *g, const node *n);

#define EMIT(g, name, operations, ...) \
    isobit_emit(g, &isobit_##name##_primitive, &(name##_problem){__VA_ARGS__}, operations)

// The nodes from a skip up to its label do not run if the condition is `when`.
typedef struct skip_problem {
    value condition;
    int label;
    bool when;
} skip_problem;

// The last node of a rolled loop. The loop's nodes run so many times. No rolled loop is inside another.
typedef struct repeat_problem {
    int64_t trips;
    range nodes; // Set by the memory planner.
} repeat_problem;

extern const primitive isobit_skip_primitive, isobit_label_primitive, isobit_repeat_primitive;

static inline bool is_control(const node *n) { return !n->primitive->routine; }

static inline bool is_repeat(const node *n) { return n->primitive == &isobit_repeat_primitive; }

static inline node *first_of_loop(const graph *g, node *member) {
    while (member > g->nodes && member[-1].loop == member->loop) member--;
    return member;
}

void isobit_release_graph(graph *g);

#define EACH_TENSOR(tensor, n)                                                                    \
    for (value *tensor = (n)->tensors; tensor < (n)->tensors + (n)->primitive->tensors; tensor++) \
        if (is_present(*tensor))
#define EACH_RESULT(tensor, n)                                                                    \
    for (value *tensor = (n)->tensors; tensor < (n)->tensors + (n)->primitive->results; tensor++) \
        if (is_present(*tensor))
#define EACH_INPUT(tensor, n)                                                                                     \
    for (value *tensor = (n)->tensors + (n)->primitive->results; tensor < (n)->tensors + (n)->primitive->tensors; \
         tensor++)                                                                                                \
        if (is_present(*tensor))
#define EACH_NODE(n, g) for (node *n = (g)->nodes; n && n < (g)->nodes + (g)->node_count; n++)
#define EACH_BUFFER(b, g) for (buffer *b = (g)->last_buffer; b; b = b->previous)

// Copies the node's problem, with its buffers' memory in place of the buffers.
static inline void bind_problem(void *problem, const node *n) {
    node own = *n;
    own.tensors = memcpy(problem, n->tensors, n->primitive->problem_bytes);
    EACH_TENSOR (tensor, &own) {
        ASSERT(lies_in_buffer(*tensor));
        tensor->data = buffer_of(*tensor)->memory;
    }
}
