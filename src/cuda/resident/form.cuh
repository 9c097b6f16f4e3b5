// What a resident kernel is compiled for, and where a block stands.
#pragma once

#include "cuda/instructions.cuh"
#include "cuda/resident/job.h"

// f32 is `rounded` to TF32, or else takes three products that keep all but a few of its bits.
template <isobit_type operand_type, bool rounded_operands, isobit_cell own_cell, bool goes_backward, bool across_grid>
struct form {
    static constexpr isobit_type type = operand_type;
    static constexpr isobit_cell cell = own_cell;
    static constexpr bool rounded = rounded_operands, backward = goes_backward, grid = across_grid;
    static constexpr int size = type == ISOBIT_F32 ? 4 : 2;
    static constexpr int gates = GATES_OF(cell), slots = PREACTS_OF(cell);
    static constexpr int operands = backward ? gates : 1, sums = backward ? 1 : gates; // For each unit.
    static constexpr int slices = BUNDLE_SLICES(sums);
};

// The values of a pair of units.
typedef struct __attribute__((aligned(8))) two {
    float of[2];
} two;

#define EACH_OF_TWO(i) EACH_FROM (i, 0, 2)

// A pair's sums from one part of the depth.
template <class F> struct alignas(F::sums > 1 ? CHUNK_BYTES : sizeof(two)) part_sums {
    two of[PART_BYTES(F::sums) / sizeof(two)];
};

typedef struct seat {
    int direction, team, first_unit;
    uint32_t thread;
    char *shared;
} seat;

INLINE seat own_seat(const resident_job *job) {
    const uint32_t team = job->first_team + block_index() / job->plan.blocks, block = block_index() % job->plan.blocks;
    return seat{(int)(team % job->directions), (int)(team / job->directions),
                (int)block * TILE_UNITS << job->plan.tile_bits, settled_word(threadIdx.x),
                (char *)__cvta_shared_to_generic(settled_word(shared_address(shared_chunks)))};
}

INLINE char *in_direction(const matrices *rows, const seat *own) {
    return rows->data + own->direction * rows->direction_pitch;
}

INLINE int pair_bits(const resident_plan *plan) { return plan->tile_bits + 3; }

INLINE int sums_offset(const resident_plan *plan, uint32_t sequence, int pair) {
    return plan->sums + ((sequence << pair_bits(plan)) + pair) * plan->sums_pitch + sequence / 2 * SUMS_SHIFT;
}
