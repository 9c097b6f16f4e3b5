// Quantisation, and the exact products of bytes.
#include "onnx/operators.h"

static void expect_bytes(graph *g, const char *role, value x) {
    if (x.type != ISOBIT_I8) isobit_expect_type(g, role, x, ISOBIT_U8);
}

static value as_float(graph *g, value x) { return is_present(x) ? isobit_cast(g, x, ISOBIT_F32) : real(g, 0); }

// A scale or zero point for the whole tensor, for each index along an axis, or for each block along it.
static value spread_over(graph *g, const invocation *op, value parameter, value x) {
    if (!is_present(parameter) || count_of(parameter) == 1) return as_scalar(g, parameter);
    const int axis = axis_attribute(op, 1, x);
    const int64_t block = int_attribute(op, "block_size", 0);
    if (block <= 0) {
        isobit_expect_shape(g, "a scale or zero point", parameter, DIMS(x.shape[axis]));
        return along_axis(g, parameter, axis, x.rank);
    }
    isobit_expect_shape(g, "a scale or zero point", parameter,
                        with_size(dims_of(x), axis, div_up(x.shape[axis], imin(block, MAX_SIZE))));
    return isobit_take(g, parameter, axis, divide(g, isobit_iota(g, x.shape[axis]), integer(g, block)));
}

static value quantise(graph *g, value x, value scale, value zero_point, isobit_type type) {
    return saturated(g, add(g, unary(g, OP_RINT, divide(g, x, scale)), zero_point), type);
}

// `saturate` concerns only 8-bit floats, and the division is always in f32.
static value lower_quantise(graph *g, const invocation *op) {
    const value x = as_float(g, input(op, 0)), zero_point = optional_input(op, 2);
    const int64_t wanted = int_attribute(op, "output_dtype", 0);
    const isobit_type type = is_present(zero_point) ? zero_point.type : wanted ? isobit_onnx_type(wanted) : ISOBIT_U8;
    if (type != ISOBIT_I8 && type != ISOBIT_U8) UNSUPPORTED(op, "its result is neither int8 nor uint8");
    return quantise(g, x, as_float(g, spread_over(g, op, input(op, 1), x)),
                    as_float(g, spread_over(g, op, zero_point, x)), type);
}

value isobit_dequantise(graph *g, value x, value scale, value zero_point) {
    return mul(g, sub(g, as_float(g, x), as_float(g, zero_point)), scale);
}

static value lower_dequantise(graph *g, const invocation *op) {
    const value x = input(op, 0);
    const isobit_type wanted = isobit_onnx_type(int_attribute(op, "output_dtype", 0));
    if (is_floating(wanted)) op->outputs[0].declared_type = wanted;
    return isobit_dequantise(g, x, spread_over(g, op, input(op, 1), x), spread_over(g, op, optional_input(op, 2), x));
}

static value lower_dynamic_quantise(graph *g, const invocation *op) {
    const value x = input(op, 0), zero = real(g, 0);
    const value least = binary(g, OP_MIN, as_scalar(g, isobit_reduce(g, OP_MIN, x, axes_from(0, x.rank))), zero);
    const value most = binary(g, OP_MAX, as_scalar(g, isobit_reduce(g, OP_MAX, x, axes_from(0, x.rank))), zero);
    const value scale = where(g, equal(g, least, most), real(g, 1), divide(g, sub(g, most, least), real(g, 255)));
    op->outputs[1].x = scale;
    op->outputs[2].x = quantise(g, unary(g, OP_NEG, least), scale, zero, ISOBIT_U8);
    return quantise(g, x, scale, as_float(g, op->outputs[2].x), ISOBIT_U8);
}

// The GEMM multiplies inputs from 0 to 255 in f32, by weights in int8. So each side is shifted into that range, with
// its zero point.
typedef struct shifted_bytes {
    value x, zero_point; // The zero point is in f32.
} shifted_bytes;

static shifted_bytes shifted(graph *g, value x, value zero_point, bool is_weight) {
    expect_bytes(g, "a factor", x);
    isobit_expect_type(g, "a zero point", zero_point, x.type);
    if ((x.type == ISOBIT_I8) == is_weight)
        return (shifted_bytes){is_weight ? x : as_float(g, x), as_float(g, zero_point)};
    const value shift = real(g, is_weight ? -128 : 128);
    return (shifted_bytes){isobit_mixed_map(g, OP_ADD, is_weight ? ISOBIT_I8 : ISOBIT_F32, x, shift),
                           add(g, as_float(g, zero_point), shift)};
}

