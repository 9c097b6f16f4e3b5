// The arguments of the persistent kernel, which takes all of a span's time steps with the recurrent weights on chip.
//
// A *block group* runs some of one direction's sequences. It is one block, a cluster, or part of the grid. Each block
// has the weights of some units. In a time step, the blocks exchange their units' *operands*, each multiplies all of
// those by its weights, and each runs its units' cells on the sums. In forward, the operands are the hidden state, and
// a unit has a sum for each gate. In backward, they are the gates' gradients, and a unit has one sum.
#pragma once

#include "cuda/kernels.h"
#include "gpu/jobs/steps.h"

enum {
    PERSISTENT_WARPS = MAX_BLOCK_THREADS / WARP,

    // One MMA is 16 units (M) by 8 sequences (N). Four lanes load a chunk each of a row of either operand, and those 64
    // bytes are a *K fragment*.
    M_TILE = 16,
    TILE_PAIR_BITS = 3, // An M tile is 2³ pairs of units.
    N_TILE = 8,
    FRAGMENT_CHUNKS = 4,
    FRAGMENT_BYTES = FRAGMENT_CHUNKS * CHUNK_BYTES,
    TILE_FRAGMENT_BYTES = M_TILE * FRAGMENT_BYTES,

    // A warp multiplies a *K block* without a branch: one K fragment for each gate, or four K fragments if a unit has
    // one sum. The K blocks that a warp keeps in registers take half of them.
    REGISTER_K_BLOCKS = 4,
    LARGEST_K_BLOCK_BYTES = 4 * TILE_FRAGMENT_BYTES,

    MOST_THREAD_SEQUENCES = 8,
    WINDOW_CHUNKS = 4 * MAX_BLOCK_THREADS, // For all of a window's rows.

    STAGES = 2,      // The inputs of one step are fetched while cells use those of another.
    RING_SLOTS = 10, // For a grid's exchanges. exchange.cuh has the reason.
};

#define LAST_PERSISTENT_CELL ISOBIT_GRU

typedef enum group_scope { ONE_BLOCK, CLUSTER, GRID } group_scope;

#define SENTINEL \
    0xFFFFFFFFU // The first word of a chunk of the ring that is not yet written. It is a NaN in every type.

typedef struct persistent_config {
    bool small; // The kernel of small.h is faster.

    group_scope scope;
    int blocks, groups, sequences; // Groups in one direction; blocks and sequences in one group.
    int groups_at_once;

    int pair_bits; // A block has 2^pair_bits pairs of units.

    // On tensor cores, a block has whole M tiles. K is split into `parts`, of `k_blocks` each, and a warp takes one
    // part of one tile. The first K blocks are in registers, then come the *spare* ones in shared memory, and a grid
    // may *stream* the rest from the L2 cache. Zeros pad a row of operands to fill the parts.
    int parts, k_blocks, shared_k_blocks, streamed_k_blocks;
    bool may_stream; // It does if it has enough sequences.

    // In exact f32, a thread takes the chains of one gate of one pair, in so many sequences. `threads_down` threads
    // share out the sequences. A grid brings 2^window_bits chunks of each row of operands on chip at a time.
    int thread_sequences, threads_down, window_bits;

    // Byte offsets in shared memory, which starts with any weights and ends with a cluster's two mbarriers. A
    // receive buffer has a row for each sequence. The sums have a row for each pair of units in each sequence.
    int receive_buffer, sums, records, end;
    int receive_pitch, sums_pitch;
    int receive_bytes, sequence_sums_pitch; // Precomputed, since the kernel has no registers to keep them.
} persistent_config;

// Of a block's M tiles.
static inline HOST_DEVICE int tile_bits(const persistent_config *config) { return config->pair_bits - TILE_PAIR_BITS; }

// y or its gradient: the caller's own tensor, or else rows of scratch.
typedef struct output_rows {
    char *data;
    int step_pitch, pitch;
} output_rows;

typedef struct persistent_job {
    persistent_config config;
    sequence_offsets offsets;
    int directions, first_group;
    int units, width;
    cell_rules rules[2];
    matrices weights, bias, peepholes;

    matrices
        preacts;   // Forward reads the inputs' sums here, in f32. Backward writes the preacts' gradients, as operands.
    matrices tape; // The hidden state's plane, or NULL. An LSTM's cell follows, and then each preact.
    int64_t tape_plane_pitch;
    output_rows outputs[2];
    bool outputs_by_row; // They are indexed by the span's rows, and not by time steps.
    int output_columns;
    bool wide_outputs; // They are f32, and otherwise of the operands' type.

    matrices carried; // The state or its gradient. Backward also sums the biases' gradients in these rows' preacts.
    row_layout at;
    char *ring, *streamed;
} persistent_job;

// clang-format off
#define PERSISTENT_POINTERS(X)                                                                             \
    OFFSETS_POINTERS(X) X(weights, weights.data) X(bias, bias.data) X(preacts, preacts.data)               \
    X(tape, tape.data) X(outputs0, outputs[0].data) X(outputs1, outputs[1].data) X(carried, carried.data)  \
    X(ring, ring) X(streamed, streamed) X(peepholes, peepholes.data)
// clang-format on

// A thread has a *record* in shared memory for each of its work items: the state, and then what is fetched for each
// stage. That is the inputs' sums in forward, and in backward the taped state, the preacts and the output's gradient.
enum { HIDDEN_PLANE, CELL_PLANE, STATE_PLANES };
enum { PLANE_BYTES = MAX_BLOCK_THREADS * 2 * sizeof(float) };

static inline HOST_DEVICE int staged_planes(int gates, int preacts, bool backward) {
    return backward ? preacts + 2 : gates;
}

#define K_BLOCK_FRAGMENTS(sums) ((sums) > 1 ? 1 : 4)

// A pair's sums from one part of K. Those of several gates are moved in two chunks.
#define PART_BYTES(sums) ((sums) > 1 ? 2 * CHUNK_BYTES : 2 * (int)sizeof(float))

// The sums shift by this many bytes every two sequences, which avoids bank conflicts among the lanes that write them.
enum { SUMS_SHIFT = 32 };

typedef struct ring_job {
    char *ring;
    int64_t bytes;
    int pitch, operand_bytes; // Of a row.
} ring_job;

#define RING_POINTERS(X) X(ring, ring)

typedef struct persistent_variant {
    isobit_cell cell;
    bool backward, across_grid, has_options;
} persistent_variant;

#ifdef __cplusplus
extern "C" {
#endif

const void *isobit_cuda_ring_kernel(void);
const void *isobit_cuda_persistent_f32(persistent_variant v);
const void *isobit_cuda_persistent_tf32(persistent_variant v);
const void *isobit_cuda_persistent_bf16(persistent_variant v);
const void *isobit_cuda_persistent_f16(persistent_variant v);

#ifdef __cplusplus
}
#endif
