// Recurrent cells, one unit at a time, from their gates' pre-activations.
#pragma once

#include "formulas/activation.h"
#include "formulas/cell_rules.h"
#include "formulas/flush.h"

typedef struct unit {
    vec preact[MAX_PREACTS];
    vec hidden, cell; // Before the step.
    vec peephole[PEEPHOLES];
    vec attention; // The same for all of a row's units. Its gradient is the sum of theirs.
} unit;

// The state after the step.
typedef struct unit_state {
    vec hidden, cell;
} unit_state;

typedef struct state_gradient {
    vec hidden, cell;
    vec threshold; // Smaller gradients are flushed to zero.
} state_gradient;

// Passed as constants, these let the compiler remove every branch from a formula.
FORMULA cell_rules usual_rules(void) {
    const isobit_activation logistic = {ISOBIT_SIGMOID, 0, 0}, squash = {ISOBIT_TANH, 0, 0};
    const cell_rules usual = {{logistic, logistic, squash, logistic, squash}, 0, 0, false, false, false, true, true};
    return usual;
}

FORMULA vec bounded(cell_rules rules, vec x, float limit) { return rules.clips ? within(x, limit) : x; }

FORMULA vec unless_beyond(cell_rules rules, vec x, float limit, vec gradient) {
    return rules.clips ? vec_select(vec_abs(x) > limit, vec_splat(0.0f), gradient) : gradient;
}

typedef struct gate {
    vec value, slope;
} gate;

// A forward pass never looks at the slope, and the compiler drops it.
FORMULA gate eval_gate(cell_rules rules, int role, vec sum) {
    const vec input = role == ISOBIT_CELL_OUTPUT ? sum : bounded(rules, sum, rules.clip);
    const vec value = flush_tiny(activate_gate(rules.activation[role], input));
    const vec slope = gate_slope(rules.activation[role], input, value);
    const gate opened = {value, role == ISOBIT_CELL_OUTPUT ? slope : unless_beyond(rules, sum, rules.clip, slope)};
    return opened;
}

// The gradient of a gate's sum, where the gate multiplies `factor`.
FORMULA vec gate_gradient(gate g, vec factor, vec gradient, vec threshold) {
    return flush_below(flush_below(gradient * factor, threshold) * g.slope, threshold);
}

// The backward formulas return a `unit` of gradients. Its `hidden` is only what does not pass through a matrix.
FORMULA unit zero_unit(void) {
    const vec zero = vec_splat(0.0f);
    const unit u = {{zero, zero, zero, zero}, zero, zero, {zero, zero, zero}, zero};
    return u;
}

FORMULA unit_state rnn_step(cell_rules rules, unit u) {
    const unit_state next = {eval_gate(rules, ISOBIT_CANDIDATE, u.preact[0]).value, u.cell};
    return next;
}

FORMULA unit rnn_gradient(cell_rules rules, unit u, state_gradient next) {
    unit d = zero_unit();
    d.preact[0] = flush_below(next.hidden * eval_gate(rules, ISOBIT_CANDIDATE, u.preact[0]).slope, next.threshold);
    return d;
}

typedef struct lstm_gates {
    gate input, forget, candidate, output, squashed;
    vec unclipped, cell;
} lstm_gates;

// Adds what a peephole lets through, forward or backward.
FORMULA vec add_peephole(cell_rules rules, vec sum, vec weight, vec x) {
    return rules.peepholes ? vec_fma(weight, x, sum) : sum;
}

FORMULA lstm_gates eval_lstm_gates(cell_rules rules, unit u) {
    lstm_gates g;
    g.input =
        eval_gate(rules, ISOBIT_INPUT_GATE, add_peephole(rules, u.preact[LSTM_INPUT], u.peephole[PEEP_INPUT], u.cell));
    g.forget = eval_gate(rules, ISOBIT_FORGET_GATE,
                         add_peephole(rules, u.preact[LSTM_FORGET], u.peephole[PEEP_FORGET], u.cell));
    g.candidate = eval_gate(rules, ISOBIT_CANDIDATE, u.preact[LSTM_CANDIDATE]);
    g.unclipped = vec_fma(g.forget.value, u.cell, g.input.value * g.candidate.value);
    // Flushing the cell keeps a long silence from decaying into slow subnormals.
    g.cell = flush_tiny(bounded(rules, g.unclipped, rules.cell_clip));
    g.output = eval_gate(rules, ISOBIT_OUTPUT_GATE,
                         add_peephole(rules, u.preact[LSTM_OUTPUT], u.peephole[PEEP_OUTPUT], g.cell));
    g.squashed = eval_gate(rules, ISOBIT_CELL_OUTPUT, g.cell);
    return g;
}

FORMULA unit_state lstm_step(cell_rules rules, unit u) {
    const lstm_gates g = eval_lstm_gates(rules, u);
    const unit_state next = {flush_tiny(g.output.value * g.squashed.value), g.cell};
    return next;
}

