#include "bench/workloads.h"

#include <stdio.h>

static workload list[256], *next = list;

#define NAME(w, ...) ((void)snprintf((w)->name, sizeof(w)->name, __VA_ARGS__))

static const char *layout_name(const shape *of, arrangement layout) {
    if (of->block) return (const char *[]){" nChw4c", " nChw8c", " nChw16c"}[of->block / 8];
    return of->rank < 4 ? "" : layout == CHANNELS_LAST ? " nhwc" : " nchw";
}

workload norm_workload(norm_config c) {
    c.weight = true;
    c.bias = c.kind != RMS;
    c.saved = c.backward || c.training;
    workload made = {.family = NORM, .norm = c};
    char groups[16] = "";
    if (c.groups) (void)snprintf(groups, sizeof groups, " G%d", (int)c.groups);
    NAME(&made, "norm %s%s%s %s%s%s %s %s", norm_names[c.kind],
         c.activation == ISOBIT_RELU   ? " relu"
         : c.activation == ISOBIT_SILU ? " silu"
                                       : "",
         c.training ? " training" : "", name_shape(&c.shape).text, groups, layout_name(&c.shape, c.layout),
         isobit_type_name(c.type), c.backward ? "backward" : "forward");
    return made;
}

workload lrn_workload(lrn_config c) {
    c.options = isobit_lrn_defaults(5);
    c.other_layout = c.layout;
    c.spread = 4;
    workload made = {.family = LRN, .lrn = c};
    NAME(&made, "norm lrn %s%s %s %s", name_shape(&c.shape).text, layout_name(&c.shape, c.layout),
         isobit_type_name(c.type), c.backward ? "backward" : "forward");
    return made;
}

// The names give a GEMM's sizes: M rows, K inputs and N outputs.
workload linear_workload(int64_t m, int64_t k, int64_t n, isobit_type precision) {
    workload made = {.family = LINEAR, .linear = {SHAPE(m, k), n, precision, .bias = true, .sampled = true}};
    NAME(&made, "linear M%d K%d N%d %s forward", (int)m, (int)k, (int)n, isobit_type_name(precision));
    return made;
}

workload network_workload(const char *group, network_config c) {
    c.bias = c.initial = c.sampled = true;
    workload made = {.family = RECURRENT, .network = c};
    NAME(&made, "recurrent %s%s T%d B%d I%d H%d%s %s %s", group, cell_names[c.options.cell], (int)c.steps, (int)c.batch,
         (int)c.options.inputs, (int)c.options.units, c.options.direction == ISOBIT_BOTH_JOINED ? " both" : "",
         isobit_type_name(c.options.precision),
         c.ragged     ? "ragged"
         : c.backward ? "forward+backward"
                      : "forward");
    return made;
}

static void add(workload made, bool quick) {
    made.quick = quick;
    *next++ = made;
}

static void add_norms(isobit_type type, bool backward) {
    const shape rows[] = {SHAPE(128, 768), SHAPE(4096, 96), SHAPE(8192, 4096)};
    const bool quick = type == ISOBIT_F32 && !backward;
    for (norm_kind kind = LAYER; kind <= RMS; kind++)
        for (int i = 0; i < COUNT_OF(rows); i++)
            add(norm_workload((norm_config){kind, type, rows[i], .backward = backward}), i == 0);
    for (arrangement layout = DENSE; layout <= CHANNELS_LAST; layout++) {
        norm_config batch = {
            BATCH, type, SHAPE(8, 256, 56, 56), layout, .activation = ISOBIT_RELU, .backward = backward};
        add(norm_workload(batch), quick);
        batch.training = true;
        if (type == ISOBIT_F32) add(norm_workload(batch), false);
        add(norm_workload((norm_config){GROUP, type, SHAPE(2, 320, 64, 64), layout, .groups = 32,
                                        .activation = ISOBIT_SILU, .backward = backward}),
            quick);
        add(lrn_workload((lrn_config){.type = type, SHAPE(8, 96, 55, 55), layout, .backward = backward}),
            type == ISOBIT_F32 && layout == DENSE);
    }
}

