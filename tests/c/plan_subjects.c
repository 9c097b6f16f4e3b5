#include "plan_subjects.h"

static void add_arrays(subject *s, array *const *arrays, int count) {
    for (int i = 0; i < count; i++)
        if (arrays[i]) s->arrays[s->array_count++] = arrays[i];
}

static void add_members(subject *s, isobit_tensor *const *members, int count) {
    for (int i = 0; i < count; i++)
        if (members[i]->type != ISOBIT_ABSENT) s->members[s->member_count++] = members[i];
}

#define ADD_ARRAYS(s, ...) add_arrays(s, (array *[]){__VA_ARGS__}, COUNT_OF(((array *[]){__VA_ARGS__})))
#define ADD_MEMBERS(s, ...) \
    add_members(s, (isobit_tensor *[]){__VA_ARGS__}, COUNT_OF(((isobit_tensor *[]){__VA_ARGS__})))

static void set_up_norm_subject(fixture *t, subject *s, int index, bool large) {
    norm_config c = {index % (BATCH + 1), draw_type(t),   large ? SHAPE(6, 8, 40, 70) : SHAPE(3, 4, 2, 19),
                     .groups = 2,         .weight = true, .bias = true,
                     .backward = true};
    c.layout = draw_arrangement(t);
    c.training = c.kind == BATCH && one_in(t, 2);
    c.residual = c.kind != GROUP && c.kind != INSTANCE && one_in(t, 2);
    c.saved = one_in(t, 2);
    c.in_place = one_in(t, 2);
    norm_fixture *n = s->norm = set_up_norm(t, c);
    isobit_norm *o = &n->norm;
    isobit_norm_gradients *d = &n->gradients;
    ADD_ARRAYS(s, n->x, n->y, n->weight, n->bias, n->residual, n->sum, n->mean, n->variance, n->statistics, n->dy,
               n->dsum, n->dx, n->dresidual, n->dweight, n->dbias);
    ADD_MEMBERS(s, &o->weight, &o->bias, &o->residual, &o->sum, &o->mean, &o->variance, &o->statistics, &d->y, &d->sum,
                &d->x, &d->residual, &d->weight, &d->bias);
    s->passes = 2;
}

static void set_up_lrn_subject(fixture *t, subject *s, int index, bool large) {
    lrn_config c = {isobit_lrn_defaults(3), draw_type(t), large ? SHAPE(2, 20, 50, 60) : SHAPE(2, 7, 9), .spread = 4,
                    .backward = index % 2};
    c.layout = c.other_layout = draw_arrangement(t);
    const lrn_fixture *n = s->lrn = set_up_lrn(t, c);
    ADD_ARRAYS(s, n->x, n->dy, n->result);
}

static void set_up_linear_subject(fixture *t, subject *s, int index, bool large) {
    const linear_config c = {large ? SHAPE(index % 2 ? 5 : 70, 3, 130) : SHAPE(2, 3, 7), large ? 512 : 16,
                             ISOBIT_F32 + index / 2 % 4, .x_layout = draw_arrangement(t), .bias = true};
    const linear_fixture *n = s->linear = set_up_linear(t, c);
    ADD_ARRAYS(s, n->x, n->y);
}

static int plane_count(const network_fixture *n) {
    return n->config.backward ? n->config.options.layers * directions_of(&n->config.options) : 0;
}

static isobit_weights *weight_gradients(const network_fixture *n, int plane) {
    return (isobit_weights *)n->gradients.weights[plane];
}

