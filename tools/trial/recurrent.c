#include "trial/recurrent.h"

#include <stdio.h>
#include <stdlib.h>

const char *const cell_names[] = {"rnn", "lstm", "gru", "gru-reset-first"};

static shape matrix_shape(const network_recipe *c, int64_t inputs) {
    const int64_t gates = gates_of(c->options.cell), units = c->options.units;
    return c->weight_layout == ISOBIT_LAYOUT_ONEDNN  ? SHAPE(inputs, gates, units)
           : c->weight_layout == ISOBIT_LAYOUT_KERAS ? SHAPE(inputs, gates * units)
                                                     : SHAPE(gates * units, inputs);
}

static shape bias_shape(const network_recipe *c) {
    const int64_t gates = gates_of(c->options.cell), units = c->options.units;
    const bool two_for_candidate = c->options.cell == ISOBIT_GRU;
    switch (c->weight_layout) {
    case ISOBIT_LAYOUT_ONNX: return SHAPE(2 * gates * units);
    case ISOBIT_LAYOUT_KERAS: return two_for_candidate ? SHAPE(2, gates * units) : SHAPE(gates * units);
    case ISOBIT_LAYOUT_ONEDNN: return SHAPE(gates + two_for_candidate, units);
    default: return SHAPE(gates * units);
    }
}

// Of rank 0 if the network has no such weight.
static shape weight_shape(const network_recipe *c, int layer, weight_name name) {
    const isobit_network_options *o = &c->options;
    const shape none = {0};
    const bool inputs_first = c->weight_layout >= ISOBIT_LAYOUT_KERAS;
    switch (name) {
    case INPUT_MATRIX: return matrix_shape(c, layer ? output_size(o) : o->inputs);
    case RECURRENT_MATRIX: return matrix_shape(c, hidden_size(o));
    case BIAS: return c->bias ? bias_shape(c) : none;
    case RECURRENT_BIAS: return c->bias && c->weight_layout == ISOBIT_LAYOUT_TORCH ? bias_shape(c) : none;
    case PEEPHOLE:
        return !o->peepholes                              ? none
               : c->weight_layout == ISOBIT_LAYOUT_ONEDNN ? SHAPE(3, o->units)
                                                          : SHAPE(3 * o->units);
    default:
        return !o->projection ? none : inputs_first ? SHAPE(o->units, o->projection) : SHAPE(o->projection, o->units);
    }
}

static int plane_count(const network_trial *n) { return n->recipe.options.layers * directions_of(&n->recipe.options); }

static weight_arrays *pose_weights(const network_trial *n, bool gradients) {
    const network_recipe *c = &n->recipe;
    const isobit_type type = gradients || c->options.precision == ISOBIT_I8 ? ISOBIT_F32 : c->options.precision;
    const arrangement layout = c->layout >= PADDED ? c->layout : DENSE;
    weight_arrays *planes = take_memory(n->trial, plane_count(n), sizeof *planes);
    for (int plane = 0; plane < plane_count(n); plane++) {
        for (weight_name name = 0; name < WEIGHT_NAMES; name++) {
            const shape of = weight_shape(c, plane / directions_of(&c->options), name);
            if (of.rank == 0) continue;
            planes[plane].of[name] =
                gradients ? new_array(n->trial, type, of, layout)
                          : random_array(n->trial, type, of, layout, 0, 1 / sqrt((double)c->options.units));
        }
    }
    return planes;
}

isobit_weights describe_weights(const network_trial *n, const weight_arrays *w) {
    return (isobit_weights){sizeof(isobit_weights),       n->recipe.weight_layout,
                            view_of(w->of[INPUT_MATRIX]), view_of(w->of[RECURRENT_MATRIX]),
                            view_of(w->of[BIAS]),         view_of(w->of[RECURRENT_BIAS]),
                            view_of(w->of[PEEPHOLE]),     .projection = view_of(w->of[PROJECTION])};
}

void load_weights(const network_trial *n) {
    const int directions = directions_of(&n->recipe.options);
    for (int plane = 0; plane < plane_count(n); plane++) {
        const isobit_weights weights = describe_weights(n, &n->weights[plane]);
        CALL(n->trial,
             isobit_network_load(n->trial->context, n->network, plane / directions, plane % directions, &weights));
    }
}

// A sequence of that width, and a state if it is wanted.
static void pose_signals(const network_trial *n, array *made[SIGNALS], int64_t width, bool state, bool random) {
    const network_recipe *c = &n->recipe;
    const shape shapes[SIGNALS] = {SHAPE(c->steps, c->batch, width),
                                   SHAPE(plane_count(n), c->batch, hidden_size(&c->options)),
                                   SHAPE(plane_count(n), c->batch, c->options.units)};
    for (int which = 0; which < (!state ? HIDDEN : c->options.cell == ISOBIT_LSTM ? SIGNALS : CELL); which++)
        made[which] = random ? random_array(n->trial, c->type, shapes[which], c->layout, 0, 1)
                             : new_array(n->trial, c->type, shapes[which], c->layout);
}

static isobit_state state_of(array *const of[SIGNALS]) {
    return (isobit_state){view_of(of[HIDDEN]), view_of(of[CELL])};
}

