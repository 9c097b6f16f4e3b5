// Choosing how a layer is spread over the chip.
#pragma once

#include "cuda/device.h"
#include "cuda/persistent/job.h"
#include "ops/recurrent/layer.h"

// The sizes of a role's work in one step of one sequence.
typedef struct role_shape {
    block_role role;
    int gates, preacts;
    int units, width, sender_width;
    int received, sums; // For each of the sender's units, and for each of its own.
    int row_bytes;      // Of the operands that it receives.
} role_shape;

// What takes a span's steps. The last two are for plain inference.
typedef enum steps_method { BLOCK_GROUPS, SMALL_KERNEL, STEPWISE } steps_method;

typedef struct persistent_choice {
    steps_method method;
    persistent_config of[MAX_ROLES]; // Of the block groups.
} persistent_choice;

static inline int role_count(const layer_spec *spec) { return 1 + spec->projected; }

#define EACH_ROLE(index, spec) for (int index = 0; index < role_count(spec); index++)

// The type in which operands are sent and stored.
static inline isobit_type operand_type(const layer_spec *spec) {
    return spec->precision == ISOBIT_I8 ? ISOBIT_F32 : spec->precision;
}

role_shape isobit_cuda_role_shape(const layer_spec *spec, bool backward, int index);

// Finds the fastest configuration, if there is any. It is `worthwhile` if it should beat the general path.
bool isobit_cuda_configure_persistent(const cuda_device *device, const layer_problem *problem, bool backward,
                                      persistent_choice *choice, bool *worthwhile);

// An upper bound on a role's ring in any configuration, for this problem or a smaller one.
int64_t isobit_cuda_most_ring_bytes(const cuda_device *device, const layer_problem *problem, int64_t row_bytes);
