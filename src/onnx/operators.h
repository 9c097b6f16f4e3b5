// ONNX's operators. Each is a row of a table, and a function that builds its outputs from its inputs.
#pragma once

#include "graph/build.h"
#include "onnx/model.h"

// A value, and for f32 the type that the file takes it to have.
typedef struct binding {
    value x;
    isobit_type declared_type;
    const struct definition *definition; // Optional. See idioms.h.
} binding;

// A node that is being lowered.
typedef struct invocation {
    graph *g;
    failure *on_failure;
    const onnx_node *node;
    const struct invocation *caller; // The call of the function that it is in, or NULL.
    binding *slots;
    int depth;
    struct streamer *stream; // NULL unless the model is being streamed along a time axis.

    const value *replaced_inputs; // Optional.
    const struct timing *timings; // In a stream, for each input.
    struct timing_record *record;

    int variant;      // The operator's.
    binding *outputs; // As many as the node or the operator has, whichever is more.
} invocation;

enum { ANY_NUMBER = MAX_NODES };

typedef struct onnx_operator {
    const char *name;
    value (*lower)(graph *g, const invocation *op); // Returns the first output, and sets any others.
    int max_inputs, max_outputs;
    const char *attributes; // Their names, with spaces between.
    int variant;            // Tells apart the operators that share a function.
    int oldest_opset;       // If it meant something else before.
    const char *domain;     // NULL for the standard's.
} onnx_operator;

// Each ends with a row that has no name.
extern const onnx_operator isobit_onnx_elementwise[], isobit_onnx_activations[], isobit_onnx_shapes[],
    isobit_onnx_movement[], isobit_onnx_indexing[], isobit_onnx_resizing[], isobit_onnx_reductions[],
    isobit_onnx_norms[], isobit_onnx_products[], isobit_onnx_windows[], isobit_onnx_recurrent[], isobit_onnx_signals[],
    isobit_onnx_quantisation[], isobit_onnx_control[];

const onnx_operator *isobit_find_operator(const char *domain, const char *name);
bool isobit_takes_attribute(const onnx_operator *operator, const char * name);

// Lowers a graph whose inputs have been bound. `op` is the node that it belongs to, or a stand-in for the main graph.
void isobit_lower_graph(const invocation *op, const onnx_graph *body);

static inline void bind_slot(const invocation *op, int slot, binding to) {
    if (slot != NO_SLOT) op->slots[slot] = to;
}

static inline binding binding_at(const invocation *op, slot_list list, int index) {
    return index < list.count && list.at[index] != NO_SLOT ? op->slots[list.at[index]] : (binding){0};
}

// 16-bit floats are widened when they enter the model, and computed in f32.
static inline binding widened_binding(graph *g, value x) {
    return (binding){isobit_type_size(x.type) == 2 ? isobit_cast(g, x, ISOBIT_F32) : x, .declared_type = x.type};
}

static inline binding bound_constant(graph *g, const onnx_tensor *tensor) {
    return widened_binding(g, isobit_model_constant(g, &tensor->elements, tensor->source));
}

static inline value optional_input(const invocation *op, int index) {
    const bool is_replaced = op->replaced_inputs && index < op->node->inputs.count;
    return is_replaced ? op->replaced_inputs[index] : binding_at(op, op->node->inputs, index).x;
}

static inline value input(const invocation *op, int index) {
    const value x = optional_input(op, index);
    CHECK(op, is_present(x), "input %d is missing", index);
    return x;
}

static inline bool wants_output(const invocation *op, int index) {
    return index < op->node->outputs.count && op->node->outputs.at[index] != NO_SLOT;
}

// NULL if the node does not have it.
const onnx_attribute *isobit_attribute(const invocation *op, const char *name, attribute_type type);
const onnx_attribute *isobit_required_attribute(const invocation *op, const char *name, attribute_type type);

// Writers may leave out a value of zero.
static inline int64_t int_attribute(const invocation *op, const char *name, int64_t otherwise) {
    const onnx_attribute *a = isobit_attribute(op, name, INT);
    return !a ? otherwise : a->count ? a->ints[0] : 0;
}

static inline int64_t required_int(const invocation *op, const char *name) {
    isobit_required_attribute(op, name, INT);
    return int_attribute(op, name, 0);
}

static inline float float_attribute(const invocation *op, const char *name, float otherwise) {
    const onnx_attribute *a = isobit_attribute(op, name, FLOAT);
    return !a ? otherwise : a->count ? a->floats[0] : 0;
}

// Among words with spaces between them, or −1.
int isobit_place_among(const char *word, const char *words);

// The place of a string attribute among the words of `choices`. The first is the default.
int isobit_choice(const invocation *op, const char *name, const char *choices);

typedef struct integers {
    int64_t count;
    const int64_t *at; // NULL if there is no list.
} integers;

// From an attribute, or from an input that must be known while planning. Newer opsets have moved many to inputs.
integers isobit_integers(const invocation *op, const char *name, int input_index);

enum { NO_INPUT = ANY_NUMBER };

// The same for a required list with an element for each of some axes.
dims isobit_short_list(const invocation *op, const char *name, int input_index);

// The one element of an input that must be known while planning.
int64_t isobit_known_integer(const invocation *op, const char *name, value x);

// These count a negative axis from the end.
int isobit_axis(const invocation *op, int64_t axis, int rank);
axis_set isobit_axes(const invocation *op, integers axes, int rank);

static inline int axis_attribute(const invocation *op, int64_t otherwise, value x) {
    return isobit_axis(op, int_attribute(op, "axis", otherwise), x.rank);
}

// A tensor of one element, without its axes.
static inline value as_scalar(graph *g, value x) { return isobit_reshaped(g, x, (dims){0}); }

// A vector as a tensor of this rank, which broadcasts along all but `axis`.
static inline value along_axis(graph *g, value vector, int axis, int rank) {
    if (!is_present(vector)) return vector;
    vector = isobit_reshaped(g, vector, DIMS(count_of(vector)));
    while (vector.rank < rank - axis) vector = unsqueezed(g, vector, 1);
    return vector;
}

// What operators of different families share.

// The window of a convolution or a pool, and its input, which in a stream has its history in front.
typedef struct windowed {
    value x;
    window w;
    int time_axis; // −1 unless the window moves along time.
    int64_t delay; // Of the result.
} windowed;

// The padding is `fill`, or zero if that is absent.
windowed isobit_read_window(const invocation *op, value x, dims taps, value fill);
value isobit_window_result(const invocation *op, const windowed *input, value y);

// Those of a Reduce operator.
axis_set isobit_reduced_axes(const invocation *op);

// The same lengths in int64. A run fails unless each is from 0 to `steps`.
value isobit_checked_lengths(graph *g, value lengths, int64_t steps);

// Reverses the first lengths[b] elements along `time_axis`, for each index b of `batch_axis`.
value isobit_reverse_sequences(graph *g, value x, value lengths, int time_axis, int batch_axis);

// (x − zero_point) · scale, in f32. They broadcast, and the zero point may be absent.
value isobit_dequantise(graph *g, value x, value scale, value zero_point);
