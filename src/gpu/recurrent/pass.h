// A pass over a layer, and the rows of scratch that it works in.
//
// A pass takes a *span* of steps at a time, so its scratch does not grow with their number. The general path's steps
// see only these rows: aligned f32, without padding steps, and the same for a reversed direction as for a forward one.
#pragma once

#include "gpu/recurrent/weights.h"

typedef struct layer_pass {
    gpu_plan *plan;
    const layer_problem *problem;
    const layer_spec *spec;
    bool backward;
    int directions;
    packed_layer layer;

    row_layout at;
    matrices values, gradients; // Only a backward pass has the second.
    int room;                   // The rows that a span may have.
    int carried;                // From this row on, each sequence has one for its state.
    int64_t spans;
    int *step_offsets; // For packed sequences, each step's first row in the caller's tensors.

    sequence_offsets offsets; // The present span's.
    int rows;
    int64_t earlier_rows;

    // For a vendor's GEMM.
    char *workspace;
    matrices narrowed;
} layer_pass;

typedef enum tape_kind { NO_TAPE, STATES_ONLY, WITH_PREACTS } tape_kind;

static inline tape_kind tape_kind_of(const layer_problem *problem) {
    return !problem->tape ? NO_TAPE : is_given(&problem->tape->preacts[0]) ? WITH_PREACTS : STATES_ONLY;
}

static inline matrices take_rows_of(const layer_pass *pass, isobit_type type, int64_t rows, int64_t columns) {
    return take_matrices(&pass->plan->scratch, type, pass->directions, rows, columns);
}

// Takes the pass's scratch. A persistent pass gets only the carried rows.
isobit_status isobit_gpu_lay_out_pass(gpu_plan *plan, const layer_problem *problem, bool backward, bool persistent,
                                      layer_pass *pass);

// Sends the lengths to the device, and gives each sequence its place.
isobit_status isobit_gpu_begin_pass(layer_pass *pass);
isobit_status isobit_gpu_begin_span(layer_pass *pass, int64_t index);

// The rows of one of the span's steps. As in a kernel, the steps on either side of it have none.
range isobit_gpu_rows_at(const layer_pass *pass, int step);

// The span's steps at which the same sequences run as at this one.
range isobit_gpu_steps_like(const layer_pass *pass, int step);

// Where in y a direction starts the span.
static inline int64_t first_time_step(const layer_pass *pass, int direction) {
    const sequence_offsets *offsets = &pass->offsets;
    return runs_reversed(pass->problem, direction) ? offsets->all_steps - 1 - offsets->first_step : offsets->first_step;
}

// The columns of some adjacent preacts, among those of all of them.
static inline range preact_columns(const layer_pass *pass, int first, int count) {
    return (range){(int64_t)first * padded(pass->spec->units), (int64_t)count * padded(pass->spec->units)};
}

// The same among the recurrent matrix's.
static inline range recurrent_columns(const layer_pass *pass, int first, int count) {
    return preact_columns(pass, first - first_recurrent_preact(pass->spec), count);
}

// The part of each row from that column on.
static inline matrices part_of(matrices rows, int64_t column) { return matrices_from(rows, 0, column); }

static inline matrices preacts_of(const layer_pass *pass, matrices rows, int first) {
    return part_of(rows, pass->at.preacts + preact_columns(pass, first, 0).first);
}

// The general path. The first takes the span's steps, from x and the carried state.
isobit_status isobit_gpu_plan_span(const layer_pass *pass);
isobit_status isobit_gpu_plan_forward(gpu_plan *plan, const layer_problem *problem);
isobit_status isobit_gpu_plan_backward(gpu_plan *plan, const layer_problem *problem);

// Takes the general path's scratch, and adds no launches.
isobit_status isobit_gpu_reserve_general_path(gpu_plan *plan, const layer_problem *problem, bool backward);

// For a problem with unpacked weights, in place of either path.
isobit_status isobit_gpu_plan_unpacked(gpu_plan *plan, const layer_problem *problem, bool backward);
