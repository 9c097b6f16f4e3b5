#include "ops/norm.h"
#include "core/check.h"
#include "core/context.h"

#include <inttypes.h>
#include <math.h>

typedef enum norm_kind { LAYER_NORM, RMS_NORM, GROUP_NORM, INSTANCE_NORM, BATCH_NORM } norm_kind;

// A whole pass, or one of batch norm's steps.
typedef enum norm_step { FORWARD, MOMENTS, APPLY, BACKWARD, GRADIENT_SUMS, GRADIENT_APPLY } norm_step;

typedef struct norm_call {
    norm_kind kind;
    norm_step step;
    const isobit_norm *norm;
    const isobit_tensor *x, *y;
    const isobit_norm_gradients *gradients;
    const isobit_tensor *exchanged; // The moments or sums of a step.
} norm_call;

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
static isobit_status refuse_unused(norm_kind kind, const isobit_norm *norm, const isobit_norm_gradients *gradients) {
    const bool grouped = kind == GROUP_NORM || kind == INSTANCE_NORM, per_channel = grouped || kind == BATCH_NORM;
    REQUIRE(!per_channel || (norm->axis == -1 && norm->axis_count == 1),
            "axis is %d and axis_count is %d; expected them set only for layer and RMS norm. Channels are axis 1",
            norm->axis, norm->axis_count);
    REQUIRE(kind == GROUP_NORM || norm->groups == 1, "groups is %" PRId64 "; expected it set only for group norm",
            norm->groups);
    TRY(refuse_if(grouped, "residual", &norm->residual, "layer, RMS and batch norm"));
    TRY(refuse_if(grouped, "gradients.residual", &gradients->residual, "layer, RMS and batch norm"));
    TRY(refuse_if(per_channel || !is_given(&norm->residual), "sum", &norm->sum, "layer and RMS norm with a residual"));
    TRY(refuse_if(per_channel, "gradients.sum", &gradients->sum, "layer and RMS norm"));
    TRY(refuse_if(kind != BATCH_NORM, "mean", &norm->mean, "batch norm"));
    return refuse_if(kind != BATCH_NORM, "variance", &norm->variance, "batch norm");
}

static statistics_source choose_source(const norm_call *call, const isobit_norm *norm, bool fixed) {
    if (call->step == MOMENTS) return MEASURE_INPUT;
    if (call->step != FORWARD && (call->step != BACKWARD || is_given(&norm->statistics))) return READ_SAVED;
    return fixed ? READ_RUNNING : MEASURE_INPUT;
}

// Picks out what this call uses, so that one isobit_norm can serve a forward pass, its backward pass and every step.
static norm_problem select_tensors(const norm_call *call, const isobit_norm *norm,
                                   const isobit_norm_gradients *gradients) {
    const norm_step step = call->step;
    const bool backward = step >= BACKWARD, elementwise = call->kind <= RMS_NORM;
    const bool fixed = call->kind == BATCH_NORM && !norm->training && (step == FORWARD || step == BACKWARD);
    const statistics_source source = choose_source(call, norm, fixed);
    const bool running = step == FORWARD || source == READ_RUNNING;
    return (norm_problem){
        .elementwise = elementwise,
        .centred = call->kind != RMS_NORM,
        .source = source,
        .fixed_statistics = fixed,
        .unbiased = norm->unbiased,
        .eps = step == MOMENTS ? 0 : norm->eps,
        .momentum = norm->momentum,
        .activation = norm->activation,
        .x = call->x,
        .residual = backward && elementwise ? NULL : if_given(&norm->residual),
        .weight = if_given(&norm->weight),
        .bias = if_given(&norm->bias),
        .statistics = if_given(&norm->statistics),
        .mean = running ? if_given(&norm->mean) : NULL,
        .variance = running ? if_given(&norm->variance) : NULL,
        .sum = backward ? NULL : if_given(&norm->sum),
        .y = call->y,
        .moments = step == MOMENTS ? call->exchanged : NULL,
        .dy = if_given(&gradients->y),
        .dsum = if_given(&gradients->sum),
        .dx = step == GRADIENT_SUMS ? NULL : if_given(&gradients->x),
        .dresidual = step == GRADIENT_SUMS ? NULL : if_given(&gradients->residual),
        .dweight = step == GRADIENT_APPLY ? NULL : if_given(&gradients->weight),
        .dbias = step == GRADIENT_APPLY ? NULL : if_given(&gradients->bias),
        .sums = backward ? call->exchanged : NULL,
        .sums_given = step == GRADIENT_APPLY,
    };
}

