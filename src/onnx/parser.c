// Graphs, nodes and functions. The enumerations are the field numbers of onnx.proto.
#include "onnx/parser.h"
#include "onnx/operators.h"

enum { MODEL_GRAPH = 7, MODEL_OPSETS = 8, MODEL_FUNCTIONS = 25 };
enum { GRAPH_NODES = 1, GRAPH_INITIALISERS = 5, GRAPH_INPUTS = 11, GRAPH_OUTPUTS = 12, GRAPH_SPARSE_INITIALISERS = 15 };
enum {
    FUNCTION_NAME = 1,
    FUNCTION_INPUTS = 4,
    FUNCTION_OUTPUTS = 5,
    FUNCTION_NODES = 7,
    FUNCTION_OPSETS = 9,
    FUNCTION_DOMAIN = 10,
    FUNCTION_DEFAULTS = 11,
    FUNCTION_OVERLOAD = 13
};
enum {
    NODE_INPUTS = 1,
    NODE_OUTPUTS = 2,
    NODE_NAME = 3,
    NODE_OP_TYPE = 4,
    NODE_ATTRIBUTES = 5,
    NODE_DOMAIN = 7,
    NODE_OVERLOAD = 8
};
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_TYPE = 20, ATTRIBUTE_REFERENCE = 21 }; // Its value's field is its type plus one.
enum { VALUE_NAME = 1, VALUE_TYPE = 2, TENSOR_NAME = 8 };

enum { MAX_ATTRIBUTES = 256, MAX_OVERLOADS = 256 };

// It is parsed when it is first called.
typedef struct local_function {
    message bytes;
    const char *domain, *overload;
    onnx_graph *body;
    bool is_open;
    int overloads;
    struct local_function *next;
} local_function;

// A graph that is being parsed. It sees the names of those round it, up to a function's body.
typedef struct scope {
    parser *p;
    const struct scope *outer;
    int number, depth, opset;
    int shadowed_count;
    struct shadowed {
        symbol *name, before;
    } * shadowed;
} scope;

static scope open_scope(parser *p, const scope *outer, int depth, int opset) {
    if (depth > MAX_NESTING) UNSUPPORTED(p, "subgraphs and functions nest more than %d deep", MAX_NESTING);
    return (scope){p, outer, ++p->model->slots, depth, .opset = opset};
}

static void close_scope(const scope *s) {
    for (int i = s->shadowed_count - 1; i >= 0; i--) {
        s->shadowed[i].name->slot = s->shadowed[i].before.slot;
        s->shadowed[i].name->graph = s->shadowed[i].before.graph;
    }
}

static int define(scope *s, message text) {
    parser *p = s->p;
    symbol *name = isobit_intern(p, text);
    if (name->length == 0) return NO_SLOT;
    CHECK(p, name->graph != s->number, "the value \"%.80s\" is defined twice", name->text);
    if (p->model->slots >= 4 * MAX_NODES) UNSUPPORTED(p, "the model has more than %d values", 4 * MAX_NODES);
    PUSH(&p->memory, s->shadowed, s->shadowed_count, (struct shadowed){name, *name});
    name->graph = s->number;
    return name->slot = p->model->slots++;
}

static int look_up(const scope *s, message text) {
    parser *p = s->p;
    const symbol *name = isobit_intern(p, text);
    if (name->length == 0) return NO_SLOT;
    while (s && s->number != name->graph) s = s->outer;
    CHECK(p, s, "the value \"%.80s\" is used before anything defines it; expected the nodes in order, and no cycle",
          name->text);
    return name->slot;
}

static void add_slot(parser *p, slot_list *list, int slot) {
    if (list->count == MAX_NODES) UNSUPPORTED(p, "a list has more than %d values", MAX_NODES);
    PUSH(&p->model->memory, list->at, list->count, slot);
}

static const onnx_graph *parse_graph(parser *p, message bytes, const scope *outer, int opset);

