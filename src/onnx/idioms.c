#include "onnx/idioms.h"

typedef enum role { NO_ROLE, INPUT, EPSILON, WEIGHT, BIAS, ROLES } role;

// A node with its operands, a choice between two patterns, a value that has a role, or else a constant number.
typedef struct pattern {
    const char *op_type;
    const struct pattern *parts[2];
    role role;
    float number;
} pattern;

#define NODE(name, ...) (&(const pattern){#name, .parts = {__VA_ARGS__}})
#define EITHER(one, other) (&(const pattern){.parts = {one, other}})
#define ANY(name) (&(const pattern){.role = (name)})
#define NUMBER(n) (&(const pattern){.number = (n)})

#define X ANY(INPUT)
#define SQUARE(x) EITHER(NODE(Pow, x, NUMBER(2)), NODE(Mul, x, x))
#define ROOT(x) NODE(Sqrt, NODE(Add, NODE(ReduceMean, SQUARE(x)), ANY(EPSILON)))
#define INVERSE(x) EITHER(NODE(Reciprocal, x), NODE(Div, NUMBER(1), x))
#define SCALED(norm) NODE(Mul, norm, ANY(WEIGHT))
#define WITH_PARAMETERS(norm) EITHER(NODE(Add, SCALED(norm), ANY(BIAS)), EITHER(SCALED(norm), norm))

static const pattern centred = {"Sub", .parts = {X, NODE(ReduceMean, X)}};
static const pattern layer_norm = {
    .parts = {NODE(Div, &centred, ROOT(&centred)), NODE(Mul, INVERSE(ROOT(&centred)), &centred)}};
static const pattern rms_norm = {.parts = {NODE(Div, X, ROOT(X)), NODE(Mul, INVERSE(ROOT(X)), X)}};
static const pattern one_plus_erf = {
    "Add",
    .parts = {NODE(Erf, EITHER(NODE(Div, X, NUMBER(1.41421356f)), NODE(Mul, NUMBER(0.70710678f), X))), NUMBER(1)}};

#define HALF(x) NODE(Mul, x, NUMBER(0.5f))

typedef struct match {
    value values[ROLES];
    int input_slot;
    axis_set axes; // The same for every mean.
} match;

static bool is_scalar(value x, int rank) { return is_constant(x) && count_of(x) == 1 && x.rank <= rank; }
static float number_in(graph *g, value x) { return *(const float *)isobit_elements(g, x, ISOBIT_F32, "a number"); }

static bool matches_node(const invocation *op, const pattern *p, const definition *made, match *found);

// A binding keeps its definition when a loop or a function passes it on, but then its operands' slots may have changed.
static const definition *definition_of(const invocation *op, int slot) {
    const definition *made = op->slots[slot].definition;
    return made && made->node->outputs.at[0] == slot ? made : NULL;
}

static bool takes_role(role wanted, int slot, value x, match *found) {
    if (wanted == INPUT && is_present(found->values[INPUT])) return slot == found->input_slot;
    if (wanted == INPUT) found->input_slot = slot;
    found->values[wanted] = x;
    return x.type == ISOBIT_F32 && is_constant(x) == (wanted != INPUT);
}

static bool matches_operand(const invocation *op, const pattern *p, const definition *reader, int index, match *found) {
    if (!p) return true;
    const int slot = reader->node->inputs.at[index];
    const value x = reader->operands[index];
    if (p->role) return takes_role(p->role, slot, x, found);
    if (p->parts[0]) return matches_node(op, p, definition_of(op, slot), found);
    return is_scalar(x, op->outputs[0].x.rank) && number_in(op->g, x) == p->number;
}

