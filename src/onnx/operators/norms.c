// Normalisation. Statistics are always in f32, so stash_type changes nothing.
#include "onnx/operators.h"

static float epsilon_of(const invocation *op) { return float_attribute(op, "epsilon", 1e-5f); }

static value per_channel(graph *g, const invocation *op, int index, value x) {
    isobit_expect_shape(g, "a parameter", input(op, index), DIMS(x.shape[1]));
    return along_axis(g, input(op, index), 1, x.rank);
}

// With fixed statistics it is element-wise, and so can be fused with its neighbours.
static value lower_batch_norm(graph *g, const invocation *op) {
    const value x = input(op, 0);
    isobit_expect_rank(g, "the input", x, 2, ISOBIT_MAX_RANK);
    if (int_attribute(op, "training_mode", 0) || !int_attribute(op, "spatial", 1))
        UNSUPPORTED(op, "training_mode is set, or spatial is not; expected a model that was exported for inference");
    const value deviation = unary(g, OP_SQRT, add(g, per_channel(g, op, 4, x), real(g, epsilon_of(op))));
    return multiply_add(g, sub(g, x, per_channel(g, op, 3, x)), divide(g, per_channel(g, op, 1, x), deviation),
                        per_channel(g, op, 2, x));
}

static value lower_layer_norm(graph *g, const invocation *op) {
    const value x = input(op, 0), weight = input(op, 1), bias = optional_input(op, 2);
    const int axis = axis_attribute(op, -1, x), count = x.rank - axis;
    const dims normalised = dims_between(x, axis, x.rank);
    const bool is_inside = weight.rank <= count && bias.rank <= count; // Otherwise they vary from line to line.
    normalise_problem p = {isobit_new_like(g, ISOBIT_F32, dims_of(x), x), .x = x, .kind = op->variant, .axis = axis,
                           .eps = epsilon_of(op)};
    if (is_inside) p.weight = isobit_broadcast(g, weight, normalised), p.bias = isobit_broadcast(g, bias, normalised);
    if (wants_output(op, 1) || wants_output(op, 2)) {
        dims kept = dims_of(x);
        for (int i = axis; i < x.rank; i++) kept.at[i] = 1;
        CHECK(op, !is_empty(x), "the input is empty, and so has no statistics");
        p.statistics = isobit_new_value(g, ISOBIT_F32, DIMS(ISOBIT_STATISTICS_ROWS, product_of(kept)));
        op->outputs[1] = (binding){isobit_reshaped(g, selected(p.statistics, 0, ISOBIT_SAVED_MEAN), kept),
                                   .declared_type = ISOBIT_F32};
        op->outputs[2] = (binding){isobit_reshaped(g, selected(p.statistics, 0, ISOBIT_SAVED_INVERSE_DEVIATION), kept),
                                   .declared_type = ISOBIT_F32};
    }
    isobit_emit(g, &isobit_normalise_primitive, &p, 2 * count_of(x));
    if (is_inside) return p.y;
    return multiply_add(g, p.y, isobit_broadcast(g, weight, dims_of(x)),
                        is_present(bias) ? isobit_broadcast(g, bias, dims_of(x)) : real(g, -0.0));
}

// [batch, channels, space]
static value with_flat_space(graph *g, value x) {
    isobit_expect_rank(g, "the input", x, 2, ISOBIT_MAX_RANK);
    return isobit_reshaped(g, x, DIMS(x.shape[0], x.shape[1], product_of(dims_between(x, 2, x.rank))));
}

// Opset 18 has one for each group.
static value group_parameter(graph *g, value given, int64_t groups, int64_t channels) {
    if (given.rank != 1 || given.shape[0] != groups) return given;
    return isobit_reshaped(g, with_axis(g, given, 1, channels / groups, 0), DIMS(channels));
}

static value lower_group_norm(graph *g, const invocation *op) {
    const value x = with_flat_space(g, input(op, 0)), y = isobit_new_like(g, ISOBIT_F32, dims_of(x), x);
    const int64_t channels = x.shape[1],
                  groups = op->variant == ISOBIT_GROUP_NORM ? required_int(op, "num_groups") : imax(channels, 1);
    CHECK(op, groups > 0 && groups <= INT32_MAX && channels % groups == 0,
          "there are %" PRId64 " groups; expected a number that divides the channels", groups);
    EMIT(g, normalise, 2 * count_of(x), y, .x = x, group_parameter(g, input(op, 1), groups, channels),
         group_parameter(g, input(op, 2), groups, channels), ISOBIT_GROUP_NORM, .groups = (int)groups, epsilon_of(op));
    return isobit_reshaped(g, y, dims_of(input(op, 0)));
}

static value lower_lp_norm(graph *g, const invocation *op) {
    const value x = input(op, 0);
    const int64_t p = int_attribute(op, "p", 2);
    CHECK(op, p == 1 || p == 2, "p is %" PRId64 "; expected 1 or 2", p);
    const value sum =
        isobit_reduce(g, OP_ADD, p == 1 ? unary(g, OP_ABS, x) : mul(g, x, x), 1U << axis_attribute(op, -1, x));
    return where(g, equal(g, sum, real(g, 0)), real(g, 0), divide(g, x, p == 1 ? sum : unary(g, OP_SQRT, sum)));
}

static value lower_lrn(graph *g, const invocation *op) {
    const value x = with_flat_space(g, input(op, 0)), y = isobit_new_like(g, ISOBIT_F32, dims_of(x), x);
    local_response_problem p = {y, x, isobit_lrn_defaults(required_int(op, "size"))};
    p.options.alpha = float_attribute(op, "alpha", 1e-4f);
    p.options.beta = float_attribute(op, "beta", 0.75f);
    p.options.k = float_attribute(op, "bias", 1);
    CLEAR_PADDING(p.options, isobit_lrn_options, within_channel, convention);
    isobit_emit(g, &isobit_local_response_primitive, &p,
                mul_sat(count_of(x), iclamp(p.options.window, 1, 2 * x.shape[1] + 1)));
    return isobit_reshaped(g, y, dims_of(input(op, 0)));
}

const onnx_operator isobit_onnx_norms[] = {
    {"BatchNormalization", lower_batch_norm, 5, 1, "epsilon momentum training_mode spatial", .oldest_opset = 7},
    {"LayerNormalization", lower_layer_norm, 3, 3, "axis epsilon stash_type", .variant = ISOBIT_LAYER_NORM},
    {"RMSNormalization", lower_layer_norm, 2, 1, "axis epsilon stash_type", .variant = ISOBIT_RMS_NORM},
    {"GroupNormalization", lower_group_norm, 3, 1, "num_groups epsilon stash_type", .variant = ISOBIT_GROUP_NORM},
    {"InstanceNormalization", lower_group_norm, 3, 1, "epsilon", .variant = ISOBIT_INSTANCE_NORM},
    {"LpNormalization", lower_lp_norm, 1, 1, .attributes = "axis p"},
    {"LRN", lower_lrn, 1, 1, .attributes = "size alpha beta bias"},
    {0},
};
