// The normalisation workloads in oneDNN. Its results go to the same memory as Isobit's.
#include "program.h"

// A sweep has gradients that cancel, and needs only to show that both compute the same thing. An 8-bit result may round
// the other way now and then.
static double tolerance_of(const fixture *t, const array *result) {
    return t->timed ? 0.01 : result->view.type == ISOBIT_F32 ? 5e-5 : 1e-3;
}

static unsigned flags_of(const norm_config *c) {
    return dnnl_use_scale | (c->bias ? dnnl_use_shift : 0) | (c->kind == RMS ? dnnl_rms_norm : 0) |
           (c->kind == BATCH && !c->training ? dnnl_use_global_stats : 0) |
           (c->activation == ISOBIT_RELU ? dnnl_fuse_norm_relu : 0);
}

static int64_t groups_of(const norm_config *c) { return c->kind == INSTANCE ? c->shape.size[1] : c->groups; }

static dnnl_primitive_desc_t describe_forward(fixture *t, const norm_fixture *n, bool fused_silu) {
    const norm_config *c = &n->config;
    const dnnl_prop_kind_t pass = c->saved ? dnnl_forward_training : dnnl_forward_inference;
    const_dnnl_memory_desc_t x = describe_array(t, n->x), y = describe_array(t, n->y);
    dnnl_primitive_attr_t attributes = new_attributes(t);
    if (c->kind != BATCH && n->norm.y_scale) DNNL(t, dnnl_primitive_attr_set_scales_mask(attributes, DNNL_ARG_DST, 0));
    dnnl_post_ops_t after;
    DNNL(t, dnnl_post_ops_create(&after));
    if (fused_silu) DNNL(t, dnnl_post_ops_append_eltwise(after, dnnl_eltwise_swish, 1, 0));
    DNNL(t, dnnl_primitive_attr_set_post_ops(attributes, after));
    // oneDNN normalises the integers themselves, which cancels x's scale except in eps.
    const double unit = c->kind != BATCH && n->norm.x_scale ? n->norm.x_scale : 1;
    const float eps = (float)(n->norm.eps / (unit * unit));
    dnnl_primitive_desc_t made;
    DNNL(t, c->kind == BATCH ? dnnl_batch_normalization_forward_primitive_desc_create(&made, engine(), pass, x, y, eps,
                                                                                      flags_of(c), attributes)
            : groups_of(c)   ? dnnl_group_normalization_forward_primitive_desc_create(
                                   &made, engine(), pass, x, y, groups_of(c), eps, flags_of(c), attributes)
                           : dnnl_layer_normalization_forward_primitive_desc_create(&made, engine(), pass, x, y, NULL,
                                                                                    eps, flags_of(c), attributes));
    return made;
}

static dnnl_primitive_desc_t describe_backward(fixture *t, const norm_fixture *n, dnnl_primitive_desc_t forward) {
    const norm_config *c = &n->config;
    const_dnnl_memory_desc_t x = describe_array(t, n->x);
    const_dnnl_primitive_attr_t attributes = new_attributes(t);
    const float eps = (float)n->norm.eps;
    dnnl_primitive_desc_t made;
    DNNL(t, c->kind == BATCH ? dnnl_batch_normalization_backward_primitive_desc_create(
                                   &made, engine(), dnnl_backward, x, x, x, eps, flags_of(c), forward, attributes)
            : groups_of(c)
                ? dnnl_group_normalization_backward_primitive_desc_create(
                      &made, engine(), dnnl_backward, x, x, x, groups_of(c), eps, flags_of(c), forward, attributes)
                : dnnl_layer_normalization_backward_primitive_desc_create(&made, engine(), dnnl_backward, x, x, x, NULL,
                                                                          eps, flags_of(c), forward, attributes));
    return made;
}

// Adds SiLU or its backward pass on `input`, and returns where dy lies afterwards.
static void *add_silu(fixture *t, program *p, const norm_fixture *n, void *input) {
    const_dnnl_memory_desc_t x = describe_array(t, n->x);
    dnnl_primitive_desc_t forward, backward;
    DNNL(t, dnnl_eltwise_forward_primitive_desc_create(&forward, engine(), dnnl_forward_training, dnnl_eltwise_swish, x,
                                                       x, 1, 0, NULL));
    DNNL(t, dnnl_eltwise_backward_primitive_desc_create(&backward, engine(), dnnl_eltwise_swish, x, x, x, 1, 0, forward,
                                                        NULL));
    add_primitive(p, n->dy ? backward : forward);
    bind_memory(p, DNNL_ARG_SRC, input);
    bind_memory(p, n->dy ? DNNL_ARG_DIFF_DST : DNNL_ARG_DST, n->dy ? n->dy->host : input);
    return n->dy ? bind_memory(p, DNNL_ARG_DIFF_SRC, NULL) : NULL;
}

typedef struct saved {
    void *mean, *variance, *workspace;
} saved;

static saved bind_shared(program *p, const norm_fixture *n, saved given) {
    bind_memory(p, DNNL_ARG_SRC, n->x->host);
    bind_memory(p, DNNL_ARG_SCALE, n->weight->host);
    return (saved){bind_memory(p, DNNL_ARG_MEAN, given.mean), bind_memory(p, DNNL_ARG_VARIANCE, given.variance),
                   bind_memory(p, DNNL_ARG_WORKSPACE, given.workspace)};
}

