#include "trial/norm.h"
#include "reference/norm.h"
#include "trial/expect.h"
#include "trial/number.h"

#include <stdio.h>

const char *const norm_names[] = {"layer", "rms", "group", "instance", "batch"};

static const double forward_bound = 4e-6, gradient_bound = 1e-5;

static bool is_elementwise(const norm_recipe *c) { return c->kind <= RMS; }

// The axes that the parameters go with.
static range parameter_axes(const norm_recipe *c) {
    return !is_elementwise(c) ? (range){1, 1}
           : c->axis_count    ? (range){c->axis, c->axis_count}
                              : (range){c->shape.rank - 1, 1};
}

static norm_reference geometry_of(const norm_recipe *c) {
    const int first = (int)parameter_axes(c).first, end = first + (int)parameter_axes(c).count;
    norm_reference r = {product_of(&c->shape, 0, first), product_of(&c->shape, first, end),
                        product_of(&c->shape, end, c->shape.rank), .centred = c->kind != RMS,
                        .fixed = c->kind == BATCH && !c->training};
    const int64_t channel_groups = c->kind == GROUP ? c->groups : r.middle;
    r.groups_by_inner = is_elementwise(c);
    r.middles_a_group = is_elementwise(c) ? r.middle : r.middle / imax(channel_groups, 1);
    r.groups_by_outer = is_elementwise(c) ? r.inner : c->kind == BATCH ? 0 : channel_groups;
    r.groups = c->kind == BATCH ? r.middle : r.outer * r.groups_by_outer;
    return r;
}

static const double *values_of(const array *a) { return a ? a->values : NULL; }

// Must come before any result is fetched, as results may replace the inputs.
static norm_reference expected_of(const norm_trial *n) {
    norm_reference r = geometry_of(&n->recipe);
    double *x = copy_of_values(n->trial, n->x);
    for (int64_t i = 0; n->sum && i < n->x->count; i++)
        x[i] = round_to(n->recipe.type, (float)(x[i] + n->residual->values[i]));
    r.eps = n->norm.eps;
    r.activation = n->norm.activation;
    r.x = x;
    r.weight = values_of(n->weight);
    r.bias = values_of(n->bias);
    r.residual = n->sum ? NULL : values_of(n->residual);
    r.mean = copy_of_values(n->trial, n->mean);
    r.variance = copy_of_values(n->trial, n->variance);
    reference_norm(n->trial, &r);
    return r;
}

// An output if the spread is 0.
static array *like_x(const norm_trial *n, bool wanted, double spread) {
    const norm_recipe *c = &n->recipe;
    if (!wanted) return NULL;
    const arrangement layout = c->mixed_layouts ? draw_arrangement(n->trial) : c->layout;
    return spread == 0 ? new_array(n->trial, c->type, c->shape, layout)
                       : random_array(n->trial, c->type, c->shape, layout, 0, spread);
}

static array *parameter(const norm_trial *n, bool wanted, double centre, double spread) {
    const norm_recipe *c = &n->recipe;
    if (!wanted) return NULL;
    shape of = {(int)parameter_axes(c).count, {0}};
    memcpy(of.size, c->shape.size + parameter_axes(c).first, (size_t)of.rank * sizeof(int64_t));
    const isobit_type type = c->narrow_parameters ? c->type : ISOBIT_F32;
    const arrangement layout = c->mixed_layouts ? SCRAMBLED : DENSE;
    return spread == 0 ? new_array(n->trial, type, of, layout)
                       : random_array(n->trial, type, of, layout, centre, spread);
}

