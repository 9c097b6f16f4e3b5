#include "reference/recurrent.h"
#include "reference/activation.h"

// One direction of one layer, at one step.
typedef struct stepper {
    const isobit_network_options *o;
    isobit_weight_layout layout;
    const weight_arrays *weights;
    int direction;
    const double *x;
    double attention;
    double *hidden, *cell;
    double *inner, *next;
} stepper;

static double dot(const stepper *s, weight_name name, char gate, int64_t unit, const double *vector) {
    const weight_row row = find_weights(s->o, s->layout, s->weights, name, gate, unit);
    double sum = 0;
    for (int64_t k = 0; k < row.count; k++) sum += row.first[k * row.stride] * vector[k];
    return sum;
}

static double bias_of(const stepper *s, weight_name name, char gate, int64_t unit) {
    return dot(s, name, gate, unit, &(double){1});
}

static double from_input(const stepper *s, char gate, int64_t unit) {
    return dot(s, INPUT_MATRIX, gate, unit, s->x) + bias_of(s, BIAS, gate, unit);
}

static double from_state(const stepper *s, char gate, int64_t unit, const double *state) {
    return dot(s, RECURRENT_MATRIX, gate, unit, state) + bias_of(s, RECURRENT_BIAS, gate, unit);
}

static double activated(const stepper *s, int role, double sum) {
    return reference_activation(s->o->activations[s->direction][role], bounded(sum, -s->o->clip, s->o->clip));
}

static double gate_of(const stepper *s, int role, char gate, int64_t unit) {
    double sum = from_input(s, gate, unit) + from_state(s, gate, unit, s->hidden);
    if (s->o->peepholes && gate != 'g') sum += dot(s, PEEPHOLE, gate, unit, &s->cell[unit]);
    return activated(s, role, sum);
}

static double lstm_unit(const stepper *s, int64_t unit) {
    const double kept = gate_of(s, ISOBIT_FORGET_GATE, 'f', unit) * s->cell[unit];
    const double added = gate_of(s, ISOBIT_INPUT_GATE, 'i', unit) * gate_of(s, ISOBIT_CANDIDATE, 'g', unit);
    s->cell[unit] = bounded(kept + added, -s->o->cell_clip, s->o->cell_clip);
    return gate_of(s, ISOBIT_OUTPUT_GATE, 'o', unit) *
           reference_activation(s->o->activations[s->direction][ISOBIT_CELL_OUTPUT], s->cell[unit]);
}

static double gru_unit(const stepper *s, int64_t unit) {
    const double recalled = s->o->cell == ISOBIT_GRU
                                ? gate_of(s, ISOBIT_RESET_GATE, 'r', unit) * from_state(s, 'n', unit, s->hidden)
                                : from_state(s, 'n', unit, s->inner);
    const double update = (1 - s->attention) * gate_of(s, ISOBIT_UPDATE_GATE, 'z', unit);
    return update * s->hidden[unit] +
           (1 - update) * activated(s, ISOBIT_CANDIDATE, from_input(s, 'n', unit) + recalled);
}

static void take_step(const stepper *s) {
    const isobit_network_options *o = s->o;
    for (int64_t unit = 0; o->cell == ISOBIT_GRU_RESET_FIRST && unit < o->units; unit++)
        s->inner[unit] = gate_of(s, ISOBIT_RESET_GATE, 'r', unit) * s->hidden[unit];
    for (int64_t unit = 0; unit < o->units; unit++)
        s->next[unit] = o->cell == ISOBIT_RNN    ? gate_of(s, ISOBIT_CANDIDATE, 'h', unit)
                        : o->cell == ISOBIT_LSTM ? lstm_unit(s, unit)
                                                 : gru_unit(s, unit);
    for (int64_t i = 0; i < hidden_size(o); i++)
        s->hidden[i] = o->projection ? dot(s, PROJECTION, 0, i, s->next) : s->next[i];
}

static double *start_state(const double *initial, double *final, int64_t row, int64_t width) {
    for (int64_t i = row * width; i < (row + 1) * width; i++) final[i] = initial ? initial[i] : 0;
    return final + row * width;
}

// x is [length, inputs], with rows `stride` apart. It adds to y, [length, output_size].
static void run_direction(stepper *s, const network_reference *r, int64_t sequence, const double *x, int64_t stride,
                          double *y) {
    const int64_t length = r->lengths ? r->lengths[sequence] : r->steps;
    const bool reversed = s->direction == 1 || s->o->direction == ISOBIT_REVERSE;
    const int64_t first = s->o->direction == ISOBIT_BOTH_JOINED ? s->direction * hidden_size(s->o) : 0;
    for (int64_t taken = 0; taken < length; taken++) {
        const int64_t step = reversed ? length - 1 - taken : taken;
        s->x = x + step * stride;
        s->attention = r->attention ? r->attention[step * r->batch + sequence] : 0;
        take_step(s);
        for (int64_t i = 0; i < hidden_size(s->o); i++) y[step * output_size(s->o) + first + i] += s->hidden[i];
    }
}

void reference_sequence(fixture *t, const network_reference *r, int64_t sequence, signals in, signals out) {
    const isobit_network_options *o = r->options;
    const int64_t width = output_size(o);
    stepper s = {o, r->layout, .inner = take_doubles(t, o->units), .next = take_doubles(t, o->units)};
    const double *x = in.sequence + sequence * o->inputs;
    for (int layer = 0; layer < o->layers; layer++) {
        double *y = take_doubles(t, r->steps * width);
        for (s.direction = 0; s.direction < directions_of(o); s.direction++) {
            const int64_t plane = layer * directions_of(o) + s.direction, row = plane * r->batch + sequence;
            s.weights = &r->weights[plane];
            s.hidden = start_state(in.hidden, out.hidden, row, hidden_size(o));
            if (o->cell == ISOBIT_LSTM) s.cell = start_state(in.cell, out.cell, row, o->units);
            run_direction(&s, r, sequence, x, layer == 0 ? r->batch * o->inputs : width, y);
        }
        x = y;
    }
    for (int64_t step = 0; step < r->steps; step++)
        memcpy(out.sequence + (step * r->batch + sequence) * width, x + step * width, (size_t)width * sizeof(double));
}
