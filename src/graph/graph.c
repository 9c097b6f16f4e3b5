#include "graph/constants.h"
#include "graph/hash.h"
#include "graph/shapes.h"

const primitive isobit_skip_primitive = {"skip", sizeof(skip_problem), .tensors = 1};
const primitive isobit_label_primitive = {"label", sizeof(skip_problem), .tensors = 0};
const primitive isobit_repeat_primitive = {"repeat", sizeof(repeat_problem), .tensors = 0};

void isobit_charge_planning(graph *g, int64_t operations) {
    const int64_t limit = g->max_operations / 256;
    g->planning_operations += imin(operations, MAX_SIZE);
    if (g->planning_operations > limit)
        UNSUPPORTED(g, "planning takes more than the limit of %" PRId64 " operations", limit);
}

void isobit_count_nodes(graph *g, int64_t more) {
    if ((g->emitted += more) > MAX_NODES) UNSUPPORTED(g, "the model takes more than the limit of %d steps", MAX_NODES);
}

void isobit_check_dims(graph *g, dims shape) {
    int64_t elements = 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        CHECK(g, shape.at[axis] >= 0, "a shape is %s; expected no negative size", DIMS_TEXT(shape));
        elements = mul_sat(elements, imax(shape.at[axis], 1));
    }
    if (elements > MAX_ELEMENTS) UNSUPPORTED(g, "a shape is %s; expected at most 2^40 elements", DIMS_TEXT(shape));
}

value isobit_new_value(graph *g, isobit_type type, dims shape) {
    isobit_check_dims(g, shape);
    buffer *made = NEW(&g->memory, buffer, 1);
    made->previous = g->last_buffer;
    g->last_buffer = made;
    const value y = isobit_dense(made, type, shape.rank, shape.at);
    made->bytes = count_of(y) * isobit_type_size(type);
    return y;
}

value isobit_literal(graph *g, isobit_type type, dims shape, const void *elements) {
    const value y = isobit_new_value(g, type, shape);
    buffer *b = buffer_of(y);
    isobit_charge_planning(g, count_of(y));
    isobit_allocate_constant(g, b);
    if (b->bytes) memcpy(b->memory, elements, (size_t)b->bytes);
    hasher h = start_hash(g->store->hash_key);
    hash_bytes(&h, b->memory, (size_t)b->bytes);
    b->identity = finish_hash(h);
    return y;
}

value isobit_model_constant(graph *g, const isobit_tensor *tensor, const constant_source *source) {
    const value y = isobit_new_value(g, tensor->type, dims_of(*tensor));
    buffer_of(y)->memory = tensor->data;
    buffer_of(y)->source = source;
    buffer_of(y)->identity = source ? (uintptr_t)source : (uintptr_t)tensor->data;
    return y;
}

void isobit_depend(value y, value x) {
    if (is_constant(x)) return;
    buffer *to = buffer_of(y);
    to->is_variable = true;
    to->varies |= buffer_of(x)->varies;
    to->is_computed |= buffer_of(x)->is_computed;
    to->fixable_inputs |= buffer_of(x)->fixable_inputs;
}

node isobit_clone_node(graph *g, const node *n) {
    node own = *n;
    const size_t bytes = n->primitive->problem_bytes;
    own.tensors = memcpy(isobit_pool_take(&g->memory, 1, bytes), n->tensors, bytes);
    return own;
}

void isobit_emit(graph *g, const primitive *what, const void *problem, int64_t operations) {
    if (what->results && is_empty(*(const value *)problem)) return;
    isobit_count_nodes(g, 1);
    const node made = isobit_clone_node(
        g, &(node){what, (value *)problem, g->on_failure->node, g->on_failure->op_type, .operations = operations});
    EACH_RESULT (result, &made)
        EACH_TENSOR (other, &made) isobit_depend(*result, *other);
    if (is_control(&made) || !is_constant(made.tensors[0])) {
        PUSH(&g->memory, g->nodes, g->node_count, made);
    } else {
        isobit_defer(g, &made);
    }
}

void isobit_release_graph(graph *g) {
    EACH_BUFFER (b, g) isobit_release_constant(g->store, b->storage);
    isobit_release_constant(g->store, g->workspace);
    isobit_pool_release(&g->memory);
}
