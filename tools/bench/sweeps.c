// Sizes are spread evenly on a log scale, and are as often odd as round. A case that is too large is drawn again.
#include "bench/workloads.h"

#include <stdio.h>

static const int64_t max_elements = 1 << 23, max_multiply_adds = (int64_t)1 << 31;

// A round size has at most two bits set, next to each other, like 64 and 96.
static int64_t draw_size(fixture *t, int64_t least, int64_t most) {
    const double place = draw_bits(t) * 0x1p-32;
    const int64_t size = (int64_t)((double)least * pow((double)(most + 1) / (double)least, place));
    const int64_t unit = imax(((int64_t)1 << FLOOR_LOG2(size)) / 2, 1);
    return iclamp(one_in(t, 2) ? size | 1 : round_up(size - unit / 2, unit), least, most);
}

static shape draw_rows(fixture *t) {
    for (;;) {
        const int64_t rows = draw_size(t, 1, 100000), columns = draw_size(t, 4, 16384);
        if (rows * columns <= max_elements) return SHAPE(rows, columns);
    }
}

// No library will find the statistics of a single value.
static shape draw_images(fixture *t, bool per_sample) {
    for (;;) {
        const int64_t batch = draw_size(t, 1, 64), channels = draw_size(t, 1, 2048), positions = draw_size(t, 1, 50000);
        int64_t height = (int64_t)sqrt((double)positions);
        while (positions % height) height--;
        if (batch * channels * positions <= max_elements && positions * (per_sample ? 1 : batch) > 1)
            return SHAPE(batch, channels, height, positions / height);
    }
}

static workload draw_norm(fixture *t, isobit_type type, bool backward, int block) {
    enum { BATCH_TRAINING = BATCH + 1, LOCAL_RESPONSE };
    const int kind = draw(t, block ? GROUP : LAYER, LOCAL_RESPONSE);
    if (kind <= RMS) return norm_workload((norm_config){kind, type, draw_rows(t), .backward = backward});
    shape images = draw_images(t, kind == GROUP || kind == INSTANCE);
    images.block = block;
    const arrangement layout = block ? DENSE : draw(t, DENSE, CHANNELS_LAST);
    if (kind == LOCAL_RESPONSE) return lrn_workload((lrn_config){.type = type, images, layout, .backward = backward});
    int64_t groups = kind == GROUP ? draw_size(t, 1, 32) : 0;
    while (groups && images.size[1] % groups) groups--;
    return norm_workload((norm_config){(norm_kind)imin(kind, BATCH), type, images, layout, .groups = groups,
                                       .training = kind == BATCH_TRAINING, .backward = backward});
}

static workload draw_linear(fixture *t, isobit_type precision) {
    for (;;) {
        const int64_t m = draw_size(t, 1, 1024), k = draw_size(t, 8, 4096), n = draw_size(t, 8, 4096);
        if (m * k * n <= max_multiply_adds) return linear_workload(m, k, n, precision);
    }
}

static workload draw_network(fixture *t, isobit_cell cell, isobit_type precision, bool backward) {
    for (;;) {
        const int64_t inputs = draw_size(t, 1, 2048), units = draw_size(t, 1, 2048);
        const int64_t batch = draw_size(t, 1, 256), steps = draw_size(t, 1, 2000);
        network_config c = {isobit_network_defaults(cell, inputs, units), steps, batch, .backward = backward};
        c.options.precision = precision;
        c.options.direction = one_in(t, 4) ? ISOBIT_BOTH_JOINED : ISOBIT_FORWARD;
        const int64_t rows = steps * batch * directions_of(&c.options),
                      weights = gates_of(cell) * units * (inputs + units);
        if (rows * weights * (backward ? 3 : 1) <= max_multiply_adds && rows * (inputs + units) <= max_elements)
            return network_workload("", c);
    }
}

static isobit_cell draw_cell(fixture *t) { return (isobit_cell[]){ISOBIT_RNN, ISOBIT_LSTM, ISOBIT_GRU}[draw(t, 0, 2)]; }

static workload norms_forward(fixture *t) { return draw_norm(t, ISOBIT_F32, false, 0); }
static workload norms_backward(fixture *t) { return draw_norm(t, ISOBIT_F32, true, 0); }
static workload norms_16_bit(fixture *t) { return draw_norm(t, draw(t, ISOBIT_BF16, ISOBIT_F16), false, 0); }
static workload inference(fixture *t) { return draw_network(t, draw_cell(t), ISOBIT_F32, false); }
static workload training(fixture *t) { return draw_network(t, draw_cell(t), ISOBIT_F32, true); }
static workload linear(fixture *t) { return draw_linear(t, ISOBIT_F32); }

static workload norms_blocked(fixture *t) {
    const int block = draw_block(t);
    return draw_norm(t, ISOBIT_F32, one_in(t, 2), block);
}

// The LSTM is the only cell that all the peers have in int8.
static workload int8(fixture *t) {
    return one_in(t, 2) ? draw_linear(t, ISOBIT_I8) : draw_network(t, ISOBIT_LSTM, ISOBIT_I8, false);
}

static workload narrow_weights(fixture *t) {
    const isobit_type precision = draw(t, ISOBIT_BF16, ISOBIT_I8);
    workload made = one_in(t, 2) ? draw_linear(t, precision) : draw_network(t, draw_cell(t), precision, false);
    made.versus_f32 = true;
    return made;
}

static const struct {
    const char *name;
    workload (*draw)(fixture *t);
} sweeps[] = {{"norms-forward", norms_forward},
              {"norms-backward", norms_backward},
              {"norms-16-bit", norms_16_bit},
              {"recurrent-inference", inference},
              {"recurrent-training", training},
              {"linear-f32", linear},
              {"layers-int8", int8},
              {"narrow-weights", narrow_weights},
              {"norms-blocked", norms_blocked}};

const workload *swept_workloads(int seed) {
    static workload list[COUNT_OF(sweeps) * SWEEP_CASES + 1];
    workload *next = list;
    for (int sweep = 0; sweep < COUNT_OF(sweeps); sweep++) {
        fixture t = {.random = mix(mix(0, (uint64_t)seed), (uint64_t)sweep)};
        for (int index = 0; index < SWEEP_CASES; index++, next++) {
            const workload drawn = sweeps[sweep].draw(&t);
            *next = drawn;
            next->sweep = sweeps[sweep].name;
            next->planned = true;
            (void)snprintf(next->name, sizeof next->name, "%s #%d %.64s", next->sweep, index, drawn.name);
        }
    }
    return list;
}
