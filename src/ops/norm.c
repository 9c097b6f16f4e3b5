#include "ops/norm.h"
#include "ops/activation.h"

#include <inttypes.h>
#include <math.h>

enum { IN_PLACE_Y = 1, IN_PLACE_SUM = 2, IN_PLACE_RESIDUAL = 4, IN_PLACE_GRADIENT = 8 };

static isobit_status check_numbers(const isobit_norm *norm) {
    REQUIRE(norm->eps >= 0 && isfinite(norm->eps), "eps is %g; expected a finite number, 0 or more", norm->eps);
    REQUIRE(norm->momentum >= 0 && norm->momentum <= 1, "momentum is %g; expected 0 to 1", norm->momentum);
    return isobit_check_activation("activation", norm->activation, IN_NORMS);
}

static isobit_status refuse_if(bool unused, const char *name, const isobit_tensor *tensor, const char *owner) {
    REQUIRE(!unused || !is_given(tensor), "%s is given; expected it only for %s", name, owner);
    return ISOBIT_OK;
}

// A tensor or option that this kind of norm has no use for is a mistake, and ignoring it would give a wrong answer.
static isobit_status refuse_unused(isobit_norm_kind kind, const isobit_norm *norm,
                                   const isobit_norm_gradients *gradients) {
    const bool grouped = kind == ISOBIT_GROUP_NORM || kind == ISOBIT_INSTANCE_NORM,
               per_channel = grouped || kind == ISOBIT_BATCH_NORM;
    REQUIRE(!per_channel || (norm->axis == -1 && norm->axis_count == 1),
            "axis is %d and axis_count is %d; expected them set only for layer and RMS norm. Channels are axis 1",
            norm->axis, norm->axis_count);
    REQUIRE(kind == ISOBIT_GROUP_NORM || norm->groups == 1,
            "groups is %" PRId64 "; expected it set only for group norm", norm->groups);
    REQUIRE(per_channel || norm->blocked_channels == 0,
            "blocked_channels is set; expected it only for group, instance and batch norm");
    TRY(refuse_if(per_channel, "row_scales", &norm->row_scales, "layer and RMS norm"));
    TRY(refuse_if(grouped, "residual", &norm->residual, "layer, RMS and batch norm"));
    TRY(refuse_if(grouped, "gradients.residual", &gradients->residual, "layer, RMS and batch norm"));
    TRY(refuse_if(per_channel || !is_given(&norm->residual), "sum", &norm->sum, "layer and RMS norm with a residual"));
    TRY(refuse_if(per_channel, "gradients.sum", &gradients->sum, "layer and RMS norm"));
    TRY(refuse_if(kind != ISOBIT_BATCH_NORM, "mean", &norm->mean, "batch norm"));
    return refuse_if(kind != ISOBIT_BATCH_NORM, "variance", &norm->variance, "batch norm");
}

static statistics_source choose_source(const norm_arguments *call, const isobit_norm *norm, bool fixed) {
    if (call->pass == NORM_MOMENTS) return MEASURE_INPUT;
    if (call->pass != NORM_FORWARD && (call->pass != NORM_BACKWARD || is_given(&norm->statistics))) return READ_SAVED;
    return fixed ? READ_RUNNING : MEASURE_INPUT;
}

