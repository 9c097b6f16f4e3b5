// Each function of the interface, with the arguments that damage.c may spoil.
#include "damage.h"
#include "fixture/bf16.h"
#include "tests.h"

#include <isobit/linear.h>

static shape draw_shape(fixture *t, int lowest_rank) {
    shape of = {.rank = draw(t, lowest_rank, 4)};
    for (int axis = 0; axis < of.rank; axis++) of.size[axis] = draw(t, 1, 4);
    if (of.rank < 4 && one_in(t, 3)) of.size[of.rank - 1] = 32;
    return of;
}

static isobit_status make_norm(const void *n) { return run_norm(n); }
static isobit_status make_norm_backward(const void *n) { return run_norm_backward(n); }

static void norms(fixture *t, int index) {
    norm_config c = {index % (BATCH + 1), .groups = 1, .weight = true, .bias = true, .backward = true};
    c.type = draw_type(t);
    c.shape = draw_shape(t, c.kind == INSTANCE ? 3 : 2);
    c.layout = draw_arrangement(t);
    c.residual = c.kind != GROUP && c.kind != INSTANCE && one_in(t, 2);
    c.training = c.kind == BATCH && one_in(t, 2);
    c.saved = one_in(t, 2);
    norm_fixture *n = set_up_norm(t, c);
    isobit_norm *o = &n->norm;
    isobit_norm_gradients *d = &n->gradients;
    exposed_call call = {make_norm,
                         n,
                         {&n->x->view, &o->weight, &o->bias, &o->residual},
                         {&n->y->view, &o->sum, &o->mean, &o->variance, &o->statistics},
                         {OPTION(o->size), OPTION(o->eps), OPTION(o->activation.kind), OPTION(o->activation.alpha),
                          OPTION(o->axis), OPTION(o->axis_count), OPTION(o->groups), OPTION(o->training),
                          OPTION(o->unbiased), OPTION(o->momentum), OPTION(d->size)}};
    if (one_in(t, 2)) {
        CALL(t, run_norm(n));
        o->sum = (isobit_tensor){0}; // Otherwise x must be that very view.
        isobit_tensor *const read[] = {&(n->sum ? n->sum : n->x)->view,
                                       &o->weight,
                                       &o->bias,
                                       &o->residual,
                                       &o->mean,
                                       &o->variance,
                                       &o->statistics,
                                       &d->y,
                                       &d->sum};
        isobit_tensor *const written[] = {&d->x, &d->residual, &d->weight, &d->bias, NULL};
        memcpy(call.read, read, sizeof read);
        memcpy(call.written, written, sizeof written);
        call.make = make_norm_backward;
    }
    check_damaged(t, &call);
}

static isobit_status make_lrn(const void *n) { return run_lrn(n); }

static void lrn(fixture *t, int index) {
    lrn_config c = {isobit_lrn_defaults(3), draw_type(t), .spread = 4, .backward = index % 2};
    c.shape = draw_shape(t, 2);
    c.layout = draw_arrangement(t);
    lrn_fixture *n = set_up_lrn(t, c);
    isobit_lrn_options *o = &n->config.options;
    check_damaged(t, &(exposed_call){make_lrn,
                                     n,
                                     {&n->x->view, n->dy ? &n->dy->view : NULL},
                                     {&n->result->view},
                                     {OPTION(o->size), OPTION(o->window), OPTION(o->within_channel),
                                      OPTION(o->convention), OPTION(o->alpha), OPTION(o->beta), OPTION(o->k)}});
}

static isobit_status make_bf16(const void *n) { return run_bf16(n); }

static isobit_status make_conversion(const void *subject) {
    const bf16_fixture *n = subject;
    return isobit_convert(n->fixture->context, n->views, &n->result->view);
}

static void bf16(fixture *t, int index) {
    bf16_fixture *n = set_up_bf16(t, (bf16_config){index % BF16_FUNCTIONS, draw(t, 1, 70), true});
    check_damaged(t, &(exposed_call){one_in(t, 4) ? make_conversion : make_bf16,
                                     n,
                                     {&n->views[0], &n->views[1], &n->views[2]},
                                     {&n->result->view},
                                     {OPTION(n->function)}});
}

static network_fixture *set_up_any_network(fixture *t, int index, bool backward) {
    network_config c = small_network(index % 4, 3, 2);
    c.options.direction = draw(t, ISOBIT_FORWARD, backward ? ISOBIT_BOTH_SUMMED : ISOBIT_REVERSE);
    c.options.layers = backward ? draw(t, 1, 2) : 1;
    c.options.precision = draw(t, ISOBIT_F32, backward ? ISOBIT_F16 : ISOBIT_I8);
    c.options.peepholes = c.options.cell == ISOBIT_LSTM && one_in(t, 2);
    c.options.projection = c.options.cell == ISOBIT_LSTM && one_in(t, 2) ? 4 : 0;
    c.weight_layout = draw(t, ISOBIT_LAYOUT_TORCH, backward ? ISOBIT_LAYOUT_KERAS : ISOBIT_LAYOUT_ONEDNN);
    c.layout = draw_arrangement(t);
    c.backward = backward;
    network_fixture *n = set_up_network(t, c);
    n->lengths = take_memory(t, MAX_ELEMENTS, sizeof(int64_t)); // Enough for any batch that damage makes.
    n->lengths[0] = c.steps;
    n->run.lengths = one_in(t, 2) ? n->lengths : NULL;
    return n;
}

