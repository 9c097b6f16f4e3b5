// What the host tells each kernel. Host and device both read this file.
#pragma once

#include "core/indexing.h"
#include "formulas/bf16/functions.h"
#include "formulas/order.h"

#include <isobit/activation.h>

// OpenCL C must be told which memory a pointer points into.
#ifndef GLOBAL
#define GLOBAL
#define LOCAL
#endif

// In a kernel, THREADS and SHARED_BYTES are the threads and the shared memory of its block. The host has them in its
// queue.
enum {
    MAX_BLOCK_THREADS = 256,
    MAX_SHARED_BYTES = 48 << 10,
    CHUNK_BYTES = 16, // What a thread takes of a tensor at a time. Each element of a chunk is in a *element*.
    MAX_CHUNK_ELEMENTS = 8,
    REDUCED_AT_ONCE = 4, // The terms of a total that a thread takes, if there are threads enough.
};

static inline HOST_DEVICE int size_of(isobit_type type) { return type == ISOBIT_F32 ? 4 : 2; }
static inline HOST_DEVICE int chunk_elements(isobit_type type) { return CHUNK_BYTES / size_of(type); }

typedef enum gpu_kernel {
    // Passes over a norm's tensors.
    PASS_MOMENTS,
    PASS_APPLY,
    PASS_GRADIENT_SUMS,
    PASS_WEIGHT_SUMS,
    PASS_GRADIENT_APPLY,
    // These finish the partial results of a pass. The form is whether the statistics are the running ones.
    REDUCE_MOMENTS,
    REDUCE_SUMS,

    ON_CHIP_ROWS, // The form is whether it goes backward. CUDA launches its own, in thread groups of any shape.

    MAP_CONVERT,
    MAP_BF16,
    TRANSPOSE,
    LRN_SEGMENTS,
    LRN_PASS,

    // recurrent/jobs.h has their jobs.
    RECURRENT_CHECK,
    RECURRENT_BALANCE,
    RECURRENT_QUANTISE,
    RECURRENT_LENGTHS,
    RECURRENT_OFFSETS,
    RECURRENT_MOVE,
    RECURRENT_GEMM,
    RECURRENT_STEPS,
    RECURRENT_SEQUENCE,
} gpu_kernel;

// Whether a pass writes a tensor. The others leave partial results.
static inline HOST_DEVICE bool applies(gpu_kernel which) { return which == PASS_APPLY || which == PASS_GRADIENT_APPLY; }

// The blocks of a pass that share an SM, and so its registers. In columns, each element has terms of its own.
#define BLOCKS_PER_SM(which, columns) (((which) == PASS_MOMENTS ? 4 : 3) - (columns))

// What a kernel is compiled for. Packed or not, it gives the same bits.
typedef struct variant {
    isobit_type type;
    bool packed;  // Every chunk is whole, dense and aligned, and moves in one access.
    bool columns; // A chunk lies across lines. Otherwise it lies along one.

    // A norm's kernel has further copies of its inner loop for the plain case: a weight for each line, no addend, one
    // result, and this activation.
    bool plain;
    isobit_activation_kind activation;

    int form; // Anything else. Each job says what.
} variant;

// OpenCL passes a job's pointers apart from it. So after each job comes a list of them, as X(name, member).

// Norms.

// A tensor of x's shape and type, by the three indices of ops/norm.h.
typedef struct operand {
    GLOBAL char *data; // NULL if absent.
    int64_t sample_pitch, line_pitch, element_pitch;
} operand;

// A parameter, or a few rows of values for each group.
typedef struct table {
    GLOBAL char *data; // NULL if absent.
    int64_t row_pitch, pitch;
    isobit_type type;
} table;

// How a line is taken in steps. Step s begins at length s·stride, and has `elements` elements, `spacing` apart. The
// first `longer` steps have one more.
typedef struct line_split {
    int64_t steps, stride, spacing, longer;
    int elements;
} line_split;

// Sums of a value, and of that value times another.
typedef struct __attribute__((aligned(8))) sum_pair {
    float x, xy;
} sum_pair;

// In the order of the rows of batch norm's exchanged moments.
typedef struct __attribute__((aligned(16))) moments {
    float mean, remainder, deviation, count;
} moments;

typedef struct epsilon {
    float value, root;
} epsilon;

// A block of a pass takes one segment of a tile of lines, with 2^across_bits threads side by side.
typedef struct pass_shape {
    int across_bits, segment_steps;
    uint32_t tiles, segments;
    uint32_t early_blocks; // As many as run at once.
} pass_shape;

// Which of the partial results, an array [samples][parts][lines], go into each total: those of `span` neighbouring
// lines, in all of a sample's parts. A block makes 2^across_bits totals.
typedef struct final_reduction {
    int64_t totals, sample_totals, blocks;
    uint32_t parts, span;
    int across_bits;
} final_reduction;

typedef struct norm_job {
    isobit_type type;
    int64_t samples, lines, length;
    int64_t group_lines, weight_lines; // How many neighbouring lines share statistics, and a weight.
    int64_t sample_groups;             // 0 if all samples share their statistics, as in batch norm.
    line_split split;

    bool elementwise, centred, fixed_statistics;
    bool has_addend;            // Known even in a rehearsal, where pointers may be NULL.
    bool running;               // The statistics come from `mean` and `variance`.
    bool counts_differ;         // Only the partial moments know how many elements a group has.
    float count, inverse_count; // Of a group's elements, and its inverse.
    epsilon eps;
    float keep, momentum; // Of the running statistics.
    bool unbiased;
    isobit_activation activation;

    operand x, dy;
    operand addend;        // The residual, but for an elementwise backward pass, where it is the sum's gradient.
    operand result;        // y or dx.
    operand second_result; // The sum, or the residual's gradient.
    table weight, bias, statistics, mean, variance, exchanged_moments, sums, dweight, dbias;

    pass_shape pass;
    final_reduction by_group, by_weight;
    GLOBAL moments *partial_moments;
    GLOBAL sum_pair *group_sums, *weight_sums; // Partial sums of dy·weight, and of dy. Either may be NULL.
} norm_job;