// Picks out what this call uses, so that one isobit_norm can serve a forward pass, its backward pass and the rest.
static norm_problem select_tensors(const norm_arguments *call, const isobit_norm *norm,
                                   const isobit_norm_gradients *gradients) {
    const norm_pass pass = call->pass;
    const bool backward = pass >= NORM_BACKWARD, elementwise = call->kind <= ISOBIT_RMS_NORM;
    const bool fixed =
        call->kind == ISOBIT_BATCH_NORM && !norm->training && (pass == NORM_FORWARD || pass == NORM_BACKWARD);
    const statistics_source source = choose_source(call, norm, fixed);
    const bool running = pass == NORM_FORWARD || source == READ_RUNNING;
    return (norm_problem){
        .pass = pass,
        .elementwise = elementwise,
        .centred = call->kind != ISOBIT_RMS_NORM,
        .source = source,
        .fixed_statistics = fixed,
        .unbiased = norm->unbiased,
        .eps = pass == NORM_MOMENTS ? 0 : norm->eps,
        .momentum = norm->momentum,
        .activation = norm->activation,
        .x_scale = norm->x_scale,
        .y_scale = norm->y_scale,
        .x = call->x,
        .residual = backward && elementwise ? NULL : if_given(&norm->residual),
        .weight = if_given(&norm->weight),
        .bias = if_given(&norm->bias),
        .statistics = if_given(&norm->statistics),
        .mean = running ? if_given(&norm->mean) : NULL,
        .variance = running ? if_given(&norm->variance) : NULL,
        .sum = backward ? NULL : if_given(&norm->sum),
        .y = call->y,
        .row_scales = backward ? NULL : if_given(&norm->row_scales),
        .moments = pass == NORM_MOMENTS ? call->exchanged : NULL,
        .dy = if_given(&gradients->y),
        .dsum = if_given(&gradients->sum),
        .dx = pass == NORM_GRADIENT_SUMS ? NULL : if_given(&gradients->x),
        .dresidual = pass == NORM_GRADIENT_SUMS ? NULL : if_given(&gradients->residual),
        .dweight = pass == NORM_GRADIENT_APPLY ? NULL : if_given(&gradients->weight),
        .dbias = pass == NORM_GRADIENT_APPLY ? NULL : if_given(&gradients->bias),
        .sums = backward ? call->exchanged : NULL,
    };
}

static isobit_status check_views(const checker *check, const norm_problem *p) {
    const norm_pass pass = p->pass;
    const unsigned sums = pass == NORM_GRADIENT_SUMS ? WRITTEN : pass == NORM_GRADIENT_APPLY ? READ : OPTIONAL;
    const unsigned output = WRITTEN | OPTIONAL, running = p->source == READ_RUNNING ? READ : output;
    const argument arguments[MAX_ARGUMENTS] = {
        {"x", p->x, READ, IN_PLACE_Y | IN_PLACE_SUM},
        {"residual", p->residual, OPTIONAL, IN_PLACE_RESIDUAL},
        {"weight", p->weight, OPTIONAL, 0},
        {"bias", p->bias, OPTIONAL, 0},
        {"mean", p->mean, running, 0},
        {"variance", p->variance, running, 0},
        {"statistics", p->statistics, p->source == READ_SAVED ? READ : output, 0},
        {"sum", p->sum, output, IN_PLACE_SUM | IN_PLACE_RESIDUAL},
        {"y", p->y, pass == NORM_FORWARD || pass == NORM_APPLY ? WRITTEN : OPTIONAL, IN_PLACE_Y},
        {"row_scales", p->row_scales, output, 0},
        pass == NORM_MOMENTS ? (argument){"moments", p->moments, WRITTEN, 0} : (argument){"sums", p->sums, sums, 0},
        {"gradients.y", p->dy, pass >= NORM_BACKWARD ? READ : OPTIONAL, IN_PLACE_GRADIENT},
        {"gradients.sum", p->dsum, OPTIONAL, 0},
        {"gradients.x", p->dx, output, IN_PLACE_GRADIENT},
        {"gradients.residual", p->dresidual, output, 0},
        {"gradients.weight", p->dweight, output, 0},
        {"gradients.bias", p->dbias, output, 0},
    };
    return isobit_check_arguments(check, arguments, COUNT_OF(arguments));
}