// oneDNN has 16-bit kernels only for some processors.
static bool has_type(fixture *t, const array *x) {
    if (x->view.type != ISOBIT_BF16 && x->view.type != ISOBIT_F16) return true;
    const_dnnl_memory_desc_t layout = describe_array(t, x);
    dnnl_primitive_desc_t probe;
    return dnnl_eltwise_forward_primitive_desc_create(&probe, engine(), dnnl_forward_training, dnnl_eltwise_relu,
                                                      layout, layout, 0, 0, NULL) != dnnl_unimplemented;
}

// oneDNN needs zeros in the padding of its inputs.
static void clear_padding(fixture *t, array *a) {
    if (!a || !a->blocked_channels) return;
    memset(a->host, 0, a->bytes);
    store(t, a);
}

static void multiply(fixture *t, array *a, double factor) {
    for (int64_t i = 0; i < a->count; i++) a->values[i] *= factor;
    store(t, a);
}

// oneDNN's batch norm has no scales. Its users fold them into the parameters.
static void fold_scales(fixture *t, const norm_fixture *n) {
    multiply(t, n->mean, 1 / n->norm.x_scale);
    multiply(t, n->weight, n->norm.x_scale / n->norm.y_scale);
    multiply(t, n->bias, 1 / n->norm.y_scale);
}

bool make_norm_peer(fixture *t, const norm_fixture *n, timed_call *peer) {
    if (!has_type(t, n->x)) return false;
    clear_padding(t, n->x);
    clear_padding(t, n->dy);
    const norm_config *c = &n->config;
    array *result = c->backward ? n->dx : n->y;
    const double *expected = copy_of_values(t, result), tolerance = tolerance_of(t, result);
    fill(t, result, VALUES(0));
    // With channels first, a fused SiLU is scalar code, and a second pass is much faster.
    const bool silu = c->activation == ISOBIT_SILU, fused = silu && c->layout == CHANNELS_LAST && !c->backward;
    program *p = new_program(t);
    dnnl_primitive_desc_t forward = describe_forward(t, n, fused);
    add_primitive(p, forward);
    const bool given = c->kind == BATCH && !c->training;
    const saved kept = bind_shared(p, n, given ? (saved){n->mean->host, n->variance->host, NULL} : (saved){0});
    if (c->kind == BATCH && n->norm.y_scale) fold_scales(t, n);
    if (c->kind != BATCH && n->norm.y_scale) bind_scale(p, DNNL_ARG_DST, n->norm.y_scale);
    if (c->bias) bind_memory(p, DNNL_ARG_SHIFT, n->bias->host);
    bind_memory(p, DNNL_ARG_DST, n->y->host);
    if (c->backward) run_in_advance(p);
    void *through_silu = silu && !fused ? add_silu(t, p, n, n->y->host) : NULL;
    if (!c->backward) return finish_peer(p, result, expected, tolerance, peer);

    add_primitive(p, describe_backward(t, n, forward));
    bind_shared(p, n, kept);
    bind_memory(p, DNNL_ARG_DIFF_DST, silu ? through_silu : n->dy->host);
    bind_memory(p, DNNL_ARG_DIFF_SRC, n->dx->host);
    bind_memory(p, DNNL_ARG_DIFF_SCALE, NULL);
    bind_memory(p, DNNL_ARG_DIFF_SHIFT, NULL);
    // oneDNN 3.13's RMS gradient is off by about 1 / sqrt(width), the size of a mean's gradient. It is timed anyway.
    return finish_peer(p, result, expected, c->kind == RMS ? 4 / sqrt((double)c->shape.size[1]) : tolerance, peer);
}

bool make_lrn_peer(fixture *t, const lrn_fixture *n, timed_call *peer) {
    if (!has_type(t, n->x)) return false;
    clear_padding(t, n->x);
    clear_padding(t, n->dy);
    const isobit_lrn_options *o = &n->config.options;
    const float alpha = (float)o->alpha, beta = (float)o->beta, k = (float)o->k;
    const double *expected = copy_of_values(t, n->result), tolerance = tolerance_of(t, n->result);
    fill(t, n->result, VALUES(0));
    const_dnnl_memory_desc_t x = describe_array(t, n->x);
    program *p = new_program(t);
    dnnl_primitive_desc_t forward, backward;
    DNNL(t, dnnl_lrn_forward_primitive_desc_create(
                &forward, engine(), n->dy ? dnnl_forward_training : dnnl_forward_inference, dnnl_lrn_across_channels, x,
                x, o->window, alpha, beta, k, new_attributes(t)));
    add_primitive(p, forward);
    bind_memory(p, DNNL_ARG_SRC, n->x->host);
    bind_memory(p, DNNL_ARG_DST, n->dy ? NULL : n->result->host);
    void *workspace = bind_memory(p, DNNL_ARG_WORKSPACE, NULL);
    if (!n->dy) return finish_peer(p, n->result, expected, tolerance, peer);

    run_in_advance(p);
    DNNL(t, dnnl_lrn_backward_primitive_desc_create(&backward, engine(), dnnl_lrn_across_channels, x, x, x, o->window,
                                                    alpha, beta, k, forward, new_attributes(t)));
    add_primitive(p, backward);
    bind_memory(p, DNNL_ARG_SRC, n->x->host);
    bind_memory(p, DNNL_ARG_WORKSPACE, workspace);
    bind_memory(p, DNNL_ARG_DIFF_DST, n->dy->host);
    bind_memory(p, DNNL_ARG_DIFF_SRC, n->result->host);
    return finish_peer(p, n->result, expected, tolerance, peer);
}
