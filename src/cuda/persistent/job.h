// The arguments of the persistent kernel, which takes all of a span's time steps with the recurrent weights on chip.
//
// A *block group* runs some of one direction's sequences. It is one block, a cluster, or part of the grid. Each block
// has the weights of some units. In a time step, the blocks exchange their units' *operands*, each multiplies all of
// those by its weights, and each runs its units' cells on the sums. In forward, the operands are the hidden state, and
// a unit has a sum for each gate. In backward, they are the gates' gradients, and a unit has one sum.
//
// An LSTM with a projection has two GEMMs in a step, so its blocks are specialised into two *roles*. Some have its
// cells and the others its projection, which is like a linear RNN without inputs. Each role sends to the other.
#pragma once

#include "cuda/kernels.h"
#include "cuda/persistent/state.h"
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

    QUANTISED_CHUNKS = 8, // In int8, what a thread holds of a row of operands until it knows the row's scale.

    STAGES = 2,      // The inputs of one step are fetched while cells use those of another.
    RING_SLOTS = 10, // For a grid's exchanges. exchange.cuh has the reason.
};

#define LAST_PERSISTENT_CELL ISOBIT_GRU

typedef enum group_scope { ONE_BLOCK, CLUSTER, GRID } group_scope;

typedef enum block_role { WHOLE_STEP, CELL_ROLE, PROJECTION_ROLE } block_role;
enum { MAX_ROLES = 2 };

#define CELL_OF_ROLE(role, cell) ((role) == PROJECTION_ROLE ? ISOBIT_RNN : (cell))
#define SENDING_ROLE(role) ((role) == WHOLE_STEP ? WHOLE_STEP : (role) == CELL_ROLE ? PROJECTION_ROLE : CELL_ROLE)

#define SENTINEL \
    0xFFFFFFFFU // The first word of a chunk of the ring that is not yet written. It is a NaN in every type.

typedef struct persistent_config {
    group_scope scope;
    int groups, groups_at_once;  // The first is for one direction.
    int group_blocks, sequences; // In one group.

    // The rest is for one role.
    int first_block, blocks;
    int pair_bits; // A block has 2^pair_bits pairs of units.

    // On tensor cores, a block has whole M tiles. K is split into `parts`, of `k_blocks` each, and a warp takes one
    // part of one tile. The first K blocks are in registers, then come the *spare* ones in shared memory, and a grid
    // may *stream* the rest from the L2 cache. Zeros pad a row of operands to fill the parts.
    int parts, k_blocks, shared_k_blocks, streamed_k_blocks;
    bool may_stream; // It does if it has enough sequences.

    // In exact f32, a thread takes the chains of one gate of one pair, in so many sequences. `threads_down` threads
    // share out the sequences. A grid brings 2^window_bits chunks of each row of operands on chip at a time.
    int thread_sequences, threads_down, window_bits;

    int row_thread_bits, row_chunks; // In int8, 2^row_thread_bits threads quantise a row, with so many chunks each.

    // Byte offsets in shared memory, which starts with any weights and ends with a cluster's two mbarriers. A
    // receive buffer has a row for each sequence, and so have int8's quantised operands. The sums have a row for each
    // pair of units in each sequence.
    int receive_buffer, quantised, row_scales, sums, records, end;
    int receive_pitch, quantised_pitch, sums_pitch;
    int receive_bytes, sequence_sums_pitch; // Precomputed, since the kernel has no registers to keep them.
} persistent_config;

// Of a block's M tiles.
static inline HOST_DEVICE int tile_bits(const persistent_config *config) { return config->pair_bits - TILE_PAIR_BITS; }

// y or its gradient: the caller's own tensor, or else rows of scratch.
typedef struct output_rows {
    char *data;
    int step_pitch, pitch;
} output_rows;

// One role's part. Its units are the LSTM's own, or its projection's outputs.
typedef struct persistent_job {
    persistent_config config;
    sequence_offsets offsets;
    int directions, first_group;
    int units, width, sender_width;
    cell_rules rules[2];
    matrices weights, bias, peepholes;

    // For int8: the weights' scales, and the balance of the matrix that the operands are sent to.
    matrices scales, balance;
    quantisation quantiser;

    // Forward reads the inputs' sums here, in f32. Backward writes the preacts' gradients, as operands.
    matrices preacts;
    matrices tape; // NULL, or the role's first plane of the state. Any other follows, and then each preact.
    int64_t tape_plane_pitch;

    // In backward, the cell role writes its outputs here again, as operands, for the projection's gradient.
    output_rows outputs[2];
    isobit_type output_type;
    int output_columns;  // Of y or dy, and 0 if the role has neither.
    bool outputs_by_row; // They are indexed by the span's rows, and not by time steps.
    bool paired_outputs; // They are f32 or of the operands' type, and a pair is aligned. Backward needs that.

    span_state state;     // Or its gradient.
    matrices preact_sums; // Backward adds the biases' and peepholes' gradients to a row for each sequence.
    char *ring, *streamed;
} persistent_job;

// The kernel's argument.
typedef struct persistent_jobs {
    persistent_job of[MAX_ROLES];
} persistent_jobs;

// clang-format off
#define POINTERS_OF_ROLE(X, j)                                                                                    \
    X(starts, j offsets.starts) X(weights, j weights.data) X(bias, j bias.data) X(peepholes, j peepholes.data)    \
    X(scales, j scales.data) X(balance, j balance.data) X(preacts, j preacts.data) X(tape, j tape.data)           \
    X(outputs0, j outputs[0].data) X(outputs1, j outputs[1].data) STATE_POINTERS(X, j state.)                     \
    X(preact_sums, j preact_sums.data) X(ring, j ring) X(streamed, j streamed)
#define PERSISTENT_POINTERS(X) POINTERS_OF_ROLE(X, of[0].) POINTERS_OF_ROLE(X, of[1].)
// clang-format on

// A thread has a *record* in shared memory for each of its work items: the state, and then what is fetched for each
// stage. That is the inputs' sums in forward, and in backward the taped state, the preacts and the output's gradient.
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
    bool backward, across_grid, has_options, projected;
} persistent_variant;

#ifdef __cplusplus
extern "C" {
#endif

const void *isobit_cuda_ring_kernel(void);
const void *isobit_cuda_persistent_f32(persistent_variant v);
const void *isobit_cuda_persistent_tf32(persistent_variant v);
const void *isobit_cuda_persistent_bf16(persistent_variant v);
const void *isobit_cuda_persistent_f16(persistent_variant v);
const void *isobit_cuda_persistent_int8(persistent_variant v);

#ifdef __cplusplus
}
#endif
