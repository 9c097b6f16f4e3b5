// Moving the caller's tensors to and from a pass's rows, and rows among themselves.
#pragma once

#include "gpu/gemm/move.h"
#include "gpu/recurrent/pass.h"

typedef enum way { INWARD, OUTWARD } way;

// These move the span's steps of x and of y, or of their gradients. An absent tensor comes in as zeros. Outward,
// directions that share columns add up, and padding gets zeros.
isobit_status isobit_gpu_move_inputs(const layer_pass *pass, way heading, const isobit_tensor *x, matrices rows);
isobit_status isobit_gpu_move_outputs(const layer_pass *pass, way heading, matrices rows);

// The same for an AUGRU's attention, if it is given. `rows` are whole.
isobit_status isobit_gpu_move_attention(const layer_pass *pass, way heading, const isobit_tensor *attention,
                                        matrices rows);

// Moves a state, or its gradient, to or from the carried rows.
isobit_status isobit_gpu_move_state(const layer_pass *pass, way heading, const isobit_state *state, matrices rows);

// A tape has the state and the preacts of each row, in the order of the sequence offsets. One without preacts has only
// the state that each span starts from.
isobit_status isobit_gpu_move_tape(const layer_pass *pass, way heading);

// Copies `count` rows of f32 in each direction. With a pitch of 0, `from` is one row for them all.
isobit_status isobit_gpu_copy_rows(const layer_pass *pass, matrices from, matrices to, int64_t count, int64_t columns);

// Copies the state of the sequences in the span, from the rows that start at `from` to those at `to`.
isobit_status isobit_gpu_copy_state(const layer_pass *pass, matrices rows, int from, int to);