static void pose_forward(norm_trial *n) {
    const norm_recipe *c = &n->recipe;
    const bool has_sum = c->residual && is_elementwise(c);
    n->x = random_array(n->trial, c->type, c->shape, c->layout, c->centre, c->spread);
    n->y = c->in_place && !c->backward ? n->x : like_x(n, true, 0);
    n->residual = like_x(n, c->residual, has_sum ? c->spread : 1);
    n->sum = has_sum && c->in_place ? n->residual : like_x(n, has_sum, 0);
    n->weight = parameter(n, c->weight, 0.5, 1);
    n->bias = parameter(n, c->bias, 0, 1);
    n->mean = parameter(n, c->kind == BATCH, c->centre, c->spread);
    n->variance = parameter(n, c->kind == BATCH, 1, 0.5);
    if (c->saved)
        n->statistics = new_array(n->trial, ISOBIT_F32, SHAPE(ISOBIT_STATISTICS_ROWS, geometry_of(c).groups),
                                  c->mixed_layouts ? SCRAMBLED : DENSE);
    n->norm = (isobit_norm){sizeof n->norm,
                            .eps = 1e-5,
                            .activation = {c->activation, 0.125f, 0},
                            .axis = is_elementwise(c) ? (int)parameter_axes(c).first : -1,
                            .axis_count = (int)parameter_axes(c).count,
                            .groups = c->kind == GROUP ? c->groups : 1,
                            .training = c->training,
                            .unbiased = n->x->count > c->shape.size[1] && one_in(n->trial, 2),
                            .momentum = 0.25,
                            .weight = view_of(n->weight),
                            .bias = view_of(n->bias),
                            .residual = view_of(n->residual),
                            .sum = view_of(n->sum),
                            .mean = view_of(n->mean),
                            .variance = view_of(n->variance),
                            .statistics = view_of(n->statistics)};
}

// Next to a ReLU's corner, rounding alone decides which slope applies.
static void avoid_corners(const norm_trial *n) {
    if (n->recipe.activation != ISOBIT_RELU && n->recipe.activation != ISOBIT_LEAKY_RELU) return;
    const norm_reference r = expected_of(n);
    for (int64_t i = 0; i < n->dy->count; i++)
        if (fabs(r.linear[i]) < forward_bound * r.scales[i]) n->dy->values[i] = 0;
    store(n->trial, n->dy);
}

static void pose_backward(norm_trial *n) {
    const norm_recipe *c = &n->recipe;
    n->dy = like_x(n, true, 1);
    avoid_corners(n);
    n->dsum = like_x(n, n->sum, 1);
    n->dx = c->in_place ? n->dy : like_x(n, true, 0);
    n->dresidual = like_x(n, c->residual, 0);
    n->dweight = parameter(n, c->weight, 0, 0);
    n->dbias = parameter(n, c->bias, 0, 0);
    n->gradients = (isobit_norm_gradients){sizeof n->gradients,   view_of(n->dy),      view_of(n->dsum), view_of(n->dx),
                                           view_of(n->dresidual), view_of(n->dweight), view_of(n->dbias)};
}

norm_trial *pose_norm(trial *t, norm_recipe c) {
    if (c.type == ISOBIT_ABSENT) c.type = ISOBIT_F32;
    if (c.spread == 0) c.spread = 1;
    (void)snprintf(t->subject, sizeof t->subject,
                   "%s norm %s %s, layout %d, axes %d+%d, groups %d, activation %d, x %g ± %g%s%s%s%s%s",
                   norm_names[c.kind], name_shape(&c.shape).text, isobit_type_name(c.type), c.layout, c.axis,
                   c.axis_count, (int)c.groups, c.activation, c.centre, c.spread, c.training ? ", training" : "",
                   c.residual ? ", residual" : "", c.saved ? ", saved" : "", c.in_place ? ", in place" : "",
                   c.mixed_layouts ? ", mixed layouts" : "");
    norm_trial *n = take_memory(t, 1, sizeof *n);
    n->trial = t;
    n->recipe = c;
    pose_forward(n);
    if (c.backward) pose_backward(n);
    return n;
}

isobit_status run_norm(const norm_trial *n) {
    static __typeof__(isobit_layer_norm) *const functions[] = {isobit_layer_norm, isobit_rms_norm, isobit_group_norm,
                                                               isobit_instance_norm, isobit_batch_norm};
    return functions[n->recipe.kind](n->trial->context, &n->norm, &n->x->view, &n->y->view);
}

