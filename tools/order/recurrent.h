// The order of a recurrent network's arithmetic.
#pragma once

#include "formulas/cell.h"
#include "order/gemm.h"
#include "reference/recurrent.h"

// One direction of one layer, or its gradients. Matrices are [outputs][inputs], and gates and peepholes are in the
// order of cell_rules.h. What the network lacks is zero.
typedef struct plane_weights {
    float *of[WEIGHT_NAMES];
} plane_weights;

typedef struct matrix_size {
    int64_t rows, columns;
} matrix_size;

// In a plane that has so many inputs. A vector has one column.
matrix_size size_of_weight(const isobit_network_options *o, int64_t inputs, weight_name name);
plane_weights zero_weights(fixture *t, const isobit_network_options *o, int64_t inputs);

// x or y as [steps][batch][·], and the state as [planes][batch][·]. Or their gradients.
typedef struct float_signals {
    float *sequence, *hidden, *cell;
} float_signals;

// What one step of one sequence started from, and what backward finds for it.
typedef struct step_record {
    float *x, *hidden, *cell, *preacts;
    float *inner; // What a second matrix multiplies: r·h, or an LSTM's output before its projection.
    float *dpreacts, *dpeepholes, *doutput;
    float attention, dattention;
} step_record;

// A *plane* is one direction of one layer.
typedef struct plane {
    const isobit_network_options *options;
    cell_rules rules;
    int side;
    bool reversed;
    stored_matrix input, recurrent, projection;
    float *bias, *peepholes; // [preacts][units] and [PEEPHOLES][units]
    step_record *records;    // [steps][batch]
} plane;

typedef struct network_order {
    const isobit_network_options *options;
    int64_t steps, batch;
    const int64_t *lengths; // May be NULL.
    const float *attention; // [steps][batch], if the GRU is an AUGRU.
    plane *planes;          // Forward makes them.
} network_order;

// Each takes the state that it starts from, and leaves in its place the state that it ends with. It replaces x with y,
// or dy with dx.
void order_network(fixture *t, network_order *n, const plane_weights *weights, float_signals *values);
void order_network_backward(fixture *t, const network_order *n, float_signals *gradients, plane_weights *dweights);

static inline int64_t length_of(const network_order *n, int64_t sequence) {
    return n->lengths ? n->lengths[sequence] : n->steps;
}

static inline range gate_rows(const plane *p, int g) { return (range){g * p->options->units, p->options->units}; }

// The preact that a gate's R·h adds to. Its W·x adds to the one with the gate's own number.
static inline int64_t recurrent_preact_of(const plane *p, int g) {
    return p->options->cell == ISOBIT_GRU && g == GRU_CANDIDATE ? GRU_RECURRENT : g;
}

// Whether a gate's R multiplies r·h instead of h.
static inline bool takes_reset_state(const plane *p, int g) {
    return p->options->cell == ISOBIT_GRU_RESET_FIRST && g == GRU_CANDIDATE;
}

// Where a plane's output starts in a row of y.
static inline int64_t first_output(const plane *p) {
    return p->options->direction == ISOBIT_BOTH_JOINED ? p->side * hidden_size(p->options) : 0;
}

// The formulas' view of one unit at one step.
static inline unit unit_of(const plane *p, const step_record *r, int64_t index) {
    const int64_t units = p->options->units;
    unit u = zero_unit();
    for (int i = 0; i < PREACTS_OF(p->options->cell); i++) u.preact[i] = r->preacts[i * units + index];
    for (int i = 0; i < PEEPHOLES; i++) u.peephole[i] = p->peepholes[i * units + index];
    if (!HAS_CELL_STATE(p->options->cell)) u.hidden = r->hidden[index];
    u.cell = r->cell[index];
    u.attention = r->attention;
    return u;
}

static inline float_signals signals_of_plane(const network_order *n, const float_signals *all, int index) {
    return (float_signals){all->sequence, all->hidden + index * n->batch * hidden_size(n->options),
                           all->cell + index * n->batch * n->options->units};
}
