// The recurrent workloads in oneDNN, with weights packed beforehand. For int8 it gets u8 inputs and outputs, its
// fastest. It has that only for the LSTM, so the other int8 cells are compared with its f32.
#include "program.h"

static const float data_scale = 127, data_shift = 128;

typedef struct layer {
    fixture *fixture;
    const network_fixture *of;
    int64_t directions, gates, biases, units;
    bool quantised;
    const_dnnl_memory_desc_t x, y, hidden, cell, bias;
    const_dnnl_memory_desc_t matrices[2], plain_matrices[2];
    float *matrix_values[2], *bias_values;
    dnnl_primitive_attr_t attributes;
} layer;

// The workloads are in PyTorch's layout, whose GRU has its first two gates the other way round.
static int64_t source_row(const layer *l, int64_t gate, int64_t unit) {
    return (l->gates == 3 && gate < 2 ? 1 - gate : gate) * l->units + unit;
}

static float *gather_matrix(const layer *l, weight_name name, int64_t inputs) {
    float *values = take_memory(l->fixture, l->directions * inputs * l->gates * l->units, sizeof(float)),
          *next = values;
    for (int64_t direction = 0; direction < l->directions; direction++)
        for (int64_t k = 0; k < inputs; k++)
            for (int64_t row = 0; row < l->gates * l->units; row++)
                *next++ = (float)l->of->weights[direction]
                              .of[name]
                              ->values[source_row(l, row / l->units, row % l->units) * inputs + k];
    return values;
}

static float *gather_bias(const layer *l) {
    float *values = take_memory(l->fixture, l->directions * l->biases * l->units, sizeof(float));
    for (int64_t direction = 0; direction < l->directions; direction++) {
        array *const *of = l->of->weights[direction].of;
        float *own = values + direction * l->biases * l->units;
        for (int64_t row = 0; row < l->gates * l->units; row++) {
            const int64_t from = source_row(l, row / l->units, row % l->units);
            own[row] += (float)of[BIAS]->values[from];
            own[row + (l->biases > l->gates && row >= 2 * l->units ? l->units : 0)] +=
                (float)of[RECURRENT_BIAS]->values[from];
        }
    }
    return values;
}

static layer describe_layer(fixture *t, const network_fixture *n) {
    const network_config *c = &n->config;
    const isobit_network_options *o = &c->options;
    layer l = {t,
               n,
               directions_of(o),
               gates_of(o->cell),
               gates_of(o->cell) + (o->cell == ISOBIT_GRU),
               o->units,
               o->precision == ISOBIT_I8 && o->cell == ISOBIT_LSTM,
               .attributes = new_attributes(t)};
    const dnnl_data_type_t data = l.quantised ? dnnl_u8 : dnnl_f32;
    l.x = describe(t, SHAPE(c->steps, c->batch, o->inputs), data, dnnl_tnc);
    l.y = describe(t, SHAPE(c->steps, c->batch, output_size(o)), data, dnnl_tnc);
    l.hidden = describe(t, SHAPE(1, l.directions, c->batch, l.units), data, dnnl_ldnc);
    l.cell = describe(t, SHAPE(1, l.directions, c->batch, l.units), dnnl_f32, dnnl_ldnc);
    l.bias = describe(t, SHAPE(1, l.directions, l.biases, l.units), dnnl_f32, dnnl_ldgo);
    l.bias_values = gather_bias(&l);
    for (weight_name name = INPUT_MATRIX; name <= RECURRENT_MATRIX; name++) {
        const shape of = SHAPE(1, l.directions, name == INPUT_MATRIX ? o->inputs : l.units, l.gates, l.units);
        l.matrices[name] = describe(t, of, l.quantised ? dnnl_s8 : dnnl_f32, dnnl_format_tag_any);
        l.plain_matrices[name] = describe(t, of, dnnl_f32, dnnl_ldigo);
        l.matrix_values[name] = gather_matrix(&l, name, of.size[2]);
    }
    if (!l.quantised) return l;
    // Without VNNI, oneDNN's pairs of products saturate unless the weights keep to seven bits.
    const float weight_scale = 63 * sqrtf((float)l.units);
    DNNL(t, dnnl_primitive_attr_set_rnn_data_qparams(l.attributes, data_scale, data_shift));
    DNNL(t, dnnl_primitive_attr_set_rnn_weights_qparams(l.attributes, 1, 0, &weight_scale));
    return l;
}

#define GRU_TENSORS(l) (l)->x, (l)->hidden, (l)->matrices[0], (l)->matrices[1], (l)->bias, (l)->y, (l)->hidden
#define LSTM_TENSORS(l)                                                                                             \
    (l)->x, (l)->hidden, (l)->cell, (l)->matrices[0], (l)->matrices[1], NULL, NULL, (l)->bias, (l)->y, (l)->hidden, \
        (l)->cell

static dnnl_rnn_direction_t direction_of(const layer *l) {
    return l->directions == 2 ? dnnl_bidirectional_concat : dnnl_unidirectional_left2right;
}

static dnnl_status_t describe_forward(const layer *l, dnnl_primitive_desc_t *made) {
    const dnnl_prop_kind_t pass = l->of->config.backward ? dnnl_forward_training : dnnl_forward_inference;
    return l->gates == 4   ? dnnl_lstm_forward_primitive_desc_create(made, engine(), pass, direction_of(l),
                                                                     LSTM_TENSORS(l), 0, l->attributes)
           : l->gates == 3 ? dnnl_lbr_gru_forward_primitive_desc_create(made, engine(), pass, direction_of(l),
                                                                        GRU_TENSORS(l), 0, l->attributes)
                           : dnnl_vanilla_rnn_forward_primitive_desc_create(made, engine(), pass, dnnl_eltwise_tanh,
                                                                            direction_of(l), GRU_TENSORS(l), 0, 0, 0,
                                                                            l->attributes);
}