static inline HOST_DEVICE bool is_plain(const norm_job *job, variant v, isobit_activation_kind activation) {
    return v.packed && !job->elementwise && !job->has_addend && !job->second_result.data && !job->fixed_statistics &&
           job->activation.kind == activation;
}

// clang-format off
#define POINTERS_OF_NORM(X, n)                                                                                     \
    X(x, n x.data) X(dy, n dy.data) X(addend, n addend.data) X(result, n result.data)                              \
    X(second_result, n second_result.data) X(weight, n weight.data) X(bias, n bias.data)                           \
    X(statistics, n statistics.data) X(mean, n mean.data) X(variance, n variance.data)                             \
    X(exchanged_moments, n exchanged_moments.data) X(sums, n sums.data) X(dweight, n dweight.data)                 \
    X(dbias, n dbias.data) X(partial_moments, n partial_moments) X(group_sums, n group_sums)                       \
    X(weight_sums, n weight_sums)
#define NORM_POINTERS(X) POINTERS_OF_NORM(X, )
#define ON_CHIP_POINTERS(X) POINTERS_OF_NORM(X, norm.)
// clang-format on

enum {
    ROW_CHUNKS = 4,                 // What a thread holds of a row.
    PREFETCHED_CHUNKS = ROW_CHUNKS, // One prefetch brings at least these.
};

// A *thread group* holds one group on chip: some of a block's threads, or on CUDA those of every block in a cluster.
typedef struct on_chip_job {
    norm_job norm;
    int cluster_bits;
    int thread_bits; // OpenCL's thread groups have 2^team_bits threads.
    int ahead;       // How many groups ahead to prefetch.

    // For rows.
    bool plain;             // There is one result and no activation, and backward has no addend.
    bool narrow_parameters; // They have x's type.

    // For other groups, which are `norm.group_lines` runs. For batch norm, lines and samples have changed places.
    bool batch;
    uint32_t tensors; // x, then dy in a backward pass, then the addend if there is one.
    uint32_t block_steps;
    uint32_t run_stride, step_stride; // From one of a thread's chunks to its next.
} on_chip_job;

// Element-by-element work.

// A tensor whose axes are counted through as one.
typedef struct flat_tensor {
    GLOBAL char *data;
    isobit_type type;
    flat_axis axis;
} flat_tensor;

// A thread takes so many *vectors* of MAX_LANES elements.
enum { MAPPED_VECTORS = 2 };

// For bfloat16 math on packed tensors, the form is the function.
typedef struct map_job {
    range elements;
    isobit_bf16_function function;
    int operand_count;
    flat_tensor operands[MAX_OPERANDS], result;
} map_job;

#define MAP_POINTERS(X) X(x, operands[0].data) X(y, operands[1].data) X(z, operands[2].data) X(result, result.data)

// Converts a matrix that is dense down its columns to one that is dense along its rows. A block takes TRANSPOSED_ROWS,
// and a column for every two threads. The variant's type is the result's.
enum { TRANSPOSED_ROWS = 32 };

typedef struct transpose_job {
    int64_t rows, columns;
    table from, to;
} transpose_job;

#define TRANSPOSE_POINTERS(X) X(from, from.data) X(to, to.data)

// Local response normalisation.

typedef struct lrn_window {
    int64_t extent, before, after;
    float scale, beta, k;
} lrn_window;

// A thread takes a *segment* of elements along the window's axis. Kernels exist for windows that reach so far each way.
enum { LRN_SEGMENT = 16, LRN_SHORT_REACH = 2, LRN_LONG_REACH = 4 };

// A *position* is a place on the axes before the window's, and one on those after it.
typedef struct lrn_operand {
    GLOBAL char *data;
    int64_t outer_pitch, inner_pitch;
    int32_t pitch;
} lrn_operand;

// The form is the reach, plus LRN_BACKWARD for that pass.
enum { LRN_BACKWARD = 2 * LRN_LONG_REACH };

typedef struct lrn_segments_job {
    lrn_window window;
    int64_t positions, inner_positions;
    uint32_t segments; // At each position.
    bool window_innermost;
    lrn_operand x, dy, result;
} lrn_segments_job;

#define LRN_SEGMENTS_POINTERS(X) X(x, x.data) X(dy, dy.data) X(result, result.data)

// What a pass makes of each element's window sum.
typedef enum lrn_step { LRN_SUM, LRN_RESPOND, LRN_INFLUENCE, LRN_GRADIENT } lrn_step;

typedef struct lrn_pass_job {
    lrn_window window;
    lrn_step step;
    bool squared;
    int64_t elements, stride; // Neighbours in a window are `stride` apart in the count of elements.
    int64_t source_pitch;
    flat_tensor source, x, dy, damped, result;
} lrn_pass_job;

#define LRN_PASS_POINTERS(X) \
    X(source, source.data) X(x, x.data) X(dy, dy.data) X(damped, damped.data) X(result, result.data)