static isobit_status make_run(const void *n) { return run_network(n); }
static isobit_status make_backward(const void *n) { return run_network_backward(n); }

static void runs(fixture *t, int index) {
    network_fixture *n = set_up_any_network(t, index, true);
    isobit_run *run = &n->run;
    if (one_in(t, 2)) run->tape = (isobit_tensor){0};
    check_damaged(t, &(exposed_call){make_run,
                                     n,
                                     {&n->in[SEQUENCE]->view, &run->initial.hidden, &run->initial.cell},
                                     {&n->out[SEQUENCE]->view, &run->final.hidden, &run->final.cell, &run->tape},
                                     {OPTION(run->size), OPTION(run->recompute_gates), OPTION(n->lengths[1])}});
}

static void backward_runs(fixture *t, int index) {
    network_fixture *n = set_up_any_network(t, index, true);
    CALL(t, run_network(n));
    isobit_network_gradients *d = &n->gradients;
    isobit_weights *w = (isobit_weights *)d->weights[0];
    check_damaged(t, &(exposed_call){make_backward,
                                     n,
                                     {&n->in[SEQUENCE]->view, &n->run.tape, &d->y, &d->final.hidden, &d->final.cell},
                                     {&d->x, &d->initial.hidden, &d->initial.cell, &w->input, &w->recurrent, &w->bias,
                                      &w->recurrent_bias, &w->peephole, &w->projection},
                                     {OPTION(d->size), OPTION(w->size), OPTION(w->layout), OPTION(n->lengths[1])}});
}

typedef struct blueprint {
    network_fixture *n;
    isobit_weights weights;
    isobit_linear_options linear;
} blueprint;

enum { MAX_PACKED_BYTES = 1 << 22 };

static isobit_status make_network(const void *subject) {
    const blueprint *b = subject;
    network_fixture n = *b->n;
    size_t bytes;
    TRY(isobit_network_size(n.fixture->context, &n.config.options, &bytes));
    if (bytes > MAX_PACKED_BYTES) return ISOBIT_OUT_OF_MEMORY;
    TRY(isobit_network_create(n.fixture->context, &n.config.options, &n.network));
    isobit_status status = isobit_network_load(n.fixture->context, n.network, 0, 0, &b->weights);
    if (status == ISOBIT_OK)
        status = isobit_network_run(n.fixture->context, n.network, NULL, &n.in[SEQUENCE]->view, &n.out[SEQUENCE]->view);
    isobit_network_destroy(n.network);
    return status;
}

static void new_networks(fixture *t, int index) {
    blueprint b = {.n = set_up_any_network(t, index, false)};
    isobit_weights *w = &b.weights;
    isobit_network_options *o = &b.n->config.options;
    *w = describe_weights(b.n, b.n->weights);
    check_damaged(t, &(exposed_call){make_network,
                                     &b,
                                     {&b.n->in[SEQUENCE]->view, &w->input, &w->recurrent, &w->bias, &w->recurrent_bias,
                                      &w->peephole, &w->projection, &w->input_scale, &w->recurrent_scale},
                                     {&b.n->out[SEQUENCE]->view},
                                     {OPTION(o->size), OPTION(o->cell), OPTION(o->direction), OPTION(o->precision),
                                      OPTION(o->layers), OPTION(o->peepholes), OPTION(o->inputs), OPTION(o->units),
                                      OPTION(o->projection), OPTION(o->activations[0][0].kind), OPTION(o->clip),
                                      OPTION(o->cell_clip), OPTION(o->static_scale), OPTION(o->static_shift),
                                      OPTION(w->layout)}});
}

static isobit_status make_linear(const void *subject) {
    const blueprint *b = subject;
    isobit_context *context = b->n->fixture->context;
    isobit_linear *layer;
    TRY(isobit_linear_create(context, &b->linear, &layer));
    const isobit_status status =
        isobit_linear_run(context, layer, &b->n->in[SEQUENCE]->view, &b->n->out[SEQUENCE]->view);
    isobit_linear_destroy(layer);
    return status;
}

// An RNN's input matrix and bias serve as the layer's.
static void linear_layers(fixture *t, int index) {
    blueprint b = {.n = set_up_network(t, small_network(ISOBIT_RNN, 3, 2))};
    isobit_linear_options *o = &b.linear;
    *o = isobit_linear_defaults(b.n->weights->of[INPUT_MATRIX]->view);
    o->bias = b.n->weights->of[BIAS]->view;
    o->precision = ISOBIT_F32 + index % 4;
    check_damaged(t, &(exposed_call){make_linear,
                                     &b,
                                     {&b.n->in[SEQUENCE]->view, &o->weight, &o->bias, &o->scale},
                                     {&b.n->out[SEQUENCE]->view},
                                     {OPTION(o->size), OPTION(o->precision), OPTION(o->activation.kind)}});
}

const test_case damage_tests[] = {
    {"damaged norms", norms, 500, false},
    {"damaged lrn", lrn, 200, false},
    {"damaged bf16 math", bf16, 200, false},
    {"damaged runs", runs, 200, false},
    {"damaged backward runs", backward_runs, 200, false},
    {"damaged networks", new_networks, 200, false},
    {"damaged linear layers", linear_layers, 200, false},
    {0},
};
