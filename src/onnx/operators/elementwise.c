// Arithmetic, comparison, logic and casts.
#include "onnx/operators.h"

static value lower_unary(graph *g, const invocation *op) { return unary(g, op->variant, input(op, 0)); }
static value lower_binary(graph *g, const invocation *op) { return binary(g, op->variant, input(op, 0), input(op, 1)); }
static value lower_swapped(graph *g, const invocation *op) {
    return binary(g, op->variant, input(op, 1), input(op, 0));
}

static value lower_variadic(graph *g, const invocation *op) {
    value y = input(op, 0);
    for (int i = 1; i < op->node->inputs.count; i++) y = binary(g, op->variant, y, input(op, i));
    return y;
}

static value lower_mean(graph *g, const invocation *op) {
    return divide(g, lower_variadic(g, op), real(g, op->node->inputs.count));
}
static value lower_reciprocal(graph *g, const invocation *op) { return divide(g, real(g, 1), input(op, 0)); }
static value lower_ceil(graph *g, const invocation *op) {
    return unary(g, OP_NEG, unary(g, OP_FLOOR, unary(g, OP_NEG, input(op, 0))));
}
static value lower_not(graph *g, const invocation *op) {
    return equal(g, input(op, 0), isobit_scalar(g, ISOBIT_BOOL, 0));
}
static value lower_where(graph *g, const invocation *op) { return where(g, input(op, 0), input(op, 1), input(op, 2)); }

static value lower_bitwise_not(graph *g, const invocation *op) {
    return binary(g, OP_XOR, input(op, 0), isobit_scalar(g, input(op, 0).type, -1));
}

static value lower_shift(graph *g, const invocation *op) {
    isobit_required_attribute(op, "direction", STRING);
    return binary(g, isobit_choice(op, "direction", "LEFT RIGHT") ? OP_SHIFT_RIGHT : OP_SHIFT_LEFT, input(op, 0),
                  input(op, 1));
}

// A zero or a NaN stays as it is.
static value lower_sign(graph *g, const invocation *op) {
    const value x = input(op, 0), zero = zero_like(g, x);
    return where(g, less(g, zero, x), isobit_scalar(g, x.type, 1),
                 where(g, less(g, x, zero), isobit_scalar(g, x.type, -1), x));
}

static value lower_pow(graph *g, const invocation *op) {
    const value x = input(op, 0), exponent = input(op, 1);
    if (x.type != ISOBIT_F32 && exponent.type != ISOBIT_F32)
        return binary(g, OP_POW, x, isobit_cast(g, exponent, x.type));
    // A square is most of the powers in models, and one product rounds it correctly.
    if (x.type == ISOBIT_F32 && is_constant(exponent) && exponent.rank <= x.rank && count_of(exponent) == 1 &&
        *(const float *)isobit_elements(g, exponent, ISOBIT_F32, "the exponent") == 2)
        return mul(g, x, x);
    const value power =
        isobit_cast(g, binary(g, OP_POW, isobit_cast(g, x, ISOBIT_F32), isobit_cast(g, exponent, ISOBIT_F32)), x.type);
    if (x.type == ISOBIT_F32) return power;
    // f32 would round an integer's whole power.
    const value whole = isobit_cast(g, binary(g, OP_MAX, exponent, real(g, 0)), x.type);
    return where(g, equal(g, isobit_cast(g, whole, ISOBIT_F32), exponent), binary(g, OP_POW, x, whole), power);
}

// Unless `fmod` is set, the result has the divisor's sign.
static value lower_mod(graph *g, const invocation *op) {
    const value b = input(op, 1), zero = zero_like(g, b), rest = binary(g, OP_FMOD, input(op, 0), b);
    if (int_attribute(op, "fmod", 0)) return rest;
    const value is_negative = less(g, b, zero), size = unary(g, OP_ABS, rest);
    const value signed_like_b = where(g, is_negative, unary(g, OP_NEG, size), size);
    return where(g, equal(g, rest, signed_like_b), signed_like_b, add(g, rest, b));
}

static value lower_is_nan(graph *g, const invocation *op) {
    return equal(g, equal(g, input(op, 0), input(op, 0)), isobit_scalar(g, ISOBIT_BOOL, 0));
}

// Nothing equals a NaN.
static value lower_is_inf(graph *g, const invocation *op) {
    return binary(g, OP_OR, equal(g, input(op, 0), real(g, int_attribute(op, "detect_positive", 1) ? INFINITY : NAN)),
                  equal(g, input(op, 0), real(g, int_attribute(op, "detect_negative", 1) ? -INFINITY : NAN)));
}

static value bound_of(graph *g, const invocation *op, const char *name, int index) {
    return isobit_attribute(op, name, FLOAT) ? real(g, float_attribute(op, name, 0))
                                             : as_scalar(g, optional_input(op, index));
}

static value lower_clip(graph *g, const invocation *op) {
    const value low = bound_of(g, op, "min", 1), high = bound_of(g, op, "max", 2);
    const value y = is_present(low) ? binary(g, OP_MAX, input(op, 0), low) : input(op, 0);
    return is_present(high) ? binary(g, OP_MIN, y, high) : y;
}