isobit_status run_norm_backward(const norm_trial *n) {
    static __typeof__(isobit_layer_norm_backward) *const functions[] = {
        isobit_layer_norm_backward, isobit_rms_norm_backward, isobit_group_norm_backward, isobit_instance_norm_backward,
        isobit_batch_norm_backward};
    return functions[n->recipe.kind](n->trial->context, &n->norm, &(n->sum ? n->sum : n->x)->view, &n->gradients);
}

static void verify_saved(const norm_trial *n, const norm_reference *r) {
    for (int64_t group = 0; n->statistics && n->x->count && group < r->groups; group++) {
        const double *saved = n->statistics->values + group, deviation = sqrt(r->variance[group] + r->eps);
        const double mean = saved[ISOBIT_SAVED_MEAN * r->groups] + saved[ISOBIT_SAVED_REMAINDER * r->groups];
        const double ratio = saved[ISOBIT_SAVED_INVERSE_DEVIATION * r->groups] * deviation;
        EXPECT(n->trial,
               isnan(deviation) ||
                   (fabs(mean - r->mean[group]) <= forward_bound * deviation && fabs(ratio - 1) <= forward_bound),
               "the saved statistics are %.12g and %.9g; expected %.12g and %.9g", mean, ratio / deviation,
               r->mean[group], 1 / deviation);
    }
}

// `mean` and `variance` are the running ones from before the call.
static void verify_running(const norm_trial *n, const norm_reference *r, double *mean, double *variance) {
    if (!mean) return;
    const double count = (double)(r->outer * r->inner), momentum = r->fixed || count == 0 ? 0 : n->norm.momentum;
    double *scales = take_doubles(n->trial, r->groups);
    for (int64_t group = 0; group < r->groups; group++) {
        const double batch = r->variance[group] * (n->norm.unbiased && count > 1 ? count / (count - 1) : 1);
        scales[group] = fabs(mean[group]) + fabs(r->mean[group]) + sqrt(batch);
        mean[group] += momentum * (r->mean[group] - mean[group]);
        variance[group] += momentum * (batch - variance[group]);
    }
    expect_each(n->trial, "mean", n->mean, mean, scales, forward_bound);
    expect_each(n->trial, "variance", n->variance, variance, variance, forward_bound);
}

static void verify_gradients(const norm_trial *n, const norm_reference *r, const double *dy) {
    trial *t = n->trial;
    const norm_reference_gradients d = reference_norm_backward(t, r, dy);
    for (int64_t i = 0; n->dsum && i < n->x->count; i++) d.x.values[i] += n->dsum->values[i];
    const summed residual = n->sum ? d.x : d.linear;
    expect_overall(t, "dx", n->dx, d.x.values, d.x.terms, gradient_bound);
    expect_overall(t, "dresidual", n->dresidual, residual.values, residual.terms, gradient_bound);
    expect_overall(t, "dweight", n->dweight, d.weight.values, d.weight.terms, gradient_bound);
    expect_overall(t, "dbias", n->dbias, d.bias.values, d.bias.terms, gradient_bound);
}

void verify_norm(const norm_trial *n) {
    trial *t = n->trial;
    const norm_reference r = needs_reference(t) ? expected_of(n) : (norm_reference){0};
    double *mean = copy_of_values(t, n->mean), *variance = copy_of_values(t, n->variance);
    const double *dy = copy_of_values(t, n->dy);
    array *results[] = {n->y, n->sum, n->statistics, n->mean, n->variance, n->dx, n->dresidual, n->dweight, n->dbias};
    for (int i = 0; i < COUNT_OF(results); i++) fetch(t, results[i]);
    if (!needs_reference(t)) return;

    if (n->sum) expect_same_bits(t, "sum", n->sum->values, r.x, n->sum->count);
    expect_each(t, "y", n->y, r.y, r.scales, forward_bound);
    verify_saved(n, &r);
    verify_running(n, &r, mean, variance);
    if (dy) verify_gradients(n, &r, dy);
}

norm_trial *try_norm(norm_trial *n) {
    CALL(n->trial, run_norm(n));
    if (n->recipe.backward) CALL(n->trial, run_norm_backward(n));
    verify_norm(n);
    return n;
}