static isobit_status check_views(const isobit_context *context, norm_step step, const norm_problem *p) {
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
        {"y", p->y, step == FORWARD || step == APPLY ? WRITTEN : OPTIONAL, IN_PLACE_Y},
        step == MOMENTS ? (argument){"moments", p->moments, WRITTEN, 0}
                        : (argument){"sums", p->sums,
                                     step == GRADIENT_SUMS ? WRITTEN
                                     : p->sums_given       ? READ
                                                           : OPTIONAL,
                                     0},
        {"gradients.y", p->dy, step >= BACKWARD ? READ : OPTIONAL, IN_PLACE_GRADIENT},
        {"gradients.sum", p->dsum, OPTIONAL, 0},
        {"gradients.x", p->dx, output, IN_PLACE_GRADIENT},
        {"gradients.residual", p->dresidual, output, 0},
        {"gradients.weight", p->dweight, output, 0},
        {"gradients.bias", p->dbias, output, 0},
    };
    return isobit_check_arguments(context, arguments, COUNT_OF(arguments));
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
    return ISOBIT_OK;
}

static isobit_status split_channel_axes(norm_kind kind, const isobit_norm *norm, norm_problem *p) {
    TRY(isobit_check_rank("x", p->x, kind == INSTANCE_NORM ? 3 : 2, 5));
    p->sample_axes = kind == BATCH_NORM ? 0 : axes_from(0, 1);
    p->line_axes = axes_from(1, 1);
    p->reduced_axes = axes_from(0, p->x->rank) & ~p->sample_axes & ~p->line_axes;
    if (kind != GROUP_NORM) return ISOBIT_OK;

    const int64_t channels = p->x->shape[1];
    REQUIRE(norm->groups >= 1 && channels % norm->groups == 0,
            "groups is %" PRId64 "; expected a divisor of the %" PRId64 " channels", norm->groups, channels);
    p->group_lines = imax(channels / norm->groups, 1);
    return ISOBIT_OK;
}

static isobit_status split_axes(norm_kind kind, const isobit_norm *norm, norm_problem *p) {
    p->group_lines = 1;
    TRY(p->elementwise ? split_layer_axes(norm, p) : split_channel_axes(kind, norm, p));
    p->samples = extent_of(p->x, p->sample_axes);
    p->lines = extent_of(p->x, p->line_axes);
    p->depth = extent_of(p->x, p->reduced_axes);
    return ISOBIT_OK;
}

static isobit_status check_parameter(const char *name, const isobit_tensor *tensor, const norm_problem *p) {
    const axis_set axes = p->elementwise ? p->reduced_axes : p->line_axes;
    TRY(isobit_check_type(name, tensor, p->x->type, ISOBIT_F32));
    return isobit_check_shape(name, tensor, POPCOUNT(axes), p->x->shape + TRAILING_ZEROS(axes));
}

static isobit_status check_table(const char *name, const isobit_tensor *tensor, int64_t rows, int64_t columns) {
    TRY(isobit_check_type(name, tensor, ISOBIT_F32, ISOBIT_F32));
    return CHECK_SHAPE(name, tensor, rows, columns);
}

// An empty tensor may have any number of empty lines, and nothing should go through them for nothing.
static bool has_results(const norm_problem *p) {
    const isobit_tensor *const tensors[] = {p->x,       p->statistics, p->mean,    p->variance,
                                            p->moments, p->sums,       p->dweight, p->dbias};
    for (int i = 0; i < COUNT_OF(tensors); i++)
        if (tensors[i] && element_count(tensors[i])) return true;
    return false;
}

static isobit_status check_shapes(const norm_problem *p) {
    TRY(isobit_check_floating("x", p->x));
    TRY(isobit_check_alike("y", p->y, p->x));
    TRY(isobit_check_alike("residual", p->residual, p->x));
    TRY(isobit_check_alike("sum", p->sum, p->x));
    TRY(isobit_check_alike("gradients.y", p->dy, p->x));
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
    REQUIRE(!(p->source == MEASURE_INPUT && p->variance && p->unbiased && p->depth == 1),
            "x has 1 value a channel; expected more, to update an unbiased running variance");
    return ISOBIT_OK;
}

static isobit_status normalise(isobit_context *context, norm_call call) {
    isobit_context stand_in;
    TRY(isobit_resolve_context(&context, &stand_in));
    isobit_norm norm = isobit_norm_defaults();
    isobit_norm_gradients gradients = isobit_norm_gradients_defaults();
    TRY(isobit_read_options("norm", call.norm, &norm));
    TRY(isobit_read_options("gradients", call.gradients, &gradients));
    TRY(check_numbers(&norm));
    TRY(refuse_unused(call.kind, &norm, &gradients));

    norm_problem problem = select_tensors(&call, &norm, &gradients);
    TRY(check_views(context, call.step, &problem));
    TRY(split_axes(call.kind, &norm, &problem));
    TRY(check_shapes(&problem));
    return has_results(&problem) ? isobit_execute(context, OPERATION_NORM, &problem) : ISOBIT_OK;
}

