#include "formulas/order.h"
#include "order/recurrent.h"

// The gradient of one sequence's state, and the largest that each unit has seen.
typedef struct carried {
    float *hidden, *cell, *peak;
} carried;

static unit unit_gradient(const plane *p, int formula, const step_record *r, int64_t index, float dhidden,
                          carried state) {
    const float dcell = state.cell[index];
    state.peak[index] = raise_peak(state.peak[index], fabsf(dhidden) + fabsf(dcell));
    const float threshold = gradient_threshold(state.peak[index]);
    const state_gradient next = {flush_below(dhidden, threshold), dcell, threshold};
    return gradient_of(formula, p->rules, unit_of(p, r, index), next);
}

static float *through_matrix(fixture *t, const stored_matrix *m, range outputs, const float *gradient) {
    float *dinputs = take_floats(t, m->inputs);
    order_multiply_transposed(m, outputs, gradient, dinputs);
    return dinputs;
}

static void through_cell(fixture *t, const plane *p, step_record *r, carried state) {
    const isobit_network_options *o = p->options;
    for (int64_t i = 0; i < o->projection; i++) r->doutput[i] = flush_subnormal(r->doutput[i]);
    const float *dunits =
        o->projection ? through_matrix(t, &p->projection, (range){0, o->projection}, r->doutput) : r->doutput;
    memset(state.hidden, 0, (size_t)o->projection * sizeof(float));
    for (int64_t i = 0; i < o->units; i++) {
        const unit d = unit_gradient(p, (int)o->cell, r, i, dunits[i], state);
        for (int preact = 0; preact < MAX_PREACTS; preact++) r->dpreacts[preact * o->units + i] = d.preact[preact];
        for (int which = 0; which < PEEPHOLES; which++) r->dpeepholes[which * o->units + i] = d.peephole[which];
        if (!o->projection) state.hidden[i] = d.hidden;
        state.cell[i] = d.cell;
        r->dattention += d.attention;
    }
}

static void through_reset(fixture *t, const plane *p, step_record *r, carried state) {
    const int64_t units = p->options->units;
    const float *dinner =
        through_matrix(t, &p->recurrent, gate_rows(p, GRU_CANDIDATE), r->dpreacts + GRU_CANDIDATE * units);
    for (int64_t i = 0; i < units; i++) {
        const unit d = unit_gradient(p, GRU_RESET_FORMULA, r, i, dinner[i], state);
        r->dpreacts[GRU_RESET * units + i] = d.preact[GRU_RESET];
        state.hidden[i] += d.hidden;
    }
}

static void step_back(fixture *t, const plane *p, step_record *r, const float *dy, carried state, float *dx) {
    const isobit_network_options *o = p->options;
    r->doutput = take_floats(t, hidden_size(o));
    r->dpreacts = take_floats(t, MAX_PREACTS * o->units);
    r->dpeepholes = take_floats(t, PEEPHOLES * o->units);
    for (int64_t i = 0; i < hidden_size(o); i++) r->doutput[i] = dy[i] + state.hidden[i];
    through_cell(t, p, r, state);
    if (o->cell == ISOBIT_GRU_RESET_FIRST) through_reset(t, p, r, state);
    for (int g = 0; g < GATES_OF(o->cell); g++)
        if (!takes_reset_state(p, g))
            order_multiply_transposed(&p->recurrent, gate_rows(p, g),
                                      r->dpreacts + recurrent_preact_of(p, g) * o->units, state.hidden);
    order_multiply_transposed(&p->input, (range){0, p->input.outputs}, r->dpreacts, dx);
}

// `gradients` has the layer's dy, and the gradient of this plane's state.
static void run_plane_back(fixture *t, const network_order *n, const plane *p, float_signals gradients, float *dx) {
    const isobit_network_options *o = n->options;
    for (int64_t sequence = 0; sequence < n->batch; sequence++) {
        const carried state = {gradients.hidden + sequence * hidden_size(o), gradients.cell + sequence * o->units,
                               take_floats(t, o->units)};
        for (int64_t taken = 0, length = length_of(n, sequence); taken < length; taken++) {
            const int64_t row = (p->reversed ? taken : length - 1 - taken) * n->batch + sequence;
            step_back(t, p, &p->records[row], gradients.sequence + row * output_size(o) + first_output(p), state,
                      dx + row * p->input.inputs);
        }
    }
}