static void add_linears(isobit_type precision) {
    static const struct {
        int m, k, n;
    } sizes[] = {{1, 32, 32},     {1, 768, 768},    {1, 4096, 4096}, {16, 768, 3072},   {33, 100, 50},
                 {128, 768, 768}, {128, 3072, 768}, {1024, 64, 64},  {1024, 1024, 4096}};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        const int m = sizes[i].m, k = sizes[i].k;
        add(linear_workload(m, k, sizes[i].n, precision),
            m == 128 && k == 768 && (precision == ISOBIT_F32 || precision == ISOBIT_I8));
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

typedef enum network_pass { INFERENCE, PLANNED, RAGGED, TRAINING } network_pass;

static void add_networks(isobit_type precision, network_pass pass) {
    for (const struct network_size *s = networks; s < networks + COUNT_OF(networks); s++) {
        if (pass != INFERENCE && strcmp(s->group, pass == PLANNED ? "step" : "batch") != 0) continue;
        network_config c = {isobit_network_defaults(s->cell, s->inputs, s->units), s->steps, s->batch,
                            .ragged = pass == RAGGED, .backward = pass == TRAINING};
        c.options.precision = precision;
        c.options.direction = s->bidirectional ? ISOBIT_BOTH_JOINED : ISOBIT_FORWARD;
        char group[32];
        (void)snprintf(group, sizeof group, "%s %s", s->group, pass == PLANNED ? "planned " : "");
        workload made = network_workload(group, c);
        made.planned = pass == PLANNED;
        add(made, s->quick && pass != RAGGED);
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
    for (isobit_type precision = ISOBIT_F32; precision <= ISOBIT_I8; precision++) add_linears(precision);
    add_networks(ISOBIT_F32, INFERENCE);
    add_networks(ISOBIT_BF16, INFERENCE);
    add_networks(ISOBIT_I8, INFERENCE);
    add_networks(ISOBIT_F32, PLANNED);
    add_networks(ISOBIT_F32, RAGGED);
    add_networks(ISOBIT_F32, TRAINING);
    add_bf16_math(false);
    add_bf16_math(true);
    return list;
}

static void print_shape(const shape *of, arrangement layout) {
    printf(", \"channels_last\": %s, \"shape\": [", layout == CHANNELS_LAST ? "true" : "false");
    for (int axis = 0; axis < of->rank; axis++) printf("%s%d", axis ? ", " : "", (int)of->size[axis]);
    printf("]");
}

static void print_text(const char *key, const char *text) { printf(", \"%s\": \"%s\"", key, text); }
static void print_size(const char *key, int64_t size) { printf(", \"%s\": %d", key, (int)size); }
static void print_flag(const char *key, bool flag) { printf(", \"%s\": %s", key, flag ? "true" : "false"); }

static void print_operation(const char *family_name, const char *kind, isobit_type type, bool backward) {
    print_text("family", family_name);
    print_text("kind", kind);
    print_text("type", isobit_type_name(type));
    print_flag("backward", backward);
}

static void print_network(const network_config *c) {
    print_operation("recurrent", cell_names[c->options.cell], c->options.precision, c->backward);
    print_shape(&SHAPE(c->steps, c->batch, c->options.inputs), DENSE);
    print_size("units", c->options.units);
    print_size("directions", directions_of(&c->options));
    print_flag("ragged", c->ragged);
}

void print_workload(const workload *of) {
    printf("{\"name\": \"%s\"", of->name);
    if (of->sweep) print_text("sweep", of->sweep);
    switch (of->family) {
    case NORM:
        print_operation("norm", norm_names[of->norm.kind], of->norm.type, of->norm.backward);
        print_shape(&of->norm.shape, of->norm.layout);
        print_size("groups", of->norm.groups);
        print_flag("training", of->norm.training);
        break;
    case LRN:
        print_operation("norm", "lrn", of->lrn.type, of->lrn.backward);
        print_shape(&of->lrn.shape, of->lrn.layout);
        print_size("window", of->lrn.options.window);
        break;
    case LINEAR:
        print_operation("linear", "linear", of->linear.precision, false);
        print_shape(&of->linear.shape, DENSE);
        print_size("units", of->linear.outputs);
        break;
    case RECURRENT: print_network(&of->network); break;
    case BF16_MATH:
        print_operation("math", isobit_bf16_function_name(of->bf16.function), ISOBIT_BF16, false);
        print_shape(&SHAPE(of->bf16.count), DENSE);
        break;
    }
    puts("}");
}
