// Lowers ONNX's nodes to the graph, one after another. All shapes are known, so this is shape inference too.
#include "onnx/idioms.h"
#include "onnx/streaming.h"

const onnx_operator *isobit_find_operator(const char *domain, const char *name) {
    static const onnx_operator *const families[] = {
        isobit_onnx_shapes,      isobit_onnx_elementwise, isobit_onnx_movement,     isobit_onnx_indexing,
        isobit_onnx_activations, isobit_onnx_products,    isobit_onnx_windows,      isobit_onnx_reductions,
        isobit_onnx_norms,       isobit_onnx_recurrent,   isobit_onnx_quantisation, isobit_onnx_control,
        isobit_onnx_resizing,    isobit_onnx_signals};
    for (int family = 0; family < COUNT_OF(families); family++)
        for (const onnx_operator *row = families[family]; row->name; row++)
            if (strcmp(row->name, name) == 0 && strcmp(row->domain ? row->domain : "", domain) == 0) return row;
    return NULL;
}

static void call_function(const invocation *op) {
    const onnx_graph *body = op->node->function;
    CHECK(op, op->node->inputs.count <= body->inputs.count && op->node->outputs.count <= body->outputs.count,
          "it has more inputs or outputs than its function");
    isobit_charge_planning(op->g, 64 * (int64_t)body->inputs.count);
    for (int i = 0; i < body->inputs.count; i++) bind_slot(op, body->inputs.at[i], binding_at(op, op->node->inputs, i));
    invocation inside = *op;
    inside.caller = op;
    isobit_lower_graph(&inside, body);
    for (int i = 0; i < op->node->outputs.count; i++)
        bind_slot(op, op->node->outputs.at[i], binding_at(op, body->outputs, i));
}

// That of the first input in f32.
static isobit_type inherited_type(const invocation *op) {
    for (int i = 0; i < op->node->inputs.count; i++)
        if (optional_input(op, i).type == ISOBIT_F32) return binding_at(op, op->node->inputs, i).declared_type;
    return ISOBIT_F32;
}

static void call_operator(invocation *op) {
    enum { USUAL_OUTPUTS = 5 };
    const onnx_node *n = op->node;
    CHECK(op, n->inputs.count <= n->operator->max_inputs, "it has %d inputs; expected at most %d", n->inputs.count,
          n->operator->max_inputs);
    for (int i = n->operator->max_outputs; i < n->outputs.count; i++)
        if (wants_output(op, i)) UNSUPPORTED(op, "its output %d is not supported", i);
    binding few[USUAL_OUTPUTS] = {0};
    op->outputs = n->outputs.count > USUAL_OUTPUTS ? NEW(&op->g->memory, binding, n->outputs.count) : few;
    op->variant = n->operator->variant;
    if (op->stream) isobit_before_streamed_node(op);
    op->outputs[0].x = n->operator->lower(op->g, op);
    if (!skips_pass(op->g, "idioms")) isobit_recognise_idiom(op);
    if (op->stream) isobit_after_streamed_node(op);
    const isobit_type inherited = inherited_type(op);
    for (int i = 0; i < n->outputs.count; i++) {
        binding result = op->outputs[i];
        if (!result.declared_type) result.declared_type = result.x.type == ISOBIT_F32 ? inherited : result.x.type;
        bind_slot(op, n->outputs.at[i], result);
    }
    op->outputs = NULL;
}

void isobit_lower_graph(const invocation *owner, const onnx_graph *body) {
    enum { NODE_COST = 4096, VALUE_COST = 64 }; // In operations, so that no loop or call is free.
    graph *g = owner->g;
    if (owner->depth > MAX_NESTING) UNSUPPORTED(g, "subgraphs and functions nest more than %d deep", MAX_NESTING);
    isobit_charge_planning(g, NODE_COST * (1 + (int64_t)body->initialised.count) +
                                  VALUE_COST * ((int64_t)body->inputs.count + body->outputs.count));
    for (int i = 0; i < body->initialised.count; i++)
        bind_slot(owner, body->initialised.at[i], bound_constant(g, &body->initialisers[i]));
    for (const onnx_node *n = body->nodes; n < body->nodes + body->node_count; n++) {
        invocation op = {g, g->on_failure, n, owner->caller, owner->slots, owner->depth + 1, .stream = owner->stream};
        g->on_failure->node = n->name;
        g->on_failure->op_type = n->op_type;
        isobit_charge_planning(g, NODE_COST +
                                      VALUE_COST * ((int64_t)n->inputs.count + n->outputs.count + n->attributes.count));
        if (n->function) {
            call_function(&op);
        } else {
            call_operator(&op);
        }
    }
    g->on_failure->node = owner->node ? owner->node->name : NULL;
    g->on_failure->op_type = owner->node ? owner->node->op_type : NULL;
}
