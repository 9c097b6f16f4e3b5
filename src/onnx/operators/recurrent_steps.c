// A recurrent node as the standard writes it, one step at a time.
#include "formulas/cell_rules.h"
#include "onnx/operators/activations.h"
#include "onnx/operators/recurrent.h"

// One direction.
typedef struct stepper {
    graph *g;
    const recurrent_node *r;
    int side;
    value hidden, cell;
} stepper;

static value apply(graph *g, gate_function f, value x) {
    switch (f.kind) {
    case ISOBIT_SIGMOID: return unary(g, OP_SIGMOID, x);
    case ISOBIT_TANH: return unary(g, OP_TANH, x);
    case ISOBIT_RELU: return unary(g, OP_RELU, x);
    case ISOBIT_LEAKY_RELU: return binary(g, OP_PRELU, x, real(g, f.alpha));
    case ISOBIT_AFFINE: return affine_of(g, x, f.alpha, f.beta);
    case ISOBIT_HARD_SIGMOID: return hard_sigmoid(g, x, f.alpha, f.beta);
    case THRESHOLDED_RELU: return thresholded_relu(g, x, f.alpha);
    case SCALED_TANH: return mul(g, unary(g, OP_TANH, mul(g, x, real(g, f.beta))), real(g, f.alpha));
    case ELU: return elu(g, x, f.alpha);
    case SOFTSIGN: return softsign(g, x);
    default: return softplus(g, x);
    }
}

static value gate_of(const stepper *s, int function, value sum) {
    const float clip = s->r->options.clip;
    return apply(s->g, s->r->functions[s->side][function], isinf(clip) ? sum : clamped(s->g, sum, -clip, clip));
}

// One gate's part of a tensor whose first axis is the direction.
static value part_of(const stepper *s, value whole, int gate) {
    return is_present(whole) ? sliced(selected(whole, 0, s->side), 0, gate * s->r->options.units, s->r->options.units)
                             : whole;
}

static value from_input(const stepper *s, value x, int gate) {
    return isobit_matmul(s->g, x, moved(part_of(s, s->r->input, gate), 0, 1), part_of(s, s->r->bias, gate));
}

static value from_state(const stepper *s, value hidden, int gate) {
    return isobit_matmul(s->g, hidden, moved(part_of(s, s->r->recurrent, gate), 0, 1),
                         part_of(s, s->r->bias, GATES_OF(s->r->options.cell) + gate));
}

static value sum_of(const stepper *s, value x, int gate) {
    return add(s->g, from_input(s, x, gate), from_state(s, s->hidden, gate));
}

static value peeping_gate(const stepper *s, value x, int gate) {
    const value sum = sum_of(s, x, gate);
    return gate_of(
        s, 0, is_present(s->r->peephole) ? multiply_add(s->g, part_of(s, s->r->peephole, gate), s->cell, sum) : sum);
}

static void lstm_step(stepper *s, value x) {
    enum { INPUT, OUTPUT, FORGET, CANDIDATE };
    graph *g = s->g;
    const value admitted = peeping_gate(s, x, INPUT);
    const value kept = s->r->couples_gates ? sub(g, real(g, 1), admitted) : peeping_gate(s, x, FORGET);
    s->cell = multiply_add(g, kept, s->cell, mul(g, admitted, gate_of(s, 1, sum_of(s, x, CANDIDATE))));
    s->hidden = mul(g, peeping_gate(s, x, OUTPUT), apply(g, s->r->functions[s->side][2], s->cell));
}

static void gru_step(stepper *s, value x) {
    enum { UPDATE, RESET, CANDIDATE };
    graph *g = s->g;
    const value update = gate_of(s, 0, sum_of(s, x, UPDATE)), reset = gate_of(s, 0, sum_of(s, x, RESET));
    const value recalled = s->r->options.cell == ISOBIT_GRU ? mul(g, reset, from_state(s, s->hidden, CANDIDATE))
                                                            : from_state(s, mul(g, reset, s->hidden), CANDIDATE);
    const value candidate = gate_of(s, 1, add(g, from_input(s, x, CANDIDATE), recalled));
    s->hidden = multiply_add(g, update, s->hidden, mul(g, sub(g, real(g, 1), update), candidate));
}

// Writes y[steps, batch, units]. A sequence that is not running keeps its state, and outputs zero.
static void run_direction(stepper *s, value y) {
    graph *g = s->g;
    const recurrent_node *r = s->r;
    const int64_t steps = r->x.shape[0];
    const value lengths = is_present(r->lengths) ? isobit_checked_lengths(g, r->lengths, steps) : NO_VALUE;
    for (int64_t taken = 0; taken < steps; taken++) {
        const int64_t time = s->side == 1 || r->options.direction == ISOBIT_REVERSE ? steps - 1 - taken : taken;
        const value x = selected(r->x, 0, time);
        const value running = is_present(lengths) ? along_axis(g, less(g, integer(g, time), lengths), 0, 2)
                                                  : isobit_scalar(g, ISOBIT_BOOL, 1);
        const stepper before = *s;
        if (r->options.cell == ISOBIT_LSTM) {
            lstm_step(s, x);
        } else if (r->options.cell == ISOBIT_RNN) {
            s->hidden = gate_of(s, 0, sum_of(s, x, 0));
        } else {
            gru_step(s, x);
        }
        isobit_copy(g, selected(y, 0, time), where(g, running, s->hidden, real(g, 0)));
        s->hidden = where(g, running, s->hidden, before.hidden);
        s->cell = where(g, running, s->cell, before.cell);
    }
}

recurrent_results isobit_unroll_recurrent(graph *g, const recurrent_node *r) {
    const dims state = DIMS(r->x.shape[1], r->options.units);
    const value y = isobit_new_value(g, ISOBIT_F32, joined(g, DIMS(r->x.shape[0], r->directions), state)),
                zeros = isobit_broadcast(g, real(g, 0), state);
    const value sources[] = {r->x, r->input, r->recurrent, r->bias, r->peephole, r->lengths, r->hidden, r->cell};
    for (int i = 0; i < COUNT_OF(sources); i++) isobit_depend(y, sources[i]);
    value hidden[2], cell[2];
    for (int side = 0; side < r->directions; side++) {
        stepper s = {g, r, side, is_present(r->hidden) ? selected(r->hidden, 0, side) : zeros,
                     is_present(r->cell) ? selected(r->cell, 0, side) : zeros};
        if (!is_empty(y)) run_direction(&s, selected(y, 1, side));
        hidden[side] = unsqueezed(g, s.hidden, 0);
        cell[side] = unsqueezed(g, s.cell, 0);
    }
    return (recurrent_results){y, isobit_concat(g, hidden, r->directions, 0), isobit_concat(g, cell, r->directions, 0)};
}