static isobit_status split_layer_axes(const isobit_norm *norm, norm_problem *p) {
    const int rank = p->x->rank;
    TRY(isobit_check_rank("x", p->x, 1, ISOBIT_MAX_RANK));
    REQUIRE(norm->axis >= -rank && norm->axis < rank, "axis is %d; expected %d to %d", norm->axis, -rank, rank - 1);
    const int first = norm->axis < 0 ? norm->axis + rank : norm->axis;
    REQUIRE(norm->axis_count >= 1 && norm->axis_count <= rank - first, "axis_count is %d; expected 1 to %d",
            norm->axis_count, rank - first);

    const int end = first + norm->axis_count;
    p->sample_axes = axes_from(0, first);
    p->reduced_axes = axes_from(first, norm->axis_count);
    p->line_axes = axes_from(end, rank - end);
    // Samples of one line each are better seen as the lines of one sample, which can be taken many at a time.
    if (extent_of(p->x, p->line_axes) == 1) {
        p->line_axes = p->sample_axes;
        p->sample_axes = 0;
    }
    p->lines = extent_of(p->x, p->line_axes);
    return ISOBIT_OK;
}

static isobit_status split_channel_axes(isobit_norm_kind kind, const isobit_norm *norm, norm_problem *p) {
    TRY(isobit_check_channels(p->x, kind == ISOBIT_INSTANCE_NORM ? 3 : 2, norm->blocked_channels, &p->block));
    const int64_t channels = p->lines = p->block > 1 ? norm->blocked_channels : p->x->shape[1];
    p->sample_axes = kind == ISOBIT_BATCH_NORM ? 0 : axes_from(0, 1);
    p->line_axes = axes_from(1, 1);
    p->reduced_axes = axes_from(0, p->x->rank - (p->block > 1)) & ~p->sample_axes & ~p->line_axes;
    if (kind != ISOBIT_GROUP_NORM) return ISOBIT_OK;

    REQUIRE(norm->groups >= 1 && channels % norm->groups == 0,
            "groups is %" PRId64 "; expected a divisor of the %" PRId64 " channels", norm->groups, channels);
    p->group_lines = imax(channels / norm->groups, 1);
    return ISOBIT_OK;
}

static isobit_status split_axes(isobit_norm_kind kind, const isobit_norm *norm, norm_problem *p) {
    p->group_lines = p->block = 1;
    TRY(p->elementwise ? split_layer_axes(norm, p) : split_channel_axes(kind, norm, p));
    p->samples = extent_of(p->x, p->sample_axes);
    p->length = extent_of(p->x, p->reduced_axes);
    return ISOBIT_OK;
}

static isobit_status check_parameter(const char *name, const isobit_tensor *tensor, const norm_problem *p) {
    TRY(isobit_check_type(name, tensor, is_quantised(p->x->type) ? ISOBIT_F32 : p->x->type, ISOBIT_F32));
    if (!p->elementwise) return CHECK_SHAPE(name, tensor, p->lines);
    return isobit_check_shape(name, tensor, POPCOUNT(p->reduced_axes), p->x->shape + TRAILING_ZEROS(p->reduced_axes));
}

static isobit_status check_table(const char *name, const isobit_tensor *tensor, int64_t rows, int64_t columns) {
    TRY(isobit_check_type(name, tensor, ISOBIT_F32, ISOBIT_F32));
    return CHECK_SHAPE(name, tensor, rows, columns);
}

// An empty x may have any number of empty lines. They are worth visiting only if they have results, such as statistics.
static bool is_empty(const void *problem) {
    const norm_problem *p = problem;
    const isobit_tensor *const tensors[] = {p->x,    p->statistics, p->mean,  p->variance,  p->moments,
                                            p->sums, p->dweight,    p->dbias, p->row_scales};
    for (int i = 0; i < COUNT_OF(tensors); i++)
        if (tensors[i] && element_count(tensors[i])) return false;
    return true;
}

