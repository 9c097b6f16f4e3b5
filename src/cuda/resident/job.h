// What the host tells the resident kernel, which takes a span's steps with the recurrent weights on chip.
//
// A *team* of blocks runs some of one direction's sequences: one block, a cluster, or part of the grid. Each block has
// the weights of some units. In a step, the blocks exchange their units' *operands*, each multiplies all of those by
// its weights, and each runs its units' cells on the sums. Forward, the operands are the hidden state, and a unit has a
// sum for each gate. Backward, they are the gates' gradients, and a unit has one sum.
#pragma once

#include "cuda/kernels.h"
#include "gpu/recurrent/jobs.h"

enum {
    RESIDENT_WARPS = MAX_BLOCK_THREADS / WARP,

    // A tensor core multiplies the weights of a *tile* of units by the operands of a *file* of sequences. Four lanes
    // have a chunk each of a row of either, which makes a *slice* of the depth.
    TILE_UNITS = 16,
    FILE_SEQUENCES = 8,
    SLICE_CHUNKS = 4,
    SLICE_BYTES = SLICE_CHUNKS * CHUNK_BYTES,
    TILE_SLICE_BYTES = TILE_UNITS * SLICE_BYTES,

    // A warp multiplies a *bundle* without a branch: one slice of every gate's tile, or four slices if there is one
    // sum. The bundles that it holds take half of its registers.
    HELD_BUNDLES = 4,
    LARGEST_BUNDLE_BYTES = 4 * TILE_SLICE_BYTES,

    STAGES = 2,       // The inputs of one step are fetched while cells use those of another.
    RING_PLACES = 10, // For a grid's exchanges. exchange.cuh has the reason.
};

#define LAST_RESIDENT_CELL ISOBIT_GRU

typedef enum team_scope { ONE_BLOCK, CLUSTER, GRID } team_scope;

#define BLANK 0xFFFFFFFFU // How a chunk of a grid's ring starts until it is written. It is a NaN of every type.

typedef struct resident_plan {
    team_scope scope;
    int blocks, teams, sequences; // Teams are counted in one direction, and the others in one team.
    int teams_at_once;

    // A block has 2^tile_bits tiles. Each has a warp for each *part* of the depth, which is so many bundles. After
    // those in registers come the *spare* ones in shared memory, and a grid may *stream* yet more from the second-level
    // cache. Zeros pad a row of operands to fill the parts.
    int tile_bits, parts, bundles, spare_bundles, streamed_bundles;
    bool may_stream; // It does with enough sequences.

    // Shared memory starts with the spare weights, and ends with a cluster's two counts of arrivals. These are in
    // bytes. An inbox has a row for each sequence, and the sums one for each pair of units in each sequence.
    int inbox, sums, records, end;
    int inbox_pitch, sums_pitch;
    int inbox_bytes, sequence_sums_pitch; // Products of the above, which a kernel has no registers to keep.
} resident_plan;

// y or its gradient: the caller's own tensor, or else the timetable's rows.
typedef struct output_rows {
    char *data;
    int step_pitch, pitch;
} output_rows;

typedef struct resident_job {
    resident_plan plan;
    timetable when;
    int directions, first_team;
    int units, width;
    cell_rules rules[2];
    matrices weights, bias;

    matrices slots; // Forward, the inputs' sums, in f32. Backward, it writes the gradients of the slots, as operands.
    matrices tape;  // The hidden state's plane, or NULL. An LSTM's cell follows, and then each slot.
    int64_t tape_plane_pitch;
    output_rows outputs[2];
    bool timetabled_outputs; // Their steps are counted in rows.
    int output_columns;
    bool wide_outputs; // They are f32, and otherwise operands.

    matrices
        carried; // The state or its gradient. Backward also adds to these rows' slots what the biases' gradients sum.
    row_layout at;
    char *ring, *streamed;
} resident_job;

// A thread has a *record* for each pair of units that it takes: their state, and then what it fetches for each stage.
// That is their inputs' sums, or backward their state, their slots and their output's gradient.
enum { HIDDEN_PLANE, CELL_PLANE, STATE_PLANES };
enum { PLANE_BYTES = MAX_BLOCK_THREADS * 2 * sizeof(float) };

static inline HOST_DEVICE int staged_planes(int gates, int slots, bool backward) {
    return backward ? slots + 2 : gates;
}

#define BUNDLE_SLICES(sums) ((sums) > 1 ? 1 : 4)

// A pair's sums from one part of the depth. Those of several gates are moved in two chunks.
#define PART_BYTES(sums) ((sums) > 1 ? 2 * CHUNK_BYTES : 2 * (int)sizeof(float))

// Each two sequences shift the sums by this much, which keeps the lanes that write them in different banks.
enum { SUMS_SHIFT = 32 };

typedef struct ring_job {
    char *ring;
    int64_t bytes;
    int pitch, operand_bytes; // Of a row.
} ring_job;

typedef struct resident_variant {
    isobit_cell cell;
    bool backward, across_grid;
} resident_variant;

#ifdef __cplusplus
extern "C" {
#endif

const void *isobit_cuda_ring_kernel(void);
const void *isobit_cuda_resident_f32(resident_variant v);
const void *isobit_cuda_resident_tf32(resident_variant v);
const void *isobit_cuda_resident_bf16(resident_variant v);
const void *isobit_cuda_resident_f16(resident_variant v);

#ifdef __cplusplus
}
#endif
