// What a persistent kernel is compiled for, and the state that a block's threads share.
#pragma once

#include "cuda/instructions.cuh"
#include "cuda/persistent/job.h"

// Operands that are rounded to their type, or from f32 to TF32, go through tensor cores. The others go through
// chains of fmas.
template <isobit_type operand_type, bool rounded_operands, isobit_cell own_cell, bool goes_backward, bool across_grid,
          bool has_options>
struct form {
    static constexpr isobit_type type = operand_type;
    static constexpr isobit_cell cell = own_cell;
    static constexpr bool tensor_cores = rounded_operands, backward = goes_backward, grid = across_grid;
    static constexpr bool options = has_options; // Clips, or peepholes.
    static constexpr int size = type == ISOBIT_F32 ? 4 : 2;
    static constexpr int gates = GATES_OF(cell), preacts = PREACTS_OF(cell);
    static constexpr int peepholes = options && cell == ISOBIT_LSTM ? PEEPHOLES : 0;
    static constexpr bool narrow_tape = size == 2 && preacts == MAX_PREACTS && !options;
    static constexpr int taped_planes = narrow_tape ? preacts / 2 : preacts;           // Of preacts.
    static constexpr int operands = backward ? gates : 1, sums = backward ? 1 : gates; // For each unit.
    static constexpr int fragments = K_BLOCK_FRAGMENTS(sums);
};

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

INLINE block_state own_block(const persistent_job *job) {
    const uint32_t group = job->first_group + block_index() / job->config.blocks,
                   block = block_index() % job->config.blocks;
    return block_state{(int)(group % job->directions), (int)(group / job->directions),
                       2 * (int)block << job->config.pair_bits, opaque_word(threadIdx.x),
                       (char *)__cvta_shared_to_generic(opaque_word(shared_address(shared_chunks)))};
}

INLINE char *in_direction(const matrices *rows, const block_state *own) {
    return rows->data + own->direction * rows->direction_pitch;
}

INLINE int sums_offset(const persistent_config *config, uint32_t sequence, int pair) {
    return config->sums + ((sequence << config->pair_bits) + pair) * config->sums_pitch + sequence / 2 * SUMS_SHIFT;
}
