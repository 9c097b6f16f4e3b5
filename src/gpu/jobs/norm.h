// The jobs of the five norms. ops/norm.h explains samples, lines and groups.
#pragma once

#include "formulas/statistics.h"
#include "gpu/jobs/kernel.h"

// Whether a pass writes a tensor. The others leave partial results for a final reduction.
static inline HOST_DEVICE bool applies(gpu_kernel which) { return which == PASS_APPLY || which == PASS_GRADIENT_APPLY; }

// The blocks of a pass that share an SM, and so its registers. In columns a thread has several lines, and needs more.
#define BLOCKS_PER_SM(columns) (3 - (columns))

enum { REDUCED_AT_ONCE = 4 }; // The terms that a thread of a final reduction takes, if there are enough threads.

// A tensor of x's shape and type, by the three indices of ops/norm.h.
typedef struct operand {
    GLOBAL char *data; // NULL if absent.
    int64_t sample_pitch, line_pitch, element_pitch;
} operand;

// Whether a tensor's lines are dense, and start as far into a chunk as another's do if both tensors start alike.
static inline HOST_DEVICE bool has_lines_like(const operand *o, const operand *other, isobit_type type) {
    const int64_t differences = (o->sample_pitch - other->sample_pitch) | (o->line_pitch - other->line_pitch);
    return o->element_pitch == size_of(type) && differences % CHUNK_BYTES == 0;
}

// How a line is split into chunks, one for each *step*. Step s starts at position s·stride, and has `elements`
// elements, `spacing` apart. The first `longer` steps have one more.
//
// In a split that `has_ends`, a line's chunks come between a *head* and a *tail* of less than a chunk each. The head is
// such that the chunks are aligned if x's first element is. `steps` is then the most that any line has.
typedef struct line_split {
    int64_t steps, stride, spacing, longer;
    int elements;
    bool has_ends;
} line_split;

// The elements of a leaf, and what a lane has of a span.
enum { LEAF_TERMS = SUM_SPAN / LEAF_STRIDE, LANE_LEAVES = LEAF_STRIDE / SUM_LANES, LANE_TERMS = SUM_SPAN / SUM_LANES };

// The pairwise sum over a line's sum blocks, and then over a group's lines. Padding each line to 2^line_bits terms
// makes that one binary tree.
typedef struct group_tree {
    uint32_t lines, line_blocks;
    int line_bits;
} group_tree;

static inline HOST_DEVICE int64_t terms_of_tree(group_tree tree) { return (int64_t)tree.lines << tree.line_bits; }

// A block of a pass takes one segment of a tile of lines, with 2^across_bits threads side by side.
typedef struct pass_shape {
    int across_bits, segment_steps;
    uint32_t tiles, segments;
    uint32_t early_blocks; // As many as run at once.
} pass_shape;

// Which of the partial results, an array [samples][parts][lines], go into each total: those of `span` neighbouring
// lines, in all of a sample's parts. A block computes 2^across_bits totals.
typedef struct final_reduction {
    int64_t totals, sample_totals, blocks;
    uint32_t parts, span;
    int across_bits;
} final_reduction;

// For a y that has another type than x.
typedef struct conversion {
    isobit_type type; // Otherwise ISOBIT_ABSENT.
    bool vectorised;  // Each QUAD of a vectorised chunk can go in one access.
    float inverse_scale;
} conversion;

typedef struct norm_job {
    isobit_type type;
    int64_t samples, lines, length;
    int64_t group_lines, weight_lines; // How many neighbouring lines share statistics, and a weight.
    int64_t sample_groups;             // 0 if all samples share their statistics, as in batch norm.
    uint32_t period;                   // If this is not 0, lines that are so far apart are parts of the same one.
    line_split split;

    bool elementwise, centred, fixed_statistics;
    bool has_addend;
    bool running;               // The statistics come from `mean` and `variance`.
    bool sampled;               // A group's first frame comes from a sample of it.
    float count, inverse_count; // Of a group's elements.
    epsilon eps;
    float keep, momentum; // Of the running statistics.
    bool unbiased;
    isobit_activation activation;
    conversion conversion;

    operand x, dy;
    operand addend;        // The residual, or in backward of layer and RMS norm the sum's gradient.
    operand result;        // y or dx.
    operand second_result; // The sum, or the residual's gradient.
    table weight, bias, statistics, mean, variance, exchanged_moments, sums, dweight, dbias, row_scales;

    pass_shape pass;
    final_reduction by_group, by_weight;
    GLOBAL sum_pair *group_sums, *weight_sums; // Partial sums of dy·weight, and of dy. Either may be NULL.
} norm_job;