// Without a scale, an 8-bit tensor is as wrong as any other of integers.
static isobit_status check_scale(const char *name, const isobit_tensor *tensor, float scale) {
    if (scale == 0) return isobit_check_floating(name, tensor);
    REQUIRE(is_quantised(tensor->type), "%s_scale is set; expected it only for an int8 or uint8 %s", name, name);
    REQUIRE(isnormal(scale) && scale > 0, "%s_scale is %g; expected a number above 0", name, (double)scale);
    return ISOBIT_OK;
}

static isobit_status check_forward_types(const norm_problem *p) {
    TRY(check_scale("x", p->x, p->x_scale));
    TRY(refuse_if(is_quantised(p->x->type), "residual", p->residual, "an x of f32, bf16 or f16"));
    REQUIRE(!(p->steps & NORM_ADD_RESIDUAL) || p->sum || p->y->type == p->x->type,
            "sum is missing; expected it, as there is a residual and y has another type than x");
    if (!p->row_scales) return check_scale("y", p->y, p->y_scale);
    REQUIRE(p->y_scale == 0, "y_scale is set; expected it or row_scales, not both");
    TRY(isobit_check_type("y", p->y, ISOBIT_I8, ISOBIT_I8));
    TRY(isobit_check_type("row_scales", p->row_scales, ISOBIT_F32, ISOBIT_F32));
    return CHECK_SHAPE("row_scales", p->row_scales, p->samples * p->lines);
}

static isobit_status check_shapes(const norm_problem *p) {
    TRY(p->y ? check_forward_types(p) : isobit_check_floating("x", p->x));
    TRY(isobit_check_floating("gradients.y", p->dy));
    TRY(isobit_check_shape("y", p->y, p->x->rank, p->x->shape));
    TRY(isobit_check_alike("residual", p->residual, p->x));
    TRY(isobit_check_alike("sum", p->sum, p->x));
    TRY(isobit_check_shape("gradients.y", p->dy, p->x->rank, p->x->shape));
    TRY(isobit_check_alike("gradients.sum", p->dsum, p->x));
    TRY(isobit_check_alike("gradients.x", p->dx, p->x));
    TRY(isobit_check_alike("gradients.residual", p->dresidual, p->x));
    TRY(check_parameter("weight", p->weight, p));
    TRY(check_parameter("bias", p->bias, p));
    TRY(check_parameter("mean", p->mean, p));
    TRY(check_parameter("variance", p->variance, p));
    TRY(check_parameter("gradients.weight", p->dweight, p));
    TRY(check_parameter("gradients.bias", p->dbias, p));
    TRY(check_table("statistics", p->statistics, ISOBIT_STATISTICS_ROWS, p->samples * p->lines / p->group_lines));
    TRY(check_table("moments", p->moments, ISOBIT_MOMENTS_ROWS, p->lines));
    TRY(check_table("sums", p->sums, ISOBIT_SUMS_ROWS, p->lines));
    REQUIRE(!(p->source == MEASURE_INPUT && p->variance && p->unbiased && p->length == 1),
            "x has 1 value a channel; expected more, to update an unbiased running variance");
    return ISOBIT_OK;
}

// What each call has to compute, which depends on which results the caller wants.
static unsigned required_steps(const norm_problem *p) {
    const unsigned statistics = p->source == MEASURE_INPUT ? NORM_REDUCE : 0;
    const bool input_gradients = p->dx || p->dresidual, weight_gradients = p->dweight || p->dbias;
    switch (p->pass) {
    case NORM_MOMENTS: return NORM_REDUCE;
    case NORM_FORWARD:
    case NORM_APPLY: return (p->elementwise && p->residual ? NORM_ADD_RESIDUAL : 0) | statistics | NORM_NORMALISE;
    case NORM_GRADIENT_SUMS: return NORM_REDUCE_GRADIENT;
    case NORM_GRADIENT_APPLY: return input_gradients ? NORM_INPUT_GRADIENT : 0;
    default:
        return statistics | (weight_gradients || (input_gradients && !p->fixed_statistics) ? NORM_REDUCE_GRADIENT : 0) |
               (input_gradients ? NORM_INPUT_GRADIENT : 0);
    }
}

