// A pass over a layer on the persistent path. In each span, GEMMs compute what does not depend on the step before, and
// one launch takes the steps, unless config.c finds stepwise.h faster. They work on the caller's tensors in place
// wherever those have the right layout.
#pragma once

#include "cuda/persistent/config.h"
#include "gpu/recurrent/gradients.h"

typedef struct persistent_pass {
    layer_pass pass;
    persistent_choice forward, backward;
    char *rings[MAX_ROLES], *streamed;

    // A span's rows.
    matrices inputs, hidden, preact_gradients; // Operands.
    matrices inner, output_gradients;          // Likewise: a projection's inputs, and its results' gradients.
    matrices input_sums, results;              // f32. The results are y, dy or dx.
    matrices recomputed;                       // A tape, with its planes side by side.
    weight_sums sums;
} persistent_pass;

static inline bool recomputes(const layer_pass *pass) {
    return pass->backward && tape_kind_of(pass->problem) == STATES_ONLY;
}

// Whether a kernel can take rows of a tensor so many elements at a time.
static inline bool has_rows_of(const layer_pass *pass, const isobit_tensor *tensor, int elements) {
    const int64_t size = size_of(tensor->type),
                  offsets = (int64_t)(uintptr_t)origin_of(tensor) | pitch_of(tensor, 0) | pitch_of(tensor, 1);
    return !pass->problem->lengths && !is_byte(tensor->type) && iabs(pitch_of(tensor, 0)) <= INT32_MAX &&
           iabs(pitch_of(tensor, 1)) <= INT32_MAX && tensor->shape[2] % elements == 0 && pitch_of(tensor, 2) == size &&
           offsets % (elements * size) == 0;
}

static inline bool is_operand_or_f32(const layer_pass *pass, const isobit_tensor *tensor) {
    return tensor->type == operand_type(pass->spec) || tensor->type == ISOBIT_F32;
}

// Whether the steps take the state, or y or dy, where the caller has it. If not, it goes through the carried rows, or
// the rows of results.
bool isobit_cuda_state_is_in_place(const layer_pass *pass);
bool isobit_cuda_outputs_are_in_place(const layer_pass *pass);

// The span's part of the tape, for the hidden state.
matrices isobit_cuda_taped_hidden(const persistent_pass *p);

// Takes the steps of the present span. A backward pass may first take them forward, to fill `recomputed`.
isobit_status isobit_cuda_plan_span_steps(const persistent_pass *p, bool backward);