static inline HOST_DEVICE bool is_plain(const norm_job *job, variant v, isobit_activation_kind activation) {
    return v.vectorised && !job->elementwise && !job->has_addend && !job->second_result.data &&
           !job->fixed_statistics && !job->conversion.type && job->activation.kind == activation;
}

// clang-format off
#define POINTERS_OF_NORM(X, n)                                                                                     \
    X(x, n x.data) X(dy, n dy.data) X(addend, n addend.data) X(result, n result.data)                              \
    X(second_result, n second_result.data) X(weight, n weight.data) X(bias, n bias.data)                           \
    X(statistics, n statistics.data) X(mean, n mean.data) X(variance, n variance.data)                             \
    X(exchanged_moments, n exchanged_moments.data) X(sums, n sums.data) X(dweight, n dweight.data)                 \
    X(dbias, n dbias.data) X(group_sums, n group_sums) X(weight_sums, n weight_sums)                               \
    X(row_scales, n row_scales.data)
#define NORM_POINTERS(X) POINTERS_OF_NORM(X, )
#define NESTED_NORM_POINTERS(X) POINTERS_OF_NORM(X, norm.)
// clang-format on

// A block measures whole groups. Or one launch takes each round once, and a second starts from the sums that it leaves.
typedef enum measure_form { WHOLE_GROUPS, ONE_ROUND, FINISH_GROUPS } measure_form;

// A variant's form has this too if its lines are one span. It then takes fewer registers, so more blocks share an SM.
enum { SHORT_LINES = 4 };

enum { NODE_BITS = 4, NODE_TERMS = 1 << NODE_BITS }; // What a thread adds up of a group's tree at a time.

static inline HOST_DEVICE int measured_at_once(variant v) { return v.vectorised ? QUAD : 1; }
static inline HOST_DEVICE int round_blocks(variant v, int threads) { return threads * measured_at_once(v) / SUM_LANES; }

// Here a line is whole, as the order of arithmetic has it. It is some *runs* of evenly spaced elements: one for each
// sample in a batch norm with channels first, and otherwise only one. norm.group_sums has room for every sum block.
typedef struct measure_job {
    norm_job norm;
    measure_form form;
    int64_t run, run_pitch;
    int64_t step_pitch; // A step along a line, of SUM_LANES elements, is some whole runs, and `step_rest` elements.
    int step_rest;
    group_tree tree;
    uint32_t lines, tile_lines, tiles;
    int across_bits; // A round takes 2^across_bits lines.
} measure_job;

enum {
    ROW_CHUNKS = 4,                 // What a thread holds of a row.
    PREFETCHED_CHUNKS = ROW_CHUNKS, // One prefetch brings at least these.
};

// In forward, a thread keeps whole leaves of its row, and passes them on through a *leaf tile* in shared memory. That
// holds a sum block's leaves, with padding against bank conflicts.
enum {
    BLOCK_SPANS = SUM_BLOCK / SUM_SPAN,
    BLOCK_LEAVES = BLOCK_SPANS * LEAF_STRIDE,
    TILE_PAIRS = BLOCK_LEAVES + SUM_LANES
};

static inline HOST_DEVICE int threads_per_span(isobit_type type) {
    return SUM_SPAN / ROW_CHUNKS / chunk_elements(type);
}
static inline HOST_DEVICE int threads_per_sum_block(isobit_type type) { return BLOCK_SPANS * threads_per_span(type); }

// Forward may convert y, and may also fit a scale to each row. Only CUDA has the last, for cuda/unaligned_rows.cuh.
typedef enum rows_form { ROWS_FORWARD, ROWS_BACKWARD, ROWS_CONVERTED, ROWS_FITTED, ROWS_UNALIGNED } rows_form;

// For the single-pass kernels of layer and RMS norm. A *thread group* holds a row on chip. It is some of a block's
// threads, or all those of a cluster.
typedef struct on_chip_job {
    norm_job norm;
    int cluster_bits;
    int thread_bits;        // OpenCL's thread groups have 2^thread_bits threads.
    int ahead;              // How many rows ahead to prefetch.
    bool plain;             // There is one result and no activation, and backward has no addend.
    bool narrow_parameters; // They have x's type.
} on_chip_job;
