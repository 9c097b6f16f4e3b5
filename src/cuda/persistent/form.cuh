// What a persistent kernel is compiled for, and the state that a block's threads share.
#pragma once

#include "cuda/int8.cuh"
#include "cuda/persistent/job.h"

// Operands that are rounded to their type, or from f32 to TF32, go through tensor cores. The others go through
// chains of fmas. In int8, operands are sent as f32, since only a whole row has a scale.
template <isobit_type weight_type, bool rounded_operands, isobit_cell layer_cell, bool goes_backward, bool across_grid,
          bool has_options, block_role own_role>
struct form {
    static constexpr isobit_type type = weight_type;
    static constexpr block_role role = own_role;
    static constexpr isobit_cell cell = CELL_OF_ROLE(role, layer_cell);
    static constexpr bool tensor_cores = rounded_operands, backward = goes_backward, grid = across_grid;
    static constexpr bool options = has_options; // Clips, or peepholes.
    static constexpr bool quantises = type == ISOBIT_I8;
    static constexpr bool exact = quantises || !tensor_cores;                      // It has the CPU's bits.
    static constexpr bool mmas_read_ring = grid && !exact;                         // And otherwise shared memory.
    static constexpr int size = type == ISOBIT_F16 || type == ISOBIT_BF16 ? 2 : 4; // Of an operand that is sent.
    static constexpr int weight_size = quantises ? 1 : size;

    static constexpr int gates = GATES_OF(cell), preacts = PREACTS_OF(cell);
    static constexpr int input_sums = role == PROJECTION_ROLE ? 0 : gates;
    static constexpr int peepholes = options && cell == ISOBIT_LSTM ? PEEPHOLES : 0;

    // The planes of the state that the role keeps. A cell's formula reads only the last.
    static constexpr int first_state = role == CELL_ROLE ? CELL_PLANE : HIDDEN_PLANE;
    static constexpr int last_state = HAS_CELL_STATE(cell) ? CELL_PLANE : HIDDEN_PLANE;
    static constexpr bool narrow_tape = size == 2 && preacts == MAX_PREACTS && !options;
    static constexpr int taped_planes = role == PROJECTION_ROLE ? 0
                                        : narrow_tape           ? preacts / 2
                                                                : preacts; // Of preacts.

    // What each unit sends, what each of the sender's units sends, and each unit's sums.
    static constexpr int operands = backward ? gates : 1;
    static constexpr int received = backward ? GATES_OF(CELL_OF_ROLE(SENDING_ROLE(role), layer_cell)) : 1;
    static constexpr int sums = backward ? 1 : gates;
    static constexpr int fragments = K_BLOCK_FRAGMENTS(sums);
};

#define EACH_STATE_PLANE(plane) EACH_FROM (plane, F::first_state, F::last_state + 1)

// The job of the role that this one sends to.
template <class F> INLINE const persistent_job *receiver_of(const persistent_job *job) {
    return job + (F::role == CELL_ROLE) - (F::role == PROJECTION_ROLE);
}

// In int8, the floats that hold sums have the bits of integers.
template <class F> INLINE float add_sums(float a, float b) {
    return as_vec(add_terms(F::type, as_bits(a), as_bits(b)));
}

// The values of a pair of units.
typedef struct ALIGNED(8) unit_pair {
    float of[2];
} unit_pair;

#define EACH_OF_TWO(i) EACH_FROM (i, 0, 2)

// A pair's sums from one part of K.
template <class F> struct alignas(F::sums > 1 ? CHUNK_BYTES : sizeof(unit_pair)) part_sums {
    unit_pair of[PART_BYTES(F::sums) / sizeof(unit_pair)];
};

typedef struct block_state {
    int direction, group, first_unit;
    uint32_t thread;
    char *shared;
} block_state;

INLINE int block_in_group(const persistent_job *job) { return block_index() % job->config.group_blocks; }

INLINE block_state own_block(const persistent_job *job) {
    const uint32_t group = job->first_group + block_index() / job->config.group_blocks,
                   block = block_in_group(job) - job->config.first_block;
    return block_state{(int)(group % job->directions), (int)(group / job->directions),
                       2 * (int)block << job->config.pair_bits, opaque_word(threadIdx.x),
                       (char *)__cvta_shared_to_generic(opaque_word(shared_address(shared_chunks)))};
}

INLINE char *in_direction(const matrices *rows, const block_state *own) {
    return rows->data + own->direction * rows->direction_pitch;
}

// A pair's values in one of several vectors that lie end to end, each of the role's width. Padding has zeros.
template <class Pair = unit_pair>
INLINE Pair pair_of(const persistent_job *job, const block_state *own, const matrices *vectors, int which, int unit) {
    return unit < job->width ? ((const Pair *)in_direction(vectors, own))[(which * job->width + unit) / 2] : Pair{};
}

INLINE int sums_offset(const persistent_config *config, uint32_t sequence, int pair) {
    return config->sums + ((sequence << config->pair_bits) + pair) * config->sums_pitch + sequence / 2 * SUMS_SHIFT;
}