static void read_values(scope *s, message bytes, onnx_attribute *a) {
    pool *memory = &s->p->model->memory;
    EACH_FIELD (item, bytes, (uint64_t)a->type + 1) {
        int64_t index = a->count;
        if (a->type == STRING || a->type == STRINGS) PUSH(memory, a->strings, index, isobit_intern(s->p, item)->text);
        while ((a->type == INT || a->type == INTS) && item.at < item.end)
            PUSH(memory, a->ints, index, (int64_t)read_varint(&item));
        while ((a->type == FLOAT || a->type == FLOATS) && item.at < item.end) {
            const uint32_t bits = read_fixed32(&item);
            PUSH(memory, a->floats, index, 0);
            memcpy(&a->floats[index - 1], &bits, sizeof bits);
        }
        a->count = index;
    }
}

static onnx_attribute parse_attribute(scope *s, message bytes) {
    parser *p = s->p;
    onnx_attribute a = {text_field(p, bytes, ATTRIBUTE_NAME), .type = integer_field(bytes, ATTRIBUTE_TYPE)};
    if (*text_field(p, bytes, ATTRIBUTE_REFERENCE)) {
        a.reference = text_field(p, bytes, ATTRIBUTE_REFERENCE);
    } else if (a.type == TENSOR) {
        onnx_tensor *tensor = NEW(&p->model->memory, onnx_tensor, 1);
        *tensor = isobit_parse_tensor(p, field_of(bytes, TENSOR + 1));
        a.tensor = tensor;
    } else if (a.type == GRAPH) {
        a.graph = parse_graph(p, field_of(bytes, GRAPH + 1), s, s->opset);
    } else if (a.type >= FLOAT && a.type <= STRINGS) {
        read_values(s, bytes, &a);
    }
    return a;
}

static attribute_list parse_attributes(scope *s, message bytes, uint64_t number) {
    attribute_list list = {0};
    EACH_FIELD (one, bytes, number) {
        if (list.count == MAX_ATTRIBUTES) UNSUPPORTED(s->p, "a node has more than %d attributes", MAX_ATTRIBUTES);
        const onnx_attribute a = parse_attribute(s, one);
        PUSH(&s->p->model->memory, list.at, list.count, a);
    }
    return list;
}

static bool is_standard(const char *domain) { return !*domain || strcmp(domain, "ai.onnx") == 0; }

static int standard_opset(parser *p, message bytes, uint64_t number, int otherwise) {
    int64_t version = otherwise;
    EACH_FIELD (entry, bytes, number)
        if (is_standard(text_field(p, entry, 1))) version = integer_field(entry, 2);
    if (version > NEWEST_OPSET)
        isobit_note_unsupported(p, "opset %" PRId64 ", which is newer than %d", version, NEWEST_OPSET);
    return (int)iclamp(version, 0, NEWEST_OPSET);
}

static void parse_nodes(scope *s, message bytes, uint64_t number, onnx_graph *body);

static const onnx_graph *parse_function(const scope *caller, local_function *f) {
    parser *p = caller->p;
    CHECK(p, !f->is_open, "the function \"%.80s\" calls itself", text_field(p, f->bytes, FUNCTION_NAME));
    if (f->body) return f->body;
    f->is_open = true;
    f->body = NEW(&p->model->memory, onnx_graph, 1);
    scope s = open_scope(p, NULL, caller->depth + 1, standard_opset(p, f->bytes, FUNCTION_OPSETS, caller->opset));
    f->body->defaults = parse_attributes(&s, f->bytes, FUNCTION_DEFAULTS);
    EACH_FIELD (name, f->bytes, FUNCTION_INPUTS) add_slot(p, &f->body->inputs, define(&s, name));
    parse_nodes(&s, f->bytes, FUNCTION_NODES, f->body);
    EACH_FIELD (name, f->bytes, FUNCTION_OUTPUTS) add_slot(p, &f->body->outputs, look_up(&s, name));
    close_scope(&s);
    f->is_open = false;
    return f->body;
}