isobit_status isobit_describe_norm(const checker *check, const norm_arguments *call, norm_options *options,
                                   norm_problem *p) {
    REQUIRE((unsigned)call->kind <= ISOBIT_BATCH_NORM, "kind is %d; expected an isobit_norm_kind", (int)call->kind);
    options->norm = isobit_norm_defaults();
    options->gradients = isobit_norm_gradients_defaults();
    TRY(isobit_read_options("norm", call->norm, &options->norm));
    TRY(isobit_read_options("gradients", call->gradients, &options->gradients));
    TRY(check_numbers(&options->norm));
    TRY(refuse_unused(call->kind, &options->norm, &options->gradients));

    *p = select_tensors(call, &options->norm, &options->gradients);
    p->steps = required_steps(p);
    TRY(check_views(check, p));
    const isobit_tensor *sum = &options->norm.sum;
    REQUIRE(p->pass != NORM_BACKWARD || !is_given(sum) || (sum->data == p->x->data && sum->offset == p->x->offset),
            "x is not norm.sum; expected what was normalised, which is that sum");
    TRY(split_axes(call->kind, &options->norm, p));
    return check_shapes(p);
}

isobit_status isobit_describe_norm_merge(const checker *check, const isobit_norm *given, const isobit_tensor *moments,
                                         isobit_norm *norm, norm_problem *p) {
    *norm = isobit_norm_defaults();
    TRY(isobit_read_options("norm", given, norm));
    TRY(check_numbers(norm));

    const argument arguments[] = {
        {"moments", moments, READ, 0},
        {"statistics", &norm->statistics, WRITTEN, 0},
        {"mean", &norm->mean, WRITTEN | OPTIONAL, 0},
        {"variance", &norm->variance, WRITTEN | OPTIONAL, 0},
    };
    TRY(isobit_check_arguments(check, arguments, COUNT_OF(arguments)));
    TRY(isobit_check_type("moments", moments, ISOBIT_F32, ISOBIT_F32));
    TRY(isobit_check_rank("moments", moments, 3, 3));
    const int64_t channels = moments->shape[2];
    TRY(CHECK_SHAPE("moments", moments, moments->shape[0], ISOBIT_MOMENTS_ROWS, channels));
    TRY(check_table("statistics", &norm->statistics, ISOBIT_STATISTICS_ROWS, channels));
    for (const argument *running = &arguments[2]; running < arguments + COUNT_OF(arguments); running++) {
        TRY(isobit_check_floating(running->name, running->tensor));
        TRY(CHECK_SHAPE(running->name, running->tensor, channels));
    }

    *p = (norm_problem){.pass = NORM_MERGE,
                        .lines = channels,
                        .block = 1,
                        .unbiased = norm->unbiased,
                        .eps = norm->eps,
                        .momentum = norm->momentum,
                        .statistics = &norm->statistics,
                        .mean = if_given(&norm->mean),
                        .variance = if_given(&norm->variance),
                        .moments = moments};
    return ISOBIT_OK;
}

static void retain(plan_storage *storage, void *problem) {
    norm_problem *p = problem;
    const isobit_tensor **tensors[] = {&p->x,     &p->residual, &p->weight,    &p->bias,      &p->statistics,
                                       &p->mean,  &p->variance, &p->sum,       &p->y,         &p->moments,
                                       &p->dy,    &p->dsum,     &p->dx,        &p->dresidual, &p->dweight,
                                       &p->dbias, &p->sums,     &p->row_scales};
    for (int i = 0; i < COUNT_OF(tensors); i++) *tensors[i] = isobit_retain_tensor(storage, *tensors[i]);
}

const operation isobit_norm_operation = {"norms", sizeof(norm_problem), is_empty, retain};
const operation isobit_norm_merge_operation = {.name = "batch norm's merge"};
