// The sequences that one task works on, as the rows of its scratch.
//
// Rows are sorted from the longest sequence to the shortest. At any step those still running are then the first few,
// and padding costs no arithmetic.
#pragma once

#include "cpu/recurrent/layer.h"

typedef struct batch {
    const cpu_kernels *kernels;
    const layer_problem *problem;
    int64_t count;
    int64_t first;         // Without lengths, row r is sequence first + r.
    int64_t *order;        // With them, it is order[r].
    int64_t *step_offsets; // For packed sequences, each step's first row in the caller's tensors.
} batch;

// Makes room for up to `count` of the problem's sequences.
static inline void lay_out_batch(const cpu_kernels *kernels, const layer_problem *problem, int64_t count, arena *memory,
                                 batch *rows) {
    *rows = (batch){.kernels = kernels, .problem = problem};
    if (problem->lengths) rows->order = TAKE(memory, int64_t, count);
    if (problem->packed_sequences) rows->step_offsets = TAKE(memory, int64_t, problem->steps);
}

// Takes part `index` of the problem's sequences.
void isobit_take_batch(batch *rows, int parts, int index);

int64_t isobit_count_running(const batch *rows, int64_t step);

static inline int64_t running_at(const batch *rows, int64_t step) {
    return rows->order ? isobit_count_running(rows, step) : rows->count;
}

// These move some rows between scratch and a tensor: one plane of a state, or one step of x, y or the tape. An absent
// tensor gathers as zeros, and x has its subnormals flushed.
void isobit_move_state(const batch *rows, transfer way, const isobit_tensor *state, int plane, float_matrix scratch);
void isobit_move_step(const batch *rows, transfer way, const isobit_tensor *tensor, int64_t step, range part,
                      float_matrix scratch);

// Steps in the order that a pass takes them.
typedef struct step_range {
    int64_t first, count, direction; // The direction is 1 or −1.
} step_range;

static inline int64_t step_of(step_range steps, int64_t index) { return steps.first + index * steps.direction; }

// The steps after the first `taken`, for as long as their running rows fit in `capacity`, which holds any one step.
step_range isobit_next_steps(const batch *rows, int64_t taken, int64_t capacity, bool reversed);

// Moves the running rows of each step, which lie one after another in scratch. Returns how many there are in all.
int64_t isobit_move_steps(const batch *rows, transfer way, const isobit_tensor *tensor, step_range steps,
                          float_matrix scratch);

// Writes zeros where the sequences have ended. `zeros` is one row of scratch.
void isobit_clear_padding(const batch *rows, const isobit_tensor *tensor, float *zeros);