static void check_attributes(parser *p, const onnx_node *n) {
    for (const onnx_attribute *a = n->attributes.at; a && a < n->attributes.at + n->attributes.count; a++) {
        if (n->function ? a->graph != NULL : !isobit_takes_attribute(n->operator, a->name))
            isobit_note_unsupported(p, "attribute %.60s of %.60s", a->name, n->op_type);
        if (!n->function && strcmp(a->name, "to") == 0 && a->type == INT && a->count) isobit_read_type(p, a->ints[0]);
    }
}

// Finds what the node calls.
static void resolve(const scope *s, message bytes, onnx_node *n) {
    parser *p = s->p;
    const char *domain = text_field(p, bytes, NODE_DOMAIN), *overload = text_field(p, bytes, NODE_OVERLOAD);
    local_function *f = isobit_intern(p, field_of(bytes, NODE_OP_TYPE))->function;
    while (f && (f->domain != domain || f->overload != overload)) f = f->next;
    if (f) {
        n->function = parse_function(s, f);
    } else {
        n->operator= isobit_find_operator(is_standard(domain) ? "" : domain, n->op_type);
    }
    if (!f && !n->operator) {
        isobit_note_unsupported(p, "operator %.60s%s%.60s", domain, *domain ? "." : "", n->op_type);
    } else if (!f && is_standard(domain) && n->opset < imax(n->operator->oldest_opset, 1)) {
        isobit_note_unsupported(p, "operator %s in opset %d", n->op_type, n->opset);
    } else {
        check_attributes(p, n);
    }
}

static void check_node_count(parser *p, int64_t count) {
    if (count > MAX_NODES)
        UNSUPPORTED(p, "a graph has more than %d nodes, with those of the functions that it calls", MAX_NODES);
}

static void parse_nodes(scope *s, message bytes, uint64_t number, onnx_graph *body) {
    parser *p = s->p;
    const int64_t count = count_fields(bytes, number);
    check_node_count(p, count);
    body->nodes = NEW(&p->model->memory, onnx_node, count);
    EACH_FIELD (one, bytes, number) {
        onnx_node *n = &body->nodes[body->node_count++];
        *n = (onnx_node){text_field(p, one, NODE_NAME), text_field(p, one, NODE_OP_TYPE), .opset = s->opset,
                         p->model->node_count++};
        if (!*n->name) n->name = text_field(p, one, NODE_OUTPUTS);
        EACH_FIELD (name, one, NODE_INPUTS) add_slot(p, &n->inputs, look_up(s, name));
        n->attributes = parse_attributes(s, one, NODE_ATTRIBUTES);
        resolve(s, one, n);
        body->inlined_nodes += n->function ? n->function->inlined_nodes + 1 : 1;
        check_node_count(p, body->inlined_nodes);
        EACH_FIELD (name, one, NODE_OUTPUTS) add_slot(p, &n->outputs, define(s, name));
    }
}

static isobit_port parse_port(parser *p, message info) {
    enum { TENSOR_TYPE = 1, ELEMENT_TYPE = 1, SHAPE = 2, DIMENSION = 1, SIZE = 1, SIZE_NAME = 2 };
    isobit_port port = {text_field(p, info, VALUE_NAME), .rank = -1};
    const message type = field_of(info, VALUE_TYPE), tensor = field_of(type, TENSOR_TYPE);
    CHECK(p, *port.name, "an input or output of the model has no name");
    if (bytes_in(type) && !tensor.at) isobit_note_unsupported(p, "sequences, maps, optional and sparse values");
    if (integer_field(tensor, ELEMENT_TYPE)) port.type = isobit_read_type(p, integer_field(tensor, ELEMENT_TYPE));
    if (!has_field(tensor, SHAPE)) return port;
    if (count_fields(field_of(tensor, SHAPE), DIMENSION) > ISOBIT_MAX_RANK) {
        isobit_note_unsupported(p, "tensors of more than %d axes", ISOBIT_MAX_RANK);
        return port;
    }
    port.rank = 0;
    EACH_FIELD (axis, field_of(tensor, SHAPE), DIMENSION) {
        const char *name = text_field(p, axis, SIZE_NAME);
        port.axis_names[port.rank] = *name ? name : NULL;
        port.shape[port.rank++] = has_field(axis, SIZE) ? imax(integer_field(axis, SIZE), -1) : -1;
    }
    return port;
}

