// One recurrent layer, as a back end sees it. Stacks and the frameworks' layouts have been taken care of.
#pragma once

#include "formulas/cell_rules.h"
#include "ops/weights.h"

#include <isobit/recurrent.h>

typedef struct layer_spec {
    isobit_cell cell;
    isobit_type precision;
    int gates, preacts; // W·x adds to the first `gates` preacts, and R·h to the last. See cell_rules.h.
    int64_t inputs, units;
    int64_t outputs; // The size of the hidden state.
    bool projected, tf32;
    float static_scale, static_shift;
    cell_rules rules[2];
} layer_spec;

static inline int first_recurrent_preact(const layer_spec *spec) { return spec->preacts - spec->gates; }

// The preact that a gate's R·h adds to. Its W·x adds to the one with the gate's own number.
static inline int recurrent_preact(const layer_spec *spec, int gate) {
    return gate < first_recurrent_preact(spec) ? gate + spec->gates : gate;
}

// The peepholes' gradients follow the preacts', and so does each unit's part in the attention's.
static inline int gradient_preacts(const layer_spec *spec) {
    return spec->preacts + (spec->rules[0].peepholes ? PEEPHOLES : 0) + spec->rules[0].attends;
}

static inline int64_t cell_width(const layer_spec *spec) { return HAS_CELL_STATE(spec->cell) ? spec->units : 0; }

// Whether a step has an *inner* value, which a second matrix multiplies: r·h, or an LSTM's output before its
// projection.
static inline bool has_inner(const layer_spec *spec) { return spec->projected || spec->cell == ISOBIT_GRU_RESET_FIRST; }

// Views into the caller's weights or their gradients, gate by gate. Any may be absent.
typedef struct layer_weights {
    scaled_matrix input[MAX_PREACTS], recurrent[MAX_PREACTS];
    isobit_tensor bias[MAX_PREACTS], recurrent_bias[MAX_PREACTS];
    isobit_tensor peepholes[PEEPHOLES];
    scaled_matrix projection;
} layer_weights;

static inline bool any_wanted(const layer_weights *gradients) {
    return is_given(&gradients->input[0].weights) || is_given(&gradients->recurrent[0].weights) ||
           is_given(&gradients->bias[0]) || is_given(&gradients->recurrent_bias[0]) ||
           is_given(&gradients->peepholes[0]) || is_given(&gradients->projection.weights);
}

typedef struct pack_problem {
    const layer_spec *spec;
    int side;
    const layer_weights *weights;
    char *packed;
    value_checks checks;
    const packed_weights *memory; // What `packed` lies in.
    bool only_checks;
} pack_problem;

// Whether int8 balances a matrix, as formulas/packing.h describes. Scales that the caller has chosen rule that out.
static inline bool is_balanced(const layer_spec *spec, const scaled_matrix *weights) {
    return spec->static_scale == 0 && !is_given(&weights->scale);
}

// What a step started from, for each direction: f32, [steps, batch, ·]. That is all there is to a *dense* tape. A GPU's
// differs:
// - Rows are padded to a multiple of TAPE_PADDING, with anything.
// - Without preacts, it has room for only one step in every CHECKPOINT_STEPS. A batch of 1 may stand for packed
//   sequences of any number, and so has room for all.
// - A *narrow* tape keeps the preacts of a usual 16-bit LSTM or GRU as f16. Two of them share each float's place.
enum { TAPE_PADDING = 16, CHECKPOINT_STEPS = 8 };

typedef struct layer_tape {
    isobit_tensor hidden, cell;
    isobit_tensor preacts[MAX_PREACTS]; // Absent if they are to be recomputed.
} layer_tape;

// Forward, the state goes from `before` to `after` and `y` is written. Backward, the same members hold gradients: the
// state's goes from `after` to `before`, and `y` is read. Any tensor but x may be absent.
typedef struct layer_problem {
    const layer_spec *spec;
    isobit_direction direction;
    const char *weights[2];        // Packed,
    const layer_weights *unpacked; // unless these are given. Then there is one step, as isobit_network_options says.

    int64_t steps, batch;
    bool packed_sequences;              // As in isobit_run. The tensors and the tape are then [rows, 1, ·].
    const int64_t *lengths;             // NULL if every sequence has every step.
    int64_t first_step;                 // Where x starts, in the steps that the lengths count.
    const isobit_tensor *x, *y;         // [steps, batch, ·]. y is f32 where two directions add to it.
    const isobit_tensor *attention;     // [steps, batch, 1]
    const isobit_state *before, *after; // [planes, batch, ·]
    int first_plane;                    // This layer's directions have the planes from here on.
    int64_t chunk_rows;                 // If x is a chunk, the most that one has in this call or any smaller one.
    const layer_tape *tape;             // One a direction, or NULL.

    const isobit_tensor *dx; // f32 where two directions add to it.
    const isobit_tensor *dattention;
    const layer_weights *gradients; // One a direction.
} layer_problem;

static inline int direction_count(isobit_direction direction) { return direction >= ISOBIT_BOTH_JOINED ? 2 : 1; }

static inline bool runs_reversed(const layer_problem *problem, int direction) {
    return direction == 1 || problem->direction == ISOBIT_REVERSE;
}

// The rows of x, with any padding.
static inline int64_t row_count(const layer_problem *problem) { return extent_of(problem->x, axes_from(0, 2)); }

// The bytes from one sequence to the next, within a step.
static inline int64_t sequence_pitch(const layer_problem *problem, const isobit_tensor *tensor) {
    return pitch_of(tensor, problem->packed_sequences ? 0 : 1);
}

// One direction's part of y.
static inline const isobit_tensor *output_of(const layer_problem *problem, int direction, isobit_tensor *half) {
    const int64_t outputs = problem->spec->outputs;
    if (problem->direction != ISOBIT_BOTH_JOINED) return problem->y;
    *half = slice_of(problem->y, 2, (range){direction * outputs, outputs});
    return half;
}

// The rows to make room for, if a block has whole steps and no more than `wanted` rows where it can. Unlike the rows
// that a block really has, this never falls as the batch grows, so scratch that serves one call serves smaller ones.
static inline int64_t block_capacity(int64_t rows, int64_t batch_size, int64_t wanted) {
    return imax(batch_size, imin(rows, wanted));
}