FORMULA unit lstm_gradient(cell_rules rules, unit u, state_gradient next) {
    const lstm_gates g = eval_lstm_gates(rules, u);
    unit d = zero_unit();
    d.preact[LSTM_OUTPUT] = gate_gradient(g.output, g.squashed.value, next.hidden, next.threshold);
    vec cell = next.cell + gate_gradient(g.squashed, g.output.value, next.hidden, next.threshold);
    cell = add_peephole(rules, cell, u.peephole[PEEP_OUTPUT], d.preact[LSTM_OUTPUT]);
    cell = unless_beyond(rules, g.unclipped, rules.cell_clip, flush_below(cell, next.threshold));

    d.preact[LSTM_INPUT] = gate_gradient(g.input, g.candidate.value, cell, next.threshold);
    d.preact[LSTM_FORGET] = gate_gradient(g.forget, u.cell, cell, next.threshold);
    d.preact[LSTM_CANDIDATE] = gate_gradient(g.candidate, g.input.value, cell, next.threshold);
    d.cell = add_peephole(rules, cell * g.forget.value, u.peephole[PEEP_INPUT], d.preact[LSTM_INPUT]);
    d.cell = flush_below(add_peephole(rules, d.cell, u.peephole[PEEP_FORGET], d.preact[LSTM_FORGET]), next.threshold);
    d.peephole[PEEP_INPUT] = d.preact[LSTM_INPUT] * u.cell;
    d.peephole[PEEP_FORGET] = d.preact[LSTM_FORGET] * u.cell;
    d.peephole[PEEP_OUTPUT] = d.preact[LSTM_OUTPUT] * g.cell;
    return d;
}

// A projection's preact is its product.
FORMULA unit_state projection_step(unit u) {
    const unit_state next = {flush_subnormal(u.preact[0]), u.cell};
    return next;
}

FORMULA unit projection_gradient(state_gradient next) {
    unit d = zero_unit();
    d.preact[0] = next.hidden;
    return d;
}

// An AUGRU's update gate, or its gradient on the way back.
FORMULA vec attended(cell_rules rules, unit u, vec x) { return rules.attends ? (1.0f - u.attention) * x : x; }

// What both GRUs do once the candidate's sum is complete. For the reset-first GRU that is all that is left.
FORMULA unit_state gru_blend_step(cell_rules rules, unit u) {
    const vec update = attended(rules, u, eval_gate(rules, ISOBIT_UPDATE_GATE, u.preact[GRU_UPDATE]).value);
    const vec candidate = eval_gate(rules, ISOBIT_CANDIDATE, u.preact[GRU_CANDIDATE]).value;
    const unit_state next = {flush_tiny(vec_fma(update, u.hidden, (1.0f - update) * candidate)), u.cell};
    return next;
}

FORMULA unit gru_blend_gradient(cell_rules rules, unit u, state_gradient next) {
    const gate update = eval_gate(rules, ISOBIT_UPDATE_GATE, u.preact[GRU_UPDATE]);
    const gate candidate = eval_gate(rules, ISOBIT_CANDIDATE, u.preact[GRU_CANDIDATE]);
    unit d = zero_unit();
    const vec kept = attended(rules, u, update.value), change = u.hidden - candidate.value;
    d.preact[GRU_UPDATE] = gate_gradient(update, attended(rules, u, change), next.hidden, next.threshold);
    d.preact[GRU_CANDIDATE] = gate_gradient(candidate, 1.0f - kept, next.hidden, next.threshold);
    d.hidden = next.hidden * kept;
    d.attention = -flush_below(next.hidden * change, next.threshold) * update.value;
    return d;
}

FORMULA unit gru_apply_reset(unit u, gate reset) {
    u.preact[GRU_CANDIDATE] = vec_fma(reset.value, u.preact[GRU_RECURRENT], u.preact[GRU_CANDIDATE]);
    return u;
}

FORMULA unit_state gru_step(cell_rules rules, unit u) {
    return gru_blend_step(rules, gru_apply_reset(u, eval_gate(rules, ISOBIT_RESET_GATE, u.preact[GRU_RESET])));
}

FORMULA unit gru_gradient(cell_rules rules, unit u, state_gradient next) {
    const gate reset = eval_gate(rules, ISOBIT_RESET_GATE, u.preact[GRU_RESET]);
    unit d = gru_blend_gradient(rules, gru_apply_reset(u, reset), next);
    d.preact[GRU_RESET] = gate_gradient(reset, u.preact[GRU_RECURRENT], d.preact[GRU_CANDIDATE], next.threshold);
    d.preact[GRU_RECURRENT] = flush_below(d.preact[GRU_CANDIDATE] * reset.value, next.threshold);
    return d;
}

// The reset-first GRU's r·h, which its candidate's matrix then multiplies.
FORMULA unit_state gru_reset_step(cell_rules rules, unit u) {
    const unit_state next = {flush_tiny(eval_gate(rules, ISOBIT_RESET_GATE, u.preact[GRU_RESET]).value * u.hidden),
                             u.cell};
    return next;
}

FORMULA unit gru_reset_gradient(cell_rules rules, unit u, state_gradient next) {
    const gate reset = eval_gate(rules, ISOBIT_RESET_GATE, u.preact[GRU_RESET]);
    unit d = zero_unit();
    d.preact[GRU_RESET] = gate_gradient(reset, u.hidden, next.hidden, next.threshold);
    d.hidden = next.hidden * reset.value;
    return d;
}

// A formula by its number, which cell_rules.h explains.
FORMULA unit_state step_of(int formula, cell_rules rules, unit u) {
    switch (formula) {
    case ISOBIT_RNN: return rnn_step(rules, u);
    case ISOBIT_LSTM: return lstm_step(rules, u);
    case ISOBIT_GRU: return gru_step(rules, u);
    case ISOBIT_GRU_RESET_FIRST: return gru_blend_step(rules, u);
    default: return gru_reset_step(rules, u);
    }
}

FORMULA unit gradient_of(int formula, cell_rules rules, unit u, state_gradient next) {
    switch (formula) {
    case ISOBIT_RNN: return rnn_gradient(rules, u, next);
    case ISOBIT_LSTM: return lstm_gradient(rules, u, next);
    case ISOBIT_GRU: return gru_gradient(rules, u, next);
    case ISOBIT_GRU_RESET_FIRST: return gru_blend_gradient(rules, u, next);
    default: return gru_reset_gradient(rules, u, next);
    }
}