static void add_port(parser *p, isobit_port **ports, int count, message info) {
    const isobit_port port = parse_port(p, info);
    PUSH(&p->model->memory, *ports, count, port);
}

static const onnx_graph *parse_graph(parser *p, message bytes, const scope *outer, int opset) {
    scope s = open_scope(p, outer, outer ? outer->depth + 1 : 0, opset);
    onnx_graph *body = NEW(&p->model->memory, onnx_graph, 1);
    EACH_FIELD (tensor, bytes, GRAPH_INITIALISERS) {
        int count = body->initialised.count;
        const onnx_tensor parsed = isobit_parse_tensor(p, tensor);
        PUSH(&p->model->memory, body->initialisers, count, parsed);
        add_slot(p, &body->initialised, define(&s, field_of(tensor, TENSOR_NAME)));
    }
    EACH_FIELD (sparse, bytes, GRAPH_SPARSE_INITIALISERS) {
        isobit_note_unsupported(p, "sparse weights");
        define(&s, field_of(field_of(sparse, 1), TENSOR_NAME));
    }
    const int first_input = p->model->slots;
    EACH_FIELD (info, bytes, GRAPH_INPUTS) {
        const symbol *name = isobit_intern(p, field_of(info, VALUE_NAME));
        if (name->graph == s.number && name->slot < first_input) continue; // Older files list their weights as inputs.
        if (!outer) add_port(p, &p->model->inputs, body->inputs.count, info);
        add_slot(p, &body->inputs, define(&s, field_of(info, VALUE_NAME)));
    }
    parse_nodes(&s, bytes, GRAPH_NODES, body);
    EACH_FIELD (info, bytes, GRAPH_OUTPUTS) {
        if (!outer) add_port(p, &p->model->outputs, body->outputs.count, info);
        add_slot(p, &body->outputs, look_up(&s, field_of(info, VALUE_NAME)));
    }
    close_scope(&s);
    return body;
}

void isobit_parse_model(parser *p, message file) {
    CHECK(p, has_field(file, MODEL_GRAPH), "the file has no graph, so it is cut short or is not an ONNX model");
    CHECK(p, has_field(file, MODEL_OPSETS), "the file names no opset, so it is cut short or is not an ONNX model");
    EACH_FIELD (bytes, file, MODEL_FUNCTIONS) {
        symbol *name = isobit_intern(p, field_of(bytes, FUNCTION_NAME));
        local_function *f = NEW(&p->memory, local_function, 1);
        *f = (local_function){bytes, text_field(p, bytes, FUNCTION_DOMAIN), text_field(p, bytes, FUNCTION_OVERLOAD),
                              .overloads = name->function ? name->function->overloads + 1 : 1, name->function};
        if (f->overloads > MAX_OVERLOADS) UNSUPPORTED(p, "more than %d functions have one name", MAX_OVERLOADS);
        name->function = f;
    }
    p->model->main = parse_graph(p, field_of(file, MODEL_GRAPH), NULL, standard_opset(p, file, MODEL_OPSETS, 0));
    if (p->model->main->inputs.count > MAX_PORTS || p->model->main->outputs.count > MAX_PORTS)
        UNSUPPORTED(p, "the model has more than %d inputs or outputs", MAX_PORTS);
}