static value cast_to(graph *g, const invocation *op, isobit_type type) {
    const value y = isobit_cast(g, input(op, 0), type);
    op->outputs[0].declared_type = type;
    return isobit_type_size(type) == 2 ? isobit_cast(g, y, ISOBIT_F32) : y;
}

// The other attributes concern only 8-bit floats.
static value lower_cast(graph *g, const invocation *op) {
    const int64_t to = required_int(op, "to");
    if (!isobit_onnx_type(to)) UNSUPPORTED(op, "the element type %s is not supported", isobit_onnx_type_name(to));
    return cast_to(g, op, isobit_onnx_type(to));
}

static value lower_cast_like(graph *g, const invocation *op) {
    input(op, 1);
    return cast_to(g, op, binding_at(op, op->node->inputs, 1).declared_type);
}

static value lower_dropout(graph *g, const invocation *op) {
    const value x = input(op, 0), ratio = optional_input(op, 1), training = optional_input(op, 2);
    if (is_present(training) && isobit_known_integer(op, "training_mode", training) &&
        (!is_present(ratio) || *(const float *)isobit_elements(g, as_scalar(g, ratio), ISOBIT_F32, "ratio") != 0))
        UNSUPPORTED(
            op, "training_mode is set, which needs random numbers; expected a model that was exported for inference");
    op->outputs[1].x =
        isobit_broadcast(g, isobit_scalar(g, op->node->opset < 10 ? x.type : ISOBIT_BOOL, 1), dims_of(x));
    return x;
}

#define UNARY(name, op) \
    { name, lower_unary, 1, 1, .variant = (op) }
#define BINARY(name, op) \
    { name, lower_binary, 2, 1, .variant = (op) }

const onnx_operator isobit_onnx_elementwise[] = {
    BINARY("Add", OP_ADD),
    BINARY("Sub", OP_SUB),
    BINARY("Mul", OP_MUL),
    BINARY("Div", OP_DIV),
    BINARY("Equal", OP_EQUAL),
    BINARY("Less", OP_LESS),
    BINARY("LessOrEqual", OP_LESS_EQUAL),
    BINARY("And", OP_AND),
    BINARY("Or", OP_OR),
    BINARY("Xor", OP_XOR),
    BINARY("BitwiseAnd", OP_AND),
    BINARY("BitwiseOr", OP_OR),
    BINARY("BitwiseXor", OP_XOR),
    UNARY("Neg", OP_NEG),
    UNARY("Abs", OP_ABS),
    UNARY("Sqrt", OP_SQRT),
    UNARY("Floor", OP_FLOOR),
    UNARY("Round", OP_RINT),
    UNARY("Exp", OP_EXP),
    UNARY("Log", OP_LOG),
    UNARY("Expm1", OP_EXPM1),
    UNARY("Log1p", OP_LOG1P),
    UNARY("Sin", OP_SIN),
    UNARY("Cos", OP_COS),
    UNARY("Atan", OP_ATAN),
    UNARY("Erf", OP_ERF),
    UNARY("Sigmoid", OP_SIGMOID),
    UNARY("Tanh", OP_TANH),
    {"Greater", lower_swapped, 2, 1, .variant = OP_LESS},
    {"GreaterOrEqual", lower_swapped, 2, 1, .variant = OP_LESS_EQUAL},
    {"Sum", lower_variadic, ANY_NUMBER, 1, .variant = OP_ADD},
    {"Max", lower_variadic, ANY_NUMBER, 1, .variant = OP_MAX},
    {"Min", lower_variadic, ANY_NUMBER, 1, .variant = OP_MIN},
    {"Mean", lower_mean, ANY_NUMBER, 1, .variant = OP_ADD},
    {"Reciprocal", lower_reciprocal, 1, .max_outputs = 1},
    {"Ceil", lower_ceil, 1, .max_outputs = 1},
    {"Sign", lower_sign, 1, .max_outputs = 1},
    {"Pow", lower_pow, 2, .max_outputs = 1},
    {"Mod", lower_mod, 2, 1, .attributes = "fmod"},
    {"Not", lower_not, 1, .max_outputs = 1},
    {"BitwiseNot", lower_bitwise_not, 1, .max_outputs = 1},
    {"BitShift", lower_shift, 2, 1, .attributes = "direction"},
    {"IsNaN", lower_is_nan, 1, .max_outputs = 1},
    {"IsInf", lower_is_inf, 1, 1, .attributes = "detect_negative detect_positive"},
    {"Where", lower_where, 3, .max_outputs = 1},
    {"Clip", lower_clip, 3, 1, .attributes = "min max"},
    {"Cast", lower_cast, 1, 1, .attributes = "to saturate round_mode"},
    {"CastLike", lower_cast_like, 2, 1, .attributes = "saturate round_mode"},
    {"Dropout", lower_dropout, 3, 2, "ratio seed", .oldest_opset = 7},
    {0},
};