static void add_vector(float *sums, const float *terms, int64_t count) {
    for (int64_t i = 0; i < count; i++) sums[i] += terms[i];
}

static void add_outer_product(float *sums, const float *dy, int64_t outputs, const float *x, int64_t inputs) {
    for (int64_t i = 0; i < outputs; i++)
        for (int64_t k = 0; k < inputs; k++) sums[i * inputs + k] = vec_fma(dy[i], x[k], sums[i * inputs + k]);
}

// Adds one row's term to the chain of every weight.
static void add_row(const plane *p, const step_record *r, const plane_weights *chains) {
    const int64_t units = p->options->units, hidden = p->recurrent.inputs;
    add_outer_product(chains->of[INPUT_MATRIX], r->dpreacts, p->input.outputs, r->x, p->input.inputs);
    add_outer_product(chains->of[PROJECTION], r->doutput, p->projection.outputs, r->inner, units);
    add_vector(chains->of[BIAS], r->dpreacts, p->input.outputs);
    add_vector(chains->of[PEEPHOLE], r->dpeepholes, PEEPHOLES * units);
    for (int g = 0; g < GATES_OF(p->options->cell); g++) {
        const float *dpreact = r->dpreacts + recurrent_preact_of(p, g) * units;
        add_outer_product(chains->of[RECURRENT_MATRIX] + g * units * hidden, dpreact, units,
                          takes_reset_state(p, g) ? r->inner : r->hidden, hidden);
        add_vector(chains->of[RECURRENT_BIAS] + g * units, dpreact, units);
    }
}

static void end_block(const plane *p, const plane_weights *chains, const plane_weights *totals) {
    for (weight_name name = 0; name < WEIGHT_NAMES; name++) {
        const matrix_size size = size_of_weight(p->options, p->input.inputs, name);
        add_vector(totals->of[name], chains->of[name], size.rows * size.columns);
        memset(chains->of[name], 0, (size_t)(size.rows * size.columns) * sizeof(float));
    }
}

// From the longest to the shortest, with ties in the order of the batch.
static int64_t *sorted_sequences(fixture *t, const network_order *n) {
    int64_t *sorted = take_memory(t, n->batch, sizeof *sorted), count = 0;
    for (int64_t length = n->steps; count < n->batch; length--)
        for (int64_t sequence = 0; sequence < n->batch; sequence++)
            if (length_of(n, sequence) == length) sorted[count++] = sequence;
    return sorted;
}

static void sum_weight_gradients(fixture *t, const network_order *n, const plane *p, const plane_weights *totals) {
    const plane_weights chains = zero_weights(t, p->options, p->input.inputs);
    const int64_t *sorted = sorted_sequences(t, n), capacity = imax(RECURRENT_CHAIN_ROWS, n->batch);
    for (int64_t taken = 0, block_rows = 0; taken < n->steps; taken++) {
        const int64_t step = p->reversed ? taken : n->steps - 1 - taken;
        int64_t running = 0;
        while (running < n->batch && length_of(n, sorted[running]) > step) running++;
        if (block_rows + running > capacity) end_block(p, &chains, totals), block_rows = 0;
        for (int64_t i = 0; i < running; i++) add_row(p, &p->records[step * n->batch + sorted[i]], &chains);
        block_rows += running;
    }
    end_block(p, &chains, totals);
}

void order_network_backward(fixture *t, const network_order *n, float_signals *gradients, plane_weights *dweights) {
    const int directions = directions_of(n->options);
    for (int first = (n->options->layers - 1) * directions; first >= 0; first -= directions) {
        // The second direction's chains go on from the first's.
        float *dx = take_floats(t, n->steps * n->batch * n->planes[first].input.inputs);
        for (int index = first; index < first + directions; index++) {
            const plane *p = &n->planes[index];
            run_plane_back(t, n, p, signals_of_plane(n, gradients, index), dx);
            dweights[index] = zero_weights(t, p->options, p->input.inputs);
            sum_weight_gradients(t, n, p, &dweights[index]);
        }
        gradients->sequence = dx;
    }
}
