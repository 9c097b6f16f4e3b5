// A recurrent node as the standard writes it, one step at a time.
#include "formulas/cell_rules.h"
#include "graph/loops.h"
#include "onnx/operators/activations.h"
#include "onnx/operators/recurrent.h"

// One direction.
typedef struct stepper {
    graph *g;
    const recurrent_node *r;
    int side;
    value lengths, hidden, cell;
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

static value peephole_gate(const stepper *s, value x, int gate) {
    const value sum = sum_of(s, x, gate);
    return gate_of(
        s, 0, is_present(s->r->peephole) ? multiply_add(s->g, part_of(s, s->r->peephole, gate), s->cell, sum) : sum);
}

static void lstm_step(stepper *s, value x) {
    enum { INPUT, OUTPUT, FORGET, CANDIDATE };
    graph *g = s->g;
    const value input_gate = peephole_gate(s, x, INPUT);
    const value forget_gate = s->r->couples_gates ? sub(g, real(g, 1), input_gate) : peephole_gate(s, x, FORGET);
    s->cell = multiply_add(g, forget_gate, s->cell, mul(g, input_gate, gate_of(s, 1, sum_of(s, x, CANDIDATE))));
    s->hidden = mul(g, peephole_gate(s, x, OUTPUT), apply(g, s->r->functions[s->side][2], s->cell));
}

static void gru_step(stepper *s, value x) {
    enum { UPDATE, RESET, CANDIDATE };
    graph *g = s->g;
    const value update = gate_of(s, 0, sum_of(s, x, UPDATE)), reset = gate_of(s, 0, sum_of(s, x, RESET));
    const value gated_state = s->r->options.cell == ISOBIT_GRU ? mul(g, reset, from_state(s, s->hidden, CANDIDATE))
                                                               : from_state(s, mul(g, reset, s->hidden), CANDIDATE);
    const value candidate = gate_of(s, 1, add(g, from_input(s, x, CANDIDATE), gated_state));
    s->hidden = multiply_add(g, update, s->hidden, mul(g, sub(g, real(g, 1), update), candidate));
}

// The values of the loop over time.
enum { HIDDEN, CELL, Y };
enum { STATES = Y };

static bool runs_backwards(const stepper *s) { return s->side == 1 || s->r->options.direction == ISOBIT_REVERSE; }

// A sequence that is not running keeps its state, and outputs zero.
static void lower_step(void *work, value iteration, value *values) {
    stepper *s = work;
    graph *g = s->g;
    const recurrent_node *r = s->r;
    const value time = runs_backwards(s) ? sub(g, integer(g, r->x.shape[0] - 1), iteration) : iteration;
    const value x = isobit_take(g, r->x, 0, time);
    const value running =
        is_present(s->lengths) ? along_axis(g, less(g, time, s->lengths), 0, 2) : isobit_scalar(g, ISOBIT_BOOL, 1);
    s->hidden = values[HIDDEN];
    s->cell = values[CELL];
    if (r->options.cell == ISOBIT_LSTM) {
        lstm_step(s, x);
    } else if (r->options.cell == ISOBIT_RNN) {
        s->hidden = gate_of(s, 0, sum_of(s, x, 0));
    } else {
        gru_step(s, x);
    }
    values[Y] = where(g, running, s->hidden, real(g, 0));
    values[HIDDEN] = where(g, running, s->hidden, values[HIDDEN]);
    if (r->options.cell == ISOBIT_LSTM) values[CELL] = where(g, running, s->cell, values[CELL]);
}

// Replaces the states by the final ones, and returns y[steps, batch, units].
static value run_direction(stepper *s, value *values) {
    graph *g = s->g;
    const int64_t steps = s->r->x.shape[0];
    if (steps == 0 || is_empty(values[HIDDEN]))
        return isobit_new_value(g, ISOBIT_F32, joined(g, DIMS(steps), dims_of(values[HIDDEN])));
    if (is_present(s->r->lengths)) s->lengths = isobit_checked_lengths(g, s->r->lengths, steps);
    const loop_request request = {steps, NO_CONDITION, STATES, 1, lower_step, s};
    if (s->r->is_streamed || !isobit_roll_loop(g, &request, values)) {
        value *parts = NEW(&g->memory, value, steps);
        for (int64_t step = 0; step < steps; step++) {
            lower_step(s, integer(g, step), values);
            parts[step] = unsqueezed(g, values[Y], 0);
        }
        values[Y] = isobit_concat(g, parts, steps, 0);
    }
    return runs_backwards(s) ? reversed(values[Y], 0) : values[Y];
}

recurrent_results isobit_lower_recurrent_steps(graph *g, const recurrent_node *r) {
    const value zeros = isobit_broadcast(g, real(g, 0), DIMS(r->x.shape[1], r->options.units));
    value y[2], hidden[2], cell[2];
    for (int side = 0; side < r->directions; side++) {
        value values[STATES + 1] = {is_present(r->hidden) ? selected(r->hidden, 0, side) : zeros,
                                    is_present(r->cell) ? selected(r->cell, 0, side) : zeros};
        y[side] = unsqueezed(g, run_direction(&(stepper){g, r, .side = side}, values), 1);
        hidden[side] = unsqueezed(g, values[HIDDEN], 0);
        cell[side] = unsqueezed(g, values[CELL], 0);
    }
    return (recurrent_results){isobit_concat(g, y, r->directions, 1), isobit_concat(g, hidden, r->directions, 0),
                               isobit_concat(g, cell, r->directions, 0)};
}
