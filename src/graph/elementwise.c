// Element-wise operations, with NumPy's broadcasting.
#include "graph/build.h"

static bool is_comparison(map_op op) { return op == OP_LESS || op == OP_LESS_EQUAL || op == OP_EQUAL; }
static bool takes_integers(map_op op) { return (op <= OP_ABS && op != OP_FMA) || op >= OP_AND; }

// Broadcasts the operands, and makes a result that is laid out like the first which has every axis. Where all of them
// repeat along an axis, so does the result, and it is computed once. `whole` gets its full shape.
static value new_result(graph *g, isobit_type type, value operands[3], dims *whole) {
    dims shape = {0};
    *whole = dims_of(operands[0]);
    for (int i = 0; i < 3; i++) {
        *whole = isobit_common_shape(g, *whole, dims_of(operands[i]));
        operands[i] = without_repeats(operands[i]);
        shape = isobit_common_shape(g, shape, dims_of(operands[i]));
    }
    const value *like = NULL;
    for (int i = 2; i >= 0; i--) {
        const bool has_every_axis = is_present(operands[i]) && count_of(operands[i]) == product_of(shape);
        operands[i] = isobit_broadcast(g, operands[i], shape);
        if (has_every_axis && (!like || !is_constant(operands[i]))) like = &operands[i];
    }
    return like ? isobit_new_like(g, type, shape, *like) : isobit_new_value(g, type, shape);
}

static value emit_vector_map(graph *g, map_op op, isobit_type type, value a, value b, value c) {
    map_problem p = {.x = {a, b, c}};
    dims shape;
    p.y = new_result(g, type, p.x, &shape);
    p.program.inputs = 1 + is_present(b) + is_present(c);
    p.program.instructions[p.program.count++] = (map_instruction){op, 0, is_present(b), is_present(c) ? 2 : 0};
    isobit_emit(g, &isobit_map_primitive, &p, count_of(p.y));
    return isobit_broadcast(g, p.y, shape);
}

static value emit_integer_map(graph *g, map_op op, isobit_type type, value a, value b, value c) {
    integer_map_problem p = {.x = {a, b, c}, op};
    dims shape;
    p.y = new_result(g, type, p.x, &shape);
    isobit_emit(g, &isobit_integer_map_primitive, &p, 4 * count_of(p.y));
    return isobit_broadcast(g, p.y, shape);
}

value isobit_map(graph *g, map_op op, value a, value b, value c) {
    const isobit_type type = op == OP_SELECT ? b.type : a.type, result = is_comparison(op) ? ISOBIT_BOOL : type;
    if (op == OP_SELECT) isobit_expect_type(g, "the condition", a, ISOBIT_BOOL);
    isobit_expect_type(g, "an operand", b, type);
    isobit_expect_type(g, "an operand", c, type);
    if (!takes_integers(op)) isobit_expect_type(g, "an operand", a, ISOBIT_F32);
    if (type == ISOBIT_F32) {
        if (op >= OP_AND) isobit_expect_type(g, "an operand", a, ISOBIT_I64);
        return emit_vector_map(g, op, result, a, b, c);
    }
    if (type == ISOBIT_I32 && (op == OP_ADD || op == OP_SUB || op == OP_MUL))
        return emit_vector_map(g, op == OP_ADD ? OP_ADD_I32 : op == OP_SUB ? OP_SUB_I32 : OP_MUL_I32, result, a, b, c);
    return emit_integer_map(g, op, result, a, b, c);
}

value isobit_cast(graph *g, value x, isobit_type type) {
    if (x.type == type) return x;
    if (isobit_type_size(x.type) == 2 || isobit_type_size(type) == 2) {
        if (x.type != ISOBIT_F32 && type != ISOBIT_F32) return isobit_cast(g, isobit_cast(g, x, ISOBIT_F32), type);
        const value y = isobit_new_like(g, type, dims_of(x), x);
        isobit_copy(g, y, x);
        return y;
    }
    if (x.type == ISOBIT_F32 && type == ISOBIT_BOOL) {
        const value is_zero = isobit_cast(g, equal(g, x, real(g, 0)), ISOBIT_F32);
        return equal(g, is_zero, real(g, 0));
    }
    if (type == ISOBIT_F32 && x.type != ISOBIT_I64)
        return emit_vector_map(g, x.type == ISOBIT_I32 ? OP_FROM_I32 : OP_IDENTITY, type, x, NO_VALUE, NO_VALUE);
    return emit_integer_map(g, OP_IDENTITY, type, x, NO_VALUE, NO_VALUE);
}

value isobit_mixed_map(graph *g, map_op op, isobit_type type, value a, value b) {
    return emit_vector_map(g, op, type, a, b, NO_VALUE);
}

value isobit_scalar(graph *g, isobit_type type, double number) {
    return isobit_cast(g, isobit_literal(g, ISOBIT_F32, (dims){0}, &(float){(float)number}), type);
}

bool isobit_is_zero(graph *g, value x) {
    if (!is_constant(x)) return false;
    x = without_repeats(x);
    const char *bytes = isobit_elements(g, x, x.type, "a constant");
    for (int64_t i = 0; i < count_of(x) * isobit_type_size(x.type); i++)
        if (bytes[i]) return false;
    return true;
}

value isobit_iota(graph *g, int64_t count) {
    const value ones = isobit_broadcast(g, integer(g, 1), DIMS(count));
    return sub(g, isobit_cumsum(g, ones, 0), ones);
}
