#include "bench/workloads.h"

#include <stdio.h>

static workload list[256], *next = list;

#define NAME(w, ...) ((void)snprintf((w)->name, sizeof(w)->name, __VA_ARGS__))

static const char *layout_name(const shape *of, arrangement layout) {
    return of->rank < 4 ? "" : layout == CHANNELS_LAST ? " nhwc" : " nchw";
}

static void add_norm(norm_config c, const char *pass) {
    c.weight = true;
    c.bias = c.kind != RMS;
    c.saved = c.backward || c.training;
    *next = (workload){.family = NORM, .norm = c};
    next->quick = c.kind <= RMS ? c.shape.size[0] == 128 : c.type == ISOBIT_F32 && !c.backward && !c.training;
    NAME(next, "norm %s%s%s %s%s %s %s", norm_names[c.kind],
         c.activation == ISOBIT_RELU   ? " relu"
         : c.activation == ISOBIT_SILU ? " silu"
                                       : "",
         c.training ? " training" : "", name_shape(&c.shape).text, layout_name(&c.shape, c.layout),
         isobit_type_name(c.type), pass);
    next++;
}

static void add_norms(isobit_type type, bool backward) {
    const char *pass = backward ? "backward" : "forward";
    const shape rows[] = {SHAPE(128, 768), SHAPE(4096, 96), SHAPE(8192, 4096)};
    for (norm_kind kind = LAYER; kind <= RMS; kind++)
        for (int i = 0; i < COUNT_OF(rows); i++)
            add_norm((norm_config){kind, type, rows[i], .backward = backward}, pass);
    for (arrangement layout = DENSE; layout <= CHANNELS_LAST; layout++) {
        norm_config batch = {
            BATCH, type, SHAPE(8, 256, 56, 56), layout, .activation = ISOBIT_RELU, .backward = backward};
        add_norm(batch, pass);
        batch.training = true;
        if (type == ISOBIT_F32) add_norm(batch, pass);
        add_norm((norm_config){GROUP, type, SHAPE(2, 320, 64, 64), layout, .groups = 32, .activation = ISOBIT_SILU,
                               .backward = backward},
                 pass);
        const lrn_config c = {isobit_lrn_defaults(5), type, SHAPE(8, 96, 55, 55), layout, layout, 4, backward};
        *next = (workload){.family = LRN, .lrn = c, .quick = type == ISOBIT_F32 && layout == DENSE};
        NAME(next, "norm lrn %s%s %s %s", name_shape(&c.shape).text, layout_name(&c.shape, layout),
             isobit_type_name(type), pass);
        next++;
    }
}

static const struct network_size {
    const char *group;
    isobit_cell cell;
    int steps, batch, inputs, units;
    bool quick, bidirectional;
} networks[] = {
    {"step", ISOBIT_LSTM, 1, 1, 1, 32, true, false},         {"step", ISOBIT_LSTM, 1, 1, 128, 128, true, false},
    {"step", ISOBIT_GRU, 1, 1, 384, 384, false, false},      {"step", ISOBIT_LSTM, 1, 1, 640, 640, false, false},
    {"step", ISOBIT_GRU, 1, 1, 8, 16, false, false},         {"step", ISOBIT_GRU, 1, 33, 8, 8, false, false},
    {"sequence", ISOBIT_LSTM, 2048, 1, 1, 32, false, false}, {"sequence", ISOBIT_LSTM, 256, 1, 128, 128, false, false},
    {"sequence", ISOBIT_GRU, 100, 1, 256, 256, true, false}, {"sequence", ISOBIT_LSTM, 75, 1, 512, 512, false, false},
    {"sequence", ISOBIT_GRU, 33, 1, 8, 4, false, true},      {"batch", ISOBIT_GRU, 100, 33, 16, 16, true, false},
    {"batch", ISOBIT_GRU, 100, 32, 256, 256, false, false},  {"batch", ISOBIT_LSTM, 160, 16, 256, 256, false, false},
    {"batch", ISOBIT_LSTM, 50, 64, 512, 512, false, false},  {"extra", ISOBIT_RNN, 100, 8, 128, 128, true, false},
};

typedef enum network_pass { INFERENCE, RAGGED, TRAINING } network_pass;