isobit_status isobit_batch_norm_merge(isobit_context *context, const isobit_norm *given, const isobit_tensor *moments) {
    isobit_context stand_in;
    TRY(isobit_resolve_context(&context, &stand_in));
    isobit_norm norm = isobit_norm_defaults();
    TRY(isobit_read_options("norm", given, &norm));
    TRY(check_numbers(&norm));

    const argument arguments[] = {
        {"moments", moments, READ, 0},
        {"statistics", &norm.statistics, WRITTEN, 0},
        {"mean", &norm.mean, WRITTEN | OPTIONAL, 0},
        {"variance", &norm.variance, WRITTEN | OPTIONAL, 0},
    };
    TRY(isobit_check_arguments(context, arguments, COUNT_OF(arguments)));
    TRY(isobit_check_type("moments", moments, ISOBIT_F32, ISOBIT_F32));
    TRY(isobit_check_rank("moments", moments, 3, 3));
    const int64_t channels = moments->shape[2];
    TRY(CHECK_SHAPE("moments", moments, moments->shape[0], ISOBIT_MOMENTS_ROWS, channels));
    TRY(check_table("statistics", &norm.statistics, ISOBIT_STATISTICS_ROWS, channels));
    for (const argument *running = &arguments[2]; running < arguments + COUNT_OF(arguments); running++) {
        TRY(isobit_check_floating(running->name, running->tensor));
        TRY(CHECK_SHAPE(running->name, running->tensor, channels));
    }

    const norm_problem problem = {.lines = channels,
                                  .unbiased = norm.unbiased,
                                  .eps = norm.eps,
                                  .momentum = norm.momentum,
                                  .statistics = &norm.statistics,
                                  .mean = if_given(&norm.mean),
                                  .variance = if_given(&norm.variance),
                                  .moments = moments};
    return isobit_execute(context, OPERATION_NORM_MERGE, &problem);
}

isobit_status isobit_layer_norm(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                const isobit_tensor *y) {
    return normalise(context, (norm_call){LAYER_NORM, FORWARD, norm, x, .y = y});
}

isobit_status isobit_layer_norm_backward(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                         const isobit_norm_gradients *gradients) {
    return normalise(context, (norm_call){LAYER_NORM, BACKWARD, norm, x, .gradients = gradients});
}

isobit_status isobit_rms_norm(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                              const isobit_tensor *y) {
    return normalise(context, (norm_call){RMS_NORM, FORWARD, norm, x, .y = y});
}

isobit_status isobit_rms_norm_backward(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                       const isobit_norm_gradients *gradients) {
    return normalise(context, (norm_call){RMS_NORM, BACKWARD, norm, x, .gradients = gradients});
}

isobit_status isobit_group_norm(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                const isobit_tensor *y) {
    return normalise(context, (norm_call){GROUP_NORM, FORWARD, norm, x, .y = y});
}

isobit_status isobit_group_norm_backward(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                         const isobit_norm_gradients *gradients) {
    return normalise(context, (norm_call){GROUP_NORM, BACKWARD, norm, x, .gradients = gradients});
}

isobit_status isobit_instance_norm(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                   const isobit_tensor *y) {
    return normalise(context, (norm_call){INSTANCE_NORM, FORWARD, norm, x, .y = y});
}

isobit_status isobit_instance_norm_backward(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                            const isobit_norm_gradients *gradients) {
    return normalise(context, (norm_call){INSTANCE_NORM, BACKWARD, norm, x, .gradients = gradients});
}

isobit_status isobit_batch_norm(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                const isobit_tensor *y) {
    return normalise(context, (norm_call){BATCH_NORM, FORWARD, norm, x, .y = y});
}

isobit_status isobit_batch_norm_backward(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                         const isobit_norm_gradients *gradients) {
    return normalise(context, (norm_call){BATCH_NORM, BACKWARD, norm, x, .gradients = gradients});
}

isobit_status isobit_batch_norm_moments(isobit_context *context, const isobit_tensor *x, const isobit_tensor *moments) {
    return normalise(context, (norm_call){BATCH_NORM, MOMENTS, .x = x, .exchanged = moments});
}

isobit_status isobit_batch_norm_apply(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                      const isobit_tensor *y) {
    return normalise(context, (norm_call){BATCH_NORM, APPLY, norm, x, .y = y});
}

isobit_status isobit_batch_norm_gradient_sums(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                              const isobit_norm_gradients *gradients, const isobit_tensor *sums) {
    return normalise(context,
                     (norm_call){BATCH_NORM, GRADIENT_SUMS, norm, x, .gradients = gradients, .exchanged = sums});
}

isobit_status isobit_batch_norm_gradient_apply(isobit_context *context, const isobit_norm *norm, const isobit_tensor *x,
                                               const isobit_norm_gradients *gradients, const isobit_tensor *sums) {
    return normalise(context,
                     (norm_call){BATCH_NORM, GRADIENT_APPLY, norm, x, .gradients = gradients, .exchanged = sums});
}
