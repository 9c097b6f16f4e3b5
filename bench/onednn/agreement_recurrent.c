#include "agreement.h"

#include <stdio.h>

enum { STEPS = 7, SEQUENCES = 3, UNITS = 20 };
static const double tolerance = 1e-5;

// In ldigo and ldgo.
typedef struct whole_weights {
    array *input, *recurrent, *bias;
    isobit_weights described;
} whole_weights;

static array *draw_floats(fixture *t, shape of, double spread) {
    return random_array(t, ISOBIT_F32, of, DENSE, 0, spread);
}

static whole_weights draw_weights(fixture *t, int layers, int directions, int gates, int biases, double spread) {
    whole_weights w = {.described = isobit_weights_defaults(ISOBIT_LAYOUT_ONEDNN)};
    w.described.input = view_of(w.input = draw_floats(t, SHAPE(layers, directions, UNITS, gates, UNITS), spread));
    w.described.recurrent =
        view_of(w.recurrent = draw_floats(t, SHAPE(layers, directions, UNITS, gates, UNITS), spread));
    w.described.bias = view_of(w.bias = draw_floats(t, SHAPE(layers, directions, biases, UNITS), spread));
    return w;
}

static void destroy_network(void *network) { isobit_network_destroy(network); }

static isobit_network *new_network(fixture *t, const isobit_network_options *options) {
    isobit_network *network;
    CALL(t, isobit_network_create(t->context, options, &network));
    add_cleanup(t, destroy_network, network);
    return network;
}

static dnnl_memory_desc_t any_layout(fixture *t, const array *matrices, dnnl_data_type_t type) {
    shape of = {.rank = matrices->view.rank};
    memcpy(of.size, matrices->view.shape, sizeof of.size);
    return describe(t, of, type, dnnl_format_tag_any);
}

static void bind_inputs(fixture *t, program *p, const array *x, const whole_weights *w, dnnl_primitive_attr_t scales) {
    bind_memory(p, DNNL_ARG_SRC_LAYER, x->host);
    bind_converted(p, DNNL_ARG_WEIGHTS_LAYER, describe_array(t, w->input), w->input->host, scales);
    bind_converted(p, DNNL_ARG_WEIGHTS_ITER, describe_array(t, w->recurrent), w->recurrent->host, scales);
    bind_memory(p, DNNL_ARG_BIAS, w->bias->host);
}

// Isobit has written these. The program overwrites them with oneDNN's results, which must be close.
static void compare(fixture *t, program *p, array *const *results, int count, double bound) {
    const double **isobits = (const double **)take_memory(t, count, sizeof *isobits);
    for (int i = 0; i < count; i++) {
        fetch(t, results[i]);
        isobits[i] = copy_of_values(t, results[i]);
        fill(t, results[i], VALUES(0));
    }
    run_program(p);
    for (int i = 0; i < count; i++) {
        fetch(t, results[i]);
        (void)snprintf(t->subject, sizeof t->subject, "result %d", i);
        expect_overall(t, "oneDNN's result", results[i], isobits[i], 0, bound);
    }
}

static double dot(const array *a, const array *b) {
    double sum = 0;
    for (int64_t i = 0; i < a->count; i++) sum += a->values[i] * b->values[i];
    return sum;
}

// Along its gradient, the loss y·dy rises at the gradient's squared norm. The program is a forward pass that writes y.
static void expect_slope(fixture *t, program *p, array *input, array *gradient, array *y, const array *dy) {
    fetch(t, gradient);
    const double *start = copy_of_values(t, input), squared = dot(gradient, gradient), step = 0.01 / sqrt(squared);
    double rise = 0;
    for (int sign = -1; sign <= 1; sign += 2) {
        for (int64_t i = 0; i < input->count; i++) input->values[i] = start[i] + sign * step * gradient->values[i];
        store(t, input);
        run_program(p);
        fetch(t, y);
        rise += sign * dot(y, dy);
    }
    fill(t, input, start, input->count);
    EXPECT(t, fabs(rise / (2 * step * squared) - 1) < 1e-3, "the slope is %g; expected %g", rise / (2 * step), squared);
}