static void set_up_network_subject(fixture *t, subject *s, int index, bool large) {
    network_config c = small_network(index % 4, large ? 9 : 1 + index % 3 * 2, large ? 24 : 3);
    if (large) c.options.units = 64;
    c.options.layers = draw(t, 1, 2);
    c.options.direction = draw(t, ISOBIT_FORWARD, ISOBIT_BOTH_SUMMED);
    c.options.peepholes = c.options.cell == ISOBIT_LSTM;
    c.options.projection = c.options.peepholes ? c.options.units - 1 : 0;
    c.backward = index % 3 != 0;
    c.options.precision = !c.backward && one_in(t, 2) ? ISOBIT_I8 : ISOBIT_F32;
    c.type = draw_type(t);
    c.ragged = one_in(t, 2);
    c.in_place = one_in(t, 2);
    network_fixture *n = s->network = set_up_network(t, c);
    isobit_run *run = &n->run;
    isobit_network_gradients *d = &n->gradients;
    for (int which = 0; which < SIGNALS; which++)
        ADD_ARRAYS(s, n->in[which], n->out[which], n->din[which], n->dout[which]);
    ADD_ARRAYS(s, n->tape);
    ADD_MEMBERS(s, &run->initial.hidden, &run->initial.cell, &run->final.hidden, &run->final.cell, &run->tape, &d->y,
                &d->x, &d->initial.hidden, &d->initial.cell, &d->final.hidden, &d->final.cell);
    for (int plane = 0; plane < plane_count(n); plane++) {
        isobit_weights *w = weight_gradients(n, plane);
        add_arrays(s, n->dweights[plane].of, WEIGHT_NAMES);
        ADD_MEMBERS(s, &w->input, &w->recurrent, &w->bias, &w->recurrent_bias, &w->peephole, &w->projection);
    }
    s->passes = 1 + c.backward;
}

subject *set_up_subject(fixture *t, int index, bool large) {
    static void (*const set_ups[OPERATORS])(fixture *, subject *, int, bool) = {
        set_up_norm_subject, set_up_lrn_subject, set_up_linear_subject, set_up_network_subject};
    subject *s = take_memory(t, 1, sizeof *s);
    s->passes = 1;
    t->random = mix(1, (uint64_t)index);
    set_ups[index % OPERATORS](t, s, index / OPERATORS, large);
    return s;
}

isobit_status run_pass(const subject *s, int pass) {
    return s->norm     ? (pass ? run_norm_backward : run_norm)(s->norm)
           : s->lrn    ? run_lrn(s->lrn)
           : s->linear ? run_linear(s->linear)
                       : (pass ? run_network_backward : run_network)(s->network);
}

isobit_status plan_pass(const subject *s, int pass, isobit_plan **plan) {
    return s->norm     ? (pass ? plan_norm_backward : plan_norm)(s->norm, plan)
           : s->lrn    ? plan_lrn(s->lrn, plan)
           : s->linear ? plan_linear(s->linear, plan)
                       : (pass ? plan_network_backward : plan_network)(s->network, plan);
}

void use_placeholders(const subject *s) {
    for (int i = 0; i < s->array_count; i++) {
        for (int member = 0; member < s->member_count; member++)
            if (s->members[member]->data == s->arrays[i]->host) s->members[member]->data = isobit_buffer(i);
        if (s->arrays[i]->view.data == s->arrays[i]->host) s->arrays[i]->view.data = isobit_buffer(i);
    }
}

#define OVERWRITE(object) memset(&(object), POISON, sizeof(object))

void overwrite_arguments(const subject *s) {
    for (int i = 0; i < s->array_count; i++) OVERWRITE(s->arrays[i]->view);
    if (s->norm) OVERWRITE(s->norm->norm), OVERWRITE(s->norm->gradients);
    if (s->lrn) OVERWRITE(s->lrn->config.options);
    network_fixture *n = s->network;
    if (!n) return;
    for (int64_t sequence = 0; n->lengths && sequence < n->config.batch; sequence++) OVERWRITE(n->lengths[sequence]);
    for (int plane = 0; plane < plane_count(n); plane++) {
        OVERWRITE(*weight_gradients(n, plane));
        ((const isobit_weights **)n->gradients.weights)[plane] = NULL;
    }
    OVERWRITE(n->run), OVERWRITE(n->gradients);
}