// Leaves `found` as it was unless it matches.
static bool matches_node(const invocation *op, const pattern *p, const definition *made, match *found) {
    if (!made) return false;
    if (!p->op_type) return matches_node(op, p->parts[0], made, found) || matches_node(op, p->parts[1], made, found);
    if (strcmp(p->op_type, made->node->op_type) != 0) return false;
    const bool commutes = isobit_place_among(p->op_type, "Add Mul") >= 0;
    for (int first = 0; first <= commutes; first++) {
        match tried = *found;
        if (made->axes && tried.axes && made->axes != tried.axes) return false;
        tried.axes |= made->axes;
        if (matches_operand(op, p->parts[0], made, first, &tried) &&
            matches_operand(op, p->parts[1], made, !first, &tried))
            return *found = tried, true;
    }
    return false;
}

static value build_activation(graph *g, const match *found, int op) { return unary(g, op, found->values[INPUT]); }

// A parameter's view for the normalised axes. It fails if the parameter has any other.
static bool fit_parameter(graph *g, value *parameter, value x, axis_set axes) {
    if (!is_present(*parameter)) return true;
    while (parameter->rank < x.rank) *parameter = unsqueezed(g, *parameter, 0);
    if (extent_of(parameter, axes) != count_of(*parameter)) return false;
    *parameter = with_axes_last(isobit_broadcast(g, *parameter, dims_of(x)), axes);
    while (parameter->rank > POPCOUNT(axes)) *parameter = selected(*parameter, 0, 0);
    return true;
}

static value build_norm(graph *g, const match *found, int kind) {
    const value x = found->values[INPUT], epsilon = found->values[EPSILON];
    normalise_problem p = {.x = with_axes_last(x, found->axes),
                           .weight = found->values[WEIGHT],
                           .bias = found->values[BIAS],
                           .kind = kind,
                           .axis = x.rank - POPCOUNT(found->axes)};
    if (!is_scalar(epsilon, x.rank) || !fit_parameter(g, &p.weight, x, found->axes) ||
        !fit_parameter(g, &p.bias, x, found->axes))
        return NO_VALUE;
    p.eps = number_in(g, epsilon);
    if (!(p.eps > 0 && p.eps < INFINITY)) return NO_VALUE;
    const value y = isobit_new_like(g, ISOBIT_F32, dims_of(x), x);
    p.y = with_axes_last(y, found->axes);
    isobit_emit(g, &isobit_normalise_primitive, &p, 2 * count_of(x));
    return y;
}

static const struct {
    const pattern *spelling;
    value (*build)(graph *g, const match *found, int variant); // It may decline, with no value.
    int variant;
} idioms[] = {
    {WITH_PARAMETERS(&layer_norm), build_norm, ISOBIT_LAYER_NORM},
    {WITH_PARAMETERS(&rms_norm), build_norm, ISOBIT_RMS_NORM},
    {HALF(NODE(Mul, &one_plus_erf, X)), build_activation, OP_GELU},
    {NODE(Mul, HALF(&one_plus_erf), X), build_activation, OP_GELU},
    {NODE(Mul, &one_plus_erf, HALF(X)), build_activation, OP_GELU},
    {NODE(Mul, NODE(Sigmoid, X), X), build_activation, OP_SILU},
};

void isobit_recognise_idiom(const invocation *op) {
    binding *result = &op->outputs[0];
    const bool is_mean = strcmp(op->node->op_type, "ReduceMean") == 0;
    if (result->x.type != ISOBIT_F32 || is_constant(result->x) || is_empty(result->x)) return;
    if (is_mean ? !int_attribute(op, "keepdims", 1) || !isobit_reduced_axes(op)
                : isobit_place_among(op->node->op_type, "Add Sub Mul Div Pow Sqrt Reciprocal Erf Sigmoid") < 0)
        return;
    definition *made = NEW(&op->g->memory, definition, 1);
    *made = (definition){op->node, {input(op, 0), optional_input(op, 1)}, is_mean ? isobit_reduced_axes(op) : 0};
    result->definition = made;
    for (int i = 0; i < COUNT_OF(idioms); i++) {
        match found = {0};
        if (!matches_node(op, idioms[i].spelling, made, &found) ||
            !same_dims(dims_of(found.values[INPUT]), dims_of(result->x)))
            continue;
        const value y = idioms[i].build(op->g, &found, idioms[i].variant);
        if (is_present(y)) result->x = y;
        return;
    }
}
