#include "order/recurrent.h"

matrix_size size_of_weight(const isobit_network_options *o, int64_t inputs, weight_name name) {
    const int64_t rows = GATES_OF(o->cell) * o->units;
    switch (name) {
    case INPUT_MATRIX: return (matrix_size){rows, inputs};
    case RECURRENT_MATRIX: return (matrix_size){rows, hidden_size(o)};
    case PEEPHOLE: return (matrix_size){PEEPHOLES * o->units, 1};
    case PROJECTION: return (matrix_size){o->projection, o->units};
    default: return (matrix_size){rows, 1};
    }
}

plane_weights zero_weights(fixture *t, const isobit_network_options *o, int64_t inputs) {
    plane_weights zeros;
    for (weight_name name = 0; name < WEIGHT_NAMES; name++) {
        const matrix_size size = size_of_weight(o, inputs, name);
        zeros.of[name] = take_floats(t, size.rows * size.columns);
    }
    return zeros;
}

static float *copy_of(fixture *t, const float *values, int64_t count) {
    return memcpy(take_floats(t, count), values, (size_t)count * sizeof(float));
}

static float *flushed(float *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) values[i] = flush_subnormal(values[i]);
    return values;
}

static plane load_plane(fixture *t, const network_order *n, int side, int64_t inputs, const plane_weights *w) {
    const isobit_network_options *o = n->options;
    const weight_format format = {o->precision, .flushes = true, .static_scale = o->static_scale,
                                  .static_shift = o->static_shift};
    const int64_t units = o->units, rows = GATES_OF(o->cell) * units;
    plane p = {o,
               {.clip = o->clip,
                .cell_clip = o->cell_clip,
                .clips = isfinite(o->clip) || isfinite(o->cell_clip),
                .peepholes = o->peepholes,
                .attends = n->attention},
               side,
               .reversed = side == 1 || o->direction == ISOBIT_REVERSE};
    memcpy(p.rules.activation, o->activations[side], sizeof p.rules.activation);
    p.input = order_store_matrix(t, format, rows, inputs, w->of[INPUT_MATRIX]);
    p.recurrent = order_store_matrix(t, format, rows, hidden_size(o), w->of[RECURRENT_MATRIX]);
    p.projection = order_store_matrix(t, format, o->projection, units, w->of[PROJECTION]);
    p.peepholes = flushed(copy_of(t, w->of[PEEPHOLE], PEEPHOLES * units), PEEPHOLES * units);
    p.bias = take_floats(t, MAX_PREACTS * units);
    for (int g = 0; g < GATES_OF(o->cell); g++) {
        for (int64_t i = 0; i < units; i++) {
            p.bias[g * units + i] += w->of[BIAS][g * units + i];
            p.bias[recurrent_preact_of(&p, g) * units + i] += w->of[RECURRENT_BIAS][g * units + i];
        }
    }
    flushed(p.bias, MAX_PREACTS * units);
    p.records = take_memory(t, n->steps * n->batch, sizeof *p.records);
    return p;
}

// Each preact is one chain: the bias, then W·x, then R·h.
static void compute_preacts(const plane *p, const step_record *r) {
    const int64_t units = p->options->units;
    order_multiply(&p->input, (range){0, p->input.outputs}, r->x, r->preacts);
    for (int g = 0; g < GATES_OF(p->options->cell); g++)
        if (!takes_reset_state(p, g))
            order_multiply(&p->recurrent, gate_rows(p, g), r->hidden, r->preacts + recurrent_preact_of(p, g) * units);
    if (p->options->cell != ISOBIT_GRU_RESET_FIRST) return;
    for (int64_t i = 0; i < units; i++) r->inner[i] = gru_reset_step(p->rules, unit_of(p, r, i)).hidden;
    order_multiply(&p->recurrent, gate_rows(p, GRU_CANDIDATE), r->inner, r->preacts + GRU_CANDIDATE * units);
}

static step_record take_step(fixture *t, const plane *p, const float *x, float attention, float *hidden, float *cell) {
    const isobit_network_options *o = p->options;
    const step_record r = {flushed(copy_of(t, x, p->input.inputs), p->input.inputs),
                           flushed(copy_of(t, hidden, hidden_size(o)), hidden_size(o)),
                           flushed(copy_of(t, cell, o->units), o->units),
                           copy_of(t, p->bias, MAX_PREACTS * o->units),
                           .inner = take_floats(t, o->units),
                           .attention = attention};
    compute_preacts(p, &r);
    for (int64_t i = 0; i < o->units; i++) {
        const unit_state next = step_of((int)o->cell, p->rules, unit_of(p, &r, i));
        (o->projection ? r.inner : hidden)[i] = next.hidden;
        cell[i] = next.cell;
    }
    memset(hidden, 0, (size_t)o->projection * sizeof(float));
    order_multiply(&p->projection, (range){0, o->projection}, r.inner, hidden);
    flushed(hidden, o->projection);
    return r;
}

// `values` has the layer's x, and this plane's state.
static void run_plane(fixture *t, const network_order *n, const plane *p, float_signals values, float *y) {
    const isobit_network_options *o = n->options;
    const bool added = p->side == 1 && o->direction == ISOBIT_BOTH_SUMMED;
    for (int64_t sequence = 0; sequence < n->batch; sequence++) {
        float *hidden = values.hidden + sequence * hidden_size(o), *cell = values.cell + sequence * o->units;
        for (int64_t taken = 0, length = length_of(n, sequence); taken < length; taken++) {
            const int64_t row = (p->reversed ? length - 1 - taken : taken) * n->batch + sequence;
            p->records[row] = take_step(t, p, values.sequence + row * p->input.inputs,
                                        n->attention ? n->attention[row] : 0, hidden, cell);
            float *output = y + row * output_size(o) + first_output(p);
            for (int64_t i = 0; i < hidden_size(o); i++) output[i] = added ? output[i] + hidden[i] : hidden[i];
        }
    }
}

void order_network(fixture *t, network_order *n, const plane_weights *weights, float_signals *values) {
    const isobit_network_options *o = n->options;
    n->planes = take_memory(t, o->layers * directions_of(o), sizeof *n->planes);
    for (int layer = 0; layer < o->layers; layer++) {
        float *y = take_floats(t, n->steps * n->batch * output_size(o));
        for (int side = 0; side < directions_of(o); side++) {
            const int index = layer * directions_of(o) + side;
            n->planes[index] = load_plane(t, n, side, layer ? output_size(o) : o->inputs, &weights[index]);
            run_plane(t, n, &n->planes[index], signals_of_plane(n, values, index), y);
        }
        values->sequence = y;
    }
}