// Σ (a − α)(b − β) = Σ a·b − α·Σ b − β·Σ (a − α), and this takes off one such term. The sums are exact in f32, since K
// is at most 2¹⁶.
static value minus_zero_point_term(graph *g, value products, value zero_point, value sums) {
    const value term = mul(g, isobit_cast(g, zero_point, ISOBIT_I32), isobit_cast(g, sums, ISOBIT_I32));
    const value whole_term = isobit_broadcast(g, term, dims_of(products));
    return isobit_is_zero(g, zero_point) ? products : sub(g, products, whole_term);
}

static value lower_matmul_integer(graph *g, const invocation *op) {
    shifted_bytes a = shifted(g, input(op, 0), optional_input(op, 2), false),
                  b = shifted(g, input(op, 1), optional_input(op, 3), true);
    isobit_expect_rank(g, "B", b.x, 1, ISOBIT_MAX_RANK);
    const bool has_m = a.x.rank != 1, has_n = b.x.rank > 1;
    if (!has_m) a.x = unsqueezed(g, a.x, 0);
    if (!has_n) b.x = unsqueezed(g, b.x, 1);
    if (a.zero_point.rank == 1) a.zero_point = unsqueezed(g, a.zero_point, 1); // One for each row.
    value y = isobit_matmul(g, a.x, b.x, NO_VALUE);
    const value ones = isobit_broadcast(g, real(g, 1), DIMS(1, b.x.shape[b.x.rank - 2]));
    y = minus_zero_point_term(g, y, a.zero_point, isobit_matmul(g, ones, b.x, NO_VALUE));
    const value centred = sub(g, a.x, a.zero_point);
    y = minus_zero_point_term(g, y, b.zero_point, isobit_reduce(g, OP_ADD, centred, 1U << (centred.rank - 1)));
    if (!has_m) y = selected(y, y.rank - 2, 0);
    return has_n ? y : selected(y, y.rank - 1, 0);
}

// Tensors are split to [batch, groups, channels, space…] where a group has a sum of its own.
static value lower_conv_integer(graph *g, const invocation *op) {
    const shifted_bytes a = shifted(g, input(op, 0), as_scalar(g, optional_input(op, 2)), false);
    const shifted_bytes b = shifted(g, input(op, 1), optional_input(op, 3), true);
    isobit_expect_rank(g, "the weight", b.x, 3, ISOBIT_MAX_RANK);
    const windowed in = isobit_read_window(op, a.x, dims_between(b.x, 2, b.x.rank), a.zero_point);
    const int64_t groups = int_attribute(op, "group", 1), outputs = b.x.shape[0];
    value y = isobit_convolve(g, in.x, b.x, NO_VALUE, groups, &in.w, a.zero_point);
    const dims shape = dims_of(y);
    const value weight_sums = isobit_reduce(g, OP_ADD, as_float(g, b.x), axes_from(1, b.x.rank - 1));
    y = minus_zero_point_term(g, y, a.zero_point, selected(weight_sums, 1, 0));

    const value channel_sums = selected(isobit_reduce(g, OP_ADD, split_axis(g, in.x, 1, groups), 1U << 2), 2, 0);
    const value centred = multiply_add(g, a.zero_point, real(g, (double)-b.x.shape[1]), channel_sums);
    const value beta = along_axis(g, isobit_broadcast(g, b.zero_point, DIMS(outputs)), 1, y.rank);
    y = minus_zero_point_term(g, split_axis(g, y, 1, groups), split_axis(g, beta, 0, groups),
                              unsqueezed(g, isobit_pool(g, OP_ADD, centred, &in.w), 2));
    return isobit_window_result(op, &in, isobit_reshaped(g, y, shape));
}

const onnx_operator isobit_onnx_quantisation[] = {
    {"QuantizeLinear", lower_quantise, 3, 1, .attributes = "axis block_size output_dtype saturate precision"},
    {"DequantizeLinear", lower_dequantise, 3, 1, .attributes = "axis block_size output_dtype"},
    {"DynamicQuantizeLinear", lower_dynamic_quantise, 1, .max_outputs = 3},
    {"MatMulInteger", lower_matmul_integer, 4, .max_outputs = 1},
    {"ConvInteger", lower_conv_integer, 4, 1, .attributes = "auto_pad dilations kernel_shape pads strides group"},
    {0},
};
