// The linear workloads in oneDNN's matmul, with weights packed beforehand. For int8 it gets inputs that are already u8,
// its fastest. Weights in 16 bits are compared with its f32, since x and y are f32.
#include "program.h"

typedef struct operands {
    void *x;
    float *weights, *bias;
    float scale; // Of the sums.
} operands;

static operands quantised(fixture *t, const linear_fixture *n) {
    // Without VNNI, oneDNN's pairs of products saturate unless the weights keep to seven bits.
    const int64_t inputs = n->config.shape.size[1];
    const float x_scale = 127, x_shift = 128, weight_scale = 63 * sqrtf((float)inputs);
    uint8_t *x = take_memory(t, n->x->count, 1);
    const operands made = {x, floats_of(t, n->weight), floats_of(t, n->bias), 1 / (x_scale * weight_scale)};
    const bool given = n->config.x_type == ISOBIT_U8;
    for (int64_t i = 0; i < n->x->count; i++)
        x[i] = (uint8_t)(given ? n->x->values[i] : rint(n->x->values[i] * x_scale + x_shift));
    for (int64_t i = 0; i < n->bias->count; i++) made.bias[i] /= made.scale;
    for (int64_t i = 0; i < n->weight->count; i++) {
        made.weights[i] = rintf(made.weights[i] * weight_scale);
        made.bias[i / inputs] -= x_shift * made.weights[i];
    }
    return made;
}

bool make_linear_peer(fixture *t, const linear_fixture *n, timed_call *peer) {
    const linear_config *c = &n->config;
    const bool int8 = c->precision == ISOBIT_I8;
    const operands given =
        int8 ? quantised(t, n) : (operands){n->x->host, floats_of(t, n->weight), floats_of(t, n->bias), 1};
    const shape of_weights = SHAPE(c->shape.size[1], c->outputs);
    program *p = new_program(t);
    dnnl_primitive_attr_t attributes = new_attributes(t);
    dnnl_post_ops_t after;
    DNNL(t, dnnl_post_ops_create(&after));
    if (int8) DNNL(t, dnnl_post_ops_append_eltwise(after, dnnl_eltwise_linear, given.scale, 0));
    DNNL(t, dnnl_primitive_attr_set_post_ops(attributes, after));
    dnnl_primitive_desc_t matmul;
    DNNL(t, dnnl_matmul_primitive_desc_create(
                &matmul, engine(), describe(t, c->shape, int8 ? dnnl_u8 : dnnl_f32, dnnl_ab),
                describe(t, of_weights, int8 ? dnnl_s8 : dnnl_f32, dnnl_format_tag_any),
                describe(t, SHAPE(1, c->outputs), dnnl_f32, dnnl_ab), describe_array(t, n->y), attributes));
    add_primitive(p, matmul);
    bind_memory(p, DNNL_ARG_SRC, given.x);
    bind_converted(p, DNNL_ARG_WEIGHTS, describe(t, of_weights, dnnl_f32, dnnl_ba), given.weights, NULL);
    bind_memory(p, DNNL_ARG_BIAS, given.bias);
    bind_memory(p, DNNL_ARG_DST, n->y->host);
    const double *expected = copy_of_values(t, n->y);
    fill(t, n->y, VALUES(NAN));
    return finish_peer(p, n->y, expected, int8 ? 0.02 : 1e-5, peer);
}