// oneDNN 3.13's backward pass is the derivative of its forward pass only where the attention is zero, and never with
// respect to the attention. Elsewhere Isobit's gradients are compared with differences of its forward pass.
void compare_augru(fixture *t, int index) {
    const bool lbr = index % 2, attends = index / 2 % 2;
    const shape sequence = SHAPE(STEPS, SEQUENCES, UNITS), scores = SHAPE(STEPS, SEQUENCES, 1);
    array *x = draw_floats(t, sequence, 1), *y = draw_floats(t, sequence, 0);
    array *dx = draw_floats(t, sequence, 0), *dy = draw_floats(t, sequence, 1);
    array *attention = random_array(t, ISOBIT_F32, scores, DENSE, 0.5 * attends, 0.5 * attends);
    array *dattention = draw_floats(t, scores, 0);
    const whole_weights w = draw_weights(t, 1, 1, 3, 3 + lbr, 0.3), dw = draw_weights(t, 1, 1, 3, 3 + lbr, 0);

    const isobit_network_options options =
        isobit_network_defaults(lbr ? ISOBIT_AUGRU : ISOBIT_AUGRU_RESET_FIRST, UNITS, UNITS);
    isobit_network *network = new_network(t, &options);
    CALL(t, isobit_network_load(t->context, network, ISOBIT_EVERY, ISOBIT_EVERY, &w.described));
    size_t tape_bytes;
    CALL(t, isobit_network_tape_size(network, STEPS, SEQUENCES, false, &tape_bytes));
    isobit_run run = isobit_run_defaults();
    run.attention = attention->view;
    run.tape = new_array(t, ISOBIT_U8, SHAPE((int64_t)tape_bytes), DENSE)->view;
    CALL(t, isobit_network_run(t->context, network, &run, &x->view, &y->view));
    const isobit_weights of_layer = isobit_select_weights(&dw.described, 0, 0);
    const isobit_weights of_side = isobit_select_weights(&of_layer, 0, 0), *listed = &of_side;
    isobit_network_gradients gradients = isobit_network_gradients_defaults();
    gradients.y = dy->view;
    gradients.x = dx->view;
    gradients.attention = dattention->view;
    gradients.weights = &listed;
    CALL(t, isobit_network_backward(t->context, network, &run, &x->view, &gradients));

    const_dnnl_memory_desc_t of_x = describe_array(t, x), of_attention = describe_array(t, attention),
                             of_bias = describe_array(t, w.bias), plain = describe_array(t, w.input),
                             packed = any_layout(t, w.input, dnnl_f32);
    dnnl_primitive_desc_t forward, backward;
    DNNL(t, (lbr ? dnnl_lbr_augru_forward_primitive_desc_create : dnnl_augru_forward_primitive_desc_create)(
                &forward, engine(), dnnl_forward_training, dnnl_unidirectional_left2right, of_x, NULL, of_attention,
                packed, packed, of_bias, of_x, NULL, 0, new_attributes(t)));
    DNNL(t, (lbr ? dnnl_lbr_augru_backward_primitive_desc_create : dnnl_augru_backward_primitive_desc_create)(
                &backward, engine(), dnnl_backward, dnnl_unidirectional_left2right, of_x, NULL, of_attention, packed,
                packed, of_bias, of_x, NULL, of_x, NULL, of_attention, plain, plain, of_bias, of_x, NULL, 0, forward,
                new_attributes(t)));
    program *p = new_program(t);
    void *workspace = NULL;
    for (int pass = 0; pass < (attends ? 1 : 2); pass++) {
        add_primitive(p, pass ? backward : forward);
        bind_inputs(t, p, x, &w, NULL);
        bind_memory(p, DNNL_ARG_AUGRU_ATTENTION, attention->host);
        bind_memory(p, DNNL_ARG_DST_LAYER, y->host);
        workspace = bind_memory(p, DNNL_ARG_WORKSPACE, workspace);
    }
    if (attends) {
        compare(t, p, &y, 1, tolerance);
        expect_slope(t, p, x, dx, y, dy);
        expect_slope(t, p, attention, dattention, y, dy);
        expect_slope(t, p, w.bias, dw.bias, y, dy);
        return;
    }
    bind_memory(p, DNNL_ARG_DIFF_DST_LAYER, dy->host);
    bind_memory(p, DNNL_ARG_DIFF_SRC_LAYER, dx->host);
    bind_memory(p, DNNL_ARG_DIFF_AUGRU_ATTENTION, NULL);
    bind_memory(p, DNNL_ARG_DIFF_WEIGHTS_LAYER, dw.input->host);
    bind_memory(p, DNNL_ARG_DIFF_WEIGHTS_ITER, dw.recurrent->host);
    bind_memory(p, DNNL_ARG_DIFF_BIAS, dw.bias->host);
    compare(t, p, (array *[]){y, dx, dw.input, dw.recurrent, dw.bias}, 5, tolerance);
}