// Padding must never be read.
static void poison_padding(const network_trial *n, array *sequence) {
    if (!n->lengths) return;
    for (int64_t i = 0; i < sequence->count; i++) {
        const int64_t row = i / sequence->view.shape[2];
        if (row / n->recipe.batch >= n->lengths[row % n->recipe.batch]) sequence->values[i] = NAN;
    }
    store(n->trial, sequence);
}

// Evenly spread over 1 to `steps`, and out of order. A small batch's draws could be far longer or shorter than that.
static int64_t spread_length(const network_recipe *c, int64_t row) {
    const int64_t place = row % 2 ? c->batch - 1 - row / 2 : row / 2;
    return 1 + (2 * place + 1) * c->steps / (2 * c->batch);
}

static int longer_first(const void *a, const void *b) { return (int)(*(const int64_t *)b - *(const int64_t *)a); }

static void pose_forward(network_trial *n) {
    const network_recipe *c = &n->recipe;
    if (c->ragged) n->lengths = take_memory(n->trial, c->batch, sizeof(int64_t));
    for (int64_t row = 0; c->ragged && row < c->batch; row++)
        n->lengths[row] = n->trial->timed ? spread_length(c, row) : draw(n->trial, 0, (int)c->steps);
    if (c->packed) qsort(n->lengths, (size_t)c->batch, sizeof *n->lengths, longer_first);
    pose_signals(n, n->in, c->options.inputs, c->initial, true);
    pose_signals(n, n->out, output_size(&c->options), true, false);
    poison_padding(n, n->in[SEQUENCE]);
    for (int which = HIDDEN; c->initial && c->in_place && which < SIGNALS; which++) n->out[which] = n->in[which];
    n->run = (isobit_run){sizeof n->run, state_of(n->in), state_of(n->out), n->lengths,
                          .recompute_gates = c->recompute_gates};
}

static void pose_backward(network_trial *n) {
    trial *t = n->trial;
    const network_recipe *c = &n->recipe;
    size_t bytes;
    CALL(t, isobit_network_tape_size(n->network, c->steps, c->batch, c->recompute_gates, &bytes));
    n->run.tape = new_array(t, ISOBIT_U8, SHAPE((int64_t)bytes), DENSE)->view;
    pose_signals(n, n->dout, output_size(&c->options), c->initial, true);
    pose_signals(n, n->din, c->options.inputs, c->initial, false);
    poison_padding(n, n->dout[SEQUENCE]);
    n->dweights = pose_weights(n, true);

    isobit_weights *described = take_memory(t, plane_count(n), sizeof *described);
    const isobit_weights **list = take_memory(t, plane_count(n), sizeof(isobit_weights *));
    for (int plane = 0; plane < plane_count(n); plane++) {
        described[plane] = describe_weights(n, &n->dweights[plane]);
        list[plane] = &described[plane];
    }
    n->gradients = (isobit_network_gradients){sizeof n->gradients,    n->dout[SEQUENCE]->view, state_of(n->dout),
                                              n->din[SEQUENCE]->view, state_of(n->din),        list};
}

static void describe(trial *t, const network_recipe *c) {
    const isobit_network_options *o = &c->options;
    (void)snprintf(
        t->subject, sizeof t->subject,
        "%s T%d B%d I%d H%d P%d %s on %s, layers %d, direction %d, weight layout %d, layout %d, clips %g %g%s%s%s%s",
        cell_names[o->cell], (int)c->steps, (int)c->batch, (int)o->inputs, (int)o->units, (int)o->projection,
        isobit_type_name(o->precision), isobit_type_name(c->type), o->layers, o->direction, c->weight_layout, c->layout,
        o->clip, o->cell_clip, o->peepholes ? ", peepholes" : "",
        c->packed   ? ", packed"
        : c->ragged ? ", ragged"
                    : "",
        o->static_scale != 0 ? ", static" : "", c->recompute_gates ? ", recomputed" : "");
}

static void destroy_network(void *network) { isobit_network_destroy(network); }

network_trial *pose_network(trial *t, network_recipe c) {
    if (c.type == ISOBIT_ABSENT) c.type = ISOBIT_F32;
    describe(t, &c);
    network_trial *n = take_memory(t, 1, sizeof *n);
    n->trial = t;
    n->recipe = c;
    CALL(t, isobit_network_create(t->context, &c.options, &n->network));
    possess(t, destroy_network, n->network);
    n->weights = pose_weights(n, false);
    load_weights(n);
    pose_forward(n);
    if (c.backward) pose_backward(n);
    return n;
}

isobit_status run_network(const network_trial *n) {
    return isobit_network_run(n->trial->context, n->network, &n->run, &n->in[SEQUENCE]->view, &n->out[SEQUENCE]->view);
}

isobit_status run_network_backward(const network_trial *n) {
    return isobit_network_backward(n->trial->context, n->network, &n->run, &n->in[SEQUENCE]->view, &n->gradients);
}

network_trial *try_network(network_trial *n) {
    if (n->recipe.packed) {
        run_packed_network(n);
    } else {
        CALL(n->trial, run_network(n));
        if (n->recipe.backward) CALL(n->trial, run_network_backward(n));
    }
    verify_network(n);
    return n;
}