static void add_networks(isobit_type precision, network_pass pass) {
    static const char *const passes[] = {"forward", "ragged", "forward+backward"};
    for (const struct network_size *s = networks; s < networks + COUNT_OF(networks); s++) {
        if (pass != INFERENCE && strcmp(s->group, "batch") != 0) continue;
        network_config c = {isobit_network_defaults(s->cell, s->inputs, s->units),
                            s->steps,
                            s->batch,
                            .bias = true,
                            .initial = true,
                            .ragged = pass == RAGGED,
                            .backward = pass == TRAINING,
                            .sampled = true};
        c.options.precision = precision;
        c.options.direction = s->bidirectional ? ISOBIT_BOTH_JOINED : ISOBIT_FORWARD;
        *next = (workload){.family = RECURRENT, .network = c, .quick = s->quick && pass != RAGGED};
        NAME(next, "recurrent %s %s T%d B%d I%d H%d%s %s %s", s->group, cell_names[s->cell], s->steps, s->batch,
             s->inputs, s->units, s->bidirectional ? " both" : "", isobit_type_name(precision), passes[pass]);
        next++;
    }
}

static void add_bf16_math(bool any_bits) {
    for (isobit_bf16_function function = 0; isobit_bf16_function_name(function); function++) {
        *next = (workload){.family = BF16_MATH, .bf16 = {function, 65536, any_bits}};
        next->quick = !any_bits && (function == ISOBIT_BF16_EXP || function == ISOBIT_BF16_FMA);
        NAME(next, "math %s 65536 bf16 %s", isobit_bf16_function_name(function), any_bits ? "any-bits" : "ordinary");
        next++;
    }
}

const workload *all_workloads(void) {
    if (next != list) return list;
    add_norms(ISOBIT_F32, false);
    add_norms(ISOBIT_BF16, false);
    add_norms(ISOBIT_F32, true);
    add_networks(ISOBIT_F32, INFERENCE);
    add_networks(ISOBIT_BF16, INFERENCE);
    add_networks(ISOBIT_I8, INFERENCE);
    add_networks(ISOBIT_F32, RAGGED);
    add_networks(ISOBIT_F32, TRAINING);
    add_bf16_math(false);
    add_bf16_math(true);
    return list;
}

static double flops_of(const network_fixture *n) {
    const network_config *c = &n->config;
    const isobit_network_options *o = &c->options;
    int64_t rows = n->lengths ? 0 : c->steps * c->batch;
    for (int64_t row = 0; n->lengths && row < c->batch; row++) rows += n->lengths[row];
    const int64_t weights = directions_of(o) * o->units * gates_of(o->cell) * (o->inputs + o->units);
    return 2 * (double)(rows * weights) * (c->backward ? 3 : 1);
}

job set_up_job(fixture *t, const workload *of) {
    job made = {.of = of};
    if (of->family == NORM) {
        made.norm = set_up_norm(t, of->norm);
        made.copied_bytes = (double)made.norm->x->bytes * (of->norm.backward ? 1.5 : 1);
    } else if (of->family == LRN) {
        made.lrn = set_up_lrn(t, of->lrn);
        made.copied_bytes = (double)made.lrn->x->bytes * (of->lrn.backward ? 1.5 : 1);
    } else if (of->family == BF16_MATH) {
        made.bf16 = set_up_bf16(t, of->bf16);
        const double read = (double)made.bf16->operands[0]->bytes * isobit_bf16_function_operands(of->bf16.function);
        made.copied_bytes = (read + (double)made.bf16->result->bytes) / 2;
    } else {
        made.network = set_up_network(t, of->network);
        made.flops = flops_of(made.network);
    }
    return made;
}

void check_job(const job *prepared) {
    if (prepared->norm) check_norm(prepared->norm);
    if (prepared->lrn) check_lrn(prepared->lrn);
    if (prepared->bf16) check_bf16(prepared->bf16);
    if (prepared->network) check_network(prepared->network);
}

// check_job has seen these calls succeed.
void run_job(void *prepared) {
    const job *j = prepared;
    if (j->norm) (j->of->norm.backward ? run_norm_backward : run_norm)(j->norm);
    if (j->lrn) run_lrn(j->lrn);
    if (j->bf16) run_bf16(j->bf16);
    if (j->network) run_network(j->network);
    if (j->network && j->of->network.backward) run_network_backward(j->network);
}