static program *lstm_program(fixture *t, dnnl_rnn_direction_t direction, const array *x, const whole_weights *w,
                             const array *y, dnnl_primitive_attr_t scales) {
    const_dnnl_memory_desc_t packed = any_layout(t, w->input, scales ? dnnl_s8 : dnnl_f32);
    dnnl_primitive_desc_t forward;
    DNNL(t, dnnl_lstm_forward_primitive_desc_create(
                &forward, engine(), dnnl_forward_inference, direction, describe_array(t, x), NULL, NULL, packed, packed,
                NULL, NULL, describe_array(t, w->bias), describe_array(t, y), NULL, NULL, 0, scales));
    program *p = new_program(t);
    add_primitive(p, forward);
    bind_inputs(t, p, x, w, scales);
    bind_memory(p, DNNL_ARG_DST_LAYER, y->host);
    return p;
}

// The recipe of docs/onednn.md.
void compare_stack(fixture *t, int index) {
    const int layers = 1 + index;
    const whole_weights w = draw_weights(t, layers, 2, 4, 4, 0.5);
    array *x = draw_floats(t, SHAPE(STEPS, SEQUENCES, UNITS), 1);
    array *y = draw_floats(t, SHAPE(STEPS, SEQUENCES, (int64_t)2 * UNITS), 0);
    for (int64_t side = 0; side < 2; side++) {
        isobit_network_options options = isobit_network_defaults(ISOBIT_LSTM, UNITS, UNITS);
        options.layers = layers;
        options.direction = side ? ISOBIT_REVERSE : ISOBIT_FORWARD;
        isobit_network *network = new_network(t, &options);
        const isobit_weights own = isobit_select_weights(&w.described, 1, side);
        const isobit_tensor half = isobit_slice(y->view, 2, side * UNITS, UNITS);
        CALL(t, isobit_network_load(t->context, network, ISOBIT_EVERY, 0, &own));
        CALL(t, isobit_network_run(t->context, network, NULL, &x->view, &half));
    }
    compare(t, lstm_program(t, dnnl_bidirectional_concat, x, &w, y, NULL), &y, 1, tolerance);
}

// oneDNN takes int8 only on processors with AMX, so it gets the same values in uint8.
void compare_int8_lstm(fixture *t, int index) {
    (void)index;
    const shape sequence = SHAPE(STEPS, SEQUENCES, UNITS);
    const float weight_scale = 200; // Seven bits, or oneDNN's pairs of products saturate without VNNI.
    whole_weights w = draw_weights(t, 1, 1, 4, 4, 0.3);
    w.described.input_scale = w.described.recurrent_scale = isobit_vector(&weight_scale, ISOBIT_F32, 1);
    array *x = random_array(t, ISOBIT_I8, sequence, DENSE, 0, 127), *y = draw_floats(t, sequence, 0);
    isobit_network_options options = isobit_network_defaults(ISOBIT_LSTM, UNITS, UNITS);
    options.precision = ISOBIT_I8;
    options.static_scale = 127;
    options.static_shift = 128;
    isobit_network *network = new_network(t, &options);
    CALL(t, isobit_network_load(t->context, network, ISOBIT_EVERY, ISOBIT_EVERY, &w.described));
    CALL(t, isobit_network_run(t->context, network, NULL, &x->view, &y->view));

    array *shifted = new_array(t, ISOBIT_U8, sequence, DENSE);
    for (int64_t i = 0; i < x->count; i++) shifted->values[i] = x->values[i] + options.static_shift;
    store(t, shifted);
    dnnl_primitive_attr_t scales;
    DNNL(t, dnnl_primitive_attr_create(&scales));
    DNNL(t, dnnl_primitive_attr_set_rnn_data_qparams(scales, options.static_scale, options.static_shift));
    DNNL(t, dnnl_primitive_attr_set_rnn_weights_qparams(scales, 1, 0, &weight_scale));
    // oneDNN rounds y to 8 bits even when it is f32.
    compare(t, lstm_program(t, dnnl_unidirectional_left2right, shifted, &w, y, scales), &y, 1, 0.03);
}