static dnnl_status_t describe_backward(const layer *l, dnnl_primitive_desc_t forward, dnnl_primitive_desc_t *made) {
    const unsigned flags = dnnl_rnn_flags_diff_weights_overwrite;
    return l->gates == 4 ? dnnl_lstm_backward_primitive_desc_create(made, engine(), dnnl_backward, direction_of(l),
                                                                    LSTM_TENSORS(l), LSTM_TENSORS(l), flags, forward,
                                                                    l->attributes)
           : l->gates == 3
               ? dnnl_lbr_gru_backward_primitive_desc_create(made, engine(), dnnl_backward, direction_of(l),
                                                             GRU_TENSORS(l), GRU_TENSORS(l), flags, forward,
                                                             l->attributes)
               : dnnl_vanilla_rnn_backward_primitive_desc_create(made, engine(), dnnl_backward, dnnl_eltwise_tanh,
                                                                 direction_of(l), GRU_TENSORS(l), GRU_TENSORS(l), flags,
                                                                 0, 0, forward, l->attributes);
}

static double *quantised_values(fixture *t, const array *a) {
    double *values = copy_of_values(t, a);
    for (int64_t i = 0; i < a->count; i++) values[i] = values[i] * data_scale + data_shift;
    return values;
}

static array *as_data(const layer *l, array *a) {
    if (!l->quantised) return a;
    array *bytes = new_array(l->fixture, ISOBIT_U8, SHAPE(a->count), DENSE);
    fill(l->fixture, bytes, quantised_values(l->fixture, a), a->count);
    return bytes;
}

// Binds what both passes take, and returns y.
static array *bind_shared(program *p, const layer *l) {
    const network_fixture *n = l->of;
    array *y = as_data(l, n->out[SEQUENCE]);
    bind_memory(p, DNNL_ARG_SRC_LAYER, as_data(l, n->in[SEQUENCE])->host);
    bind_memory(p, DNNL_ARG_SRC_ITER, as_data(l, n->in[HIDDEN])->host);
    bind_memory(p, DNNL_ARG_DST_LAYER, y->host);
    bind_memory(p, DNNL_ARG_DST_ITER, n->out[HIDDEN]->host);
    if (n->in[CELL]) bind_memory(p, DNNL_ARG_SRC_ITER_C, n->in[CELL]->host);
    if (n->in[CELL]) bind_memory(p, DNNL_ARG_DST_ITER_C, n->out[CELL]->host);
    bind_converted(p, DNNL_ARG_BIAS, l->bias, l->bias_values, NULL);
    dnnl_primitive_attr_t scales;
    DNNL(l->fixture, dnnl_primitive_attr_clone(&scales, l->attributes));
    DNNL(l->fixture, dnnl_primitive_attr_set_scratchpad_mode(scales, dnnl_scratchpad_mode_library));
    bind_converted(p, DNNL_ARG_WEIGHTS_LAYER, l->plain_matrices[0], l->matrix_values[0], scales);
    bind_converted(p, DNNL_ARG_WEIGHTS_ITER, l->plain_matrices[1], l->matrix_values[1], scales);
    return y;
}

static void bind_gradients(program *p, const network_fixture *n) {
    const int of_outputs[SIGNALS] = {DNNL_ARG_DIFF_DST_LAYER, DNNL_ARG_DIFF_DST_ITER, DNNL_ARG_DIFF_DST_ITER_C};
    const int of_inputs[SIGNALS] = {DNNL_ARG_DIFF_SRC_LAYER, DNNL_ARG_DIFF_SRC_ITER, DNNL_ARG_DIFF_SRC_ITER_C};
    for (int which = 0; which < SIGNALS && n->dout[which]; which++) {
        bind_memory(p, of_outputs[which], n->dout[which]->host);
        bind_memory(p, of_inputs[which], n->din[which]->host);
    }
    bind_memory(p, DNNL_ARG_DIFF_WEIGHTS_LAYER, NULL);
    bind_memory(p, DNNL_ARG_DIFF_WEIGHTS_ITER, NULL);
    bind_memory(p, DNNL_ARG_DIFF_BIAS, NULL);
}

bool make_network_peer(fixture *t, const network_fixture *n, timed_call *peer) {
    const network_config *c = &n->config;
    program *p = new_program(t);
    const layer l = describe_layer(t, n);
    dnnl_primitive_desc_t forward, backward;
    if (c->ragged || c->options.precision == ISOBIT_BF16 || describe_forward(&l, &forward) != dnnl_success)
        return false;
    add_primitive(p, forward);
    array *result = bind_shared(p, &l);
    void *workspace = bind_memory(p, DNNL_ARG_WORKSPACE, NULL);
    if (c->backward) {
        DNNL(t, describe_backward(&l, forward, &backward));
        add_primitive(p, backward);
        bind_shared(p, &l);
        bind_memory(p, DNNL_ARG_WORKSPACE, workspace);
        bind_gradients(p, n);
        result = n->din[SEQUENCE];
    }
    const double *expected = copy_of_values(t, result);
    fill(t, result, VALUES(0));
    return finish_peer(p, result, expected, 0.02, peer);
}
