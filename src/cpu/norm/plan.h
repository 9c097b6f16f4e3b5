// How a norm is cut up. None of these sizes changes a bit of the results.
//
// A *panel* is some whole groups of one sample, or some small samples. It is reduced and then normalised while it is
// still in cache. Kernels see it a *tile* at a time.
//
// Threads take separate panels if there are enough. Otherwise they share each panel, by its tiles of lines and by
// *segments* of their length. A segment is a power of two of blocks, so its sum is a node of the line's pairwise tree.
//
// The parameters' gradients are a pairwise sum too. Each of its terms is a sample, or for elementwise
// weights a chain of rows or a span of columns. A thread takes a *chunk* of terms, which is again a power of two.
#pragma once

#include "cpu/kernels/norm.h"
#include "ops/norm.h"

// One of the tensors that have x's shape.
typedef struct operand {
    const isobit_tensor *tensor;      // NULL if absent.
    flat_axis samples, lines, length; // With blocked channels, the blocks, and each position's elements in turn.
} operand;

typedef enum operand_name { X, RESIDUAL, DY, DSUM, Y, SUM, DX, DRESIDUAL, OPERAND_NAMES } operand_name;

typedef struct norm_plan {
    const isobit_context *context;
    const cpu_kernels *kernels;
    const norm_problem *problem;
    operand operands[OPERAND_NAMES];

    bool lines_are_rows; // A reduced axis is innermost in memory, or must be made so.
    bool staged;         // Some tiles must be copied to make their rows dense, evenly spaced and of one type.
    bool pipelined;      // A panel is one tile, and one loop can take both steps of a pass.
    bool stream;         // Results go out by non-temporal stores.
    int64_t lookahead;   // The prefetch distance in bytes, or 0.

    int64_t joined_columns; // The width of the rows if they are joined, as in norm_tile. Otherwise 0.
    int64_t panel_lines, panels_per_sample, samples_per_panel;
    int64_t tile_lines, tile_length;
    int64_t run_length; // In a channels-first batch norm, the dense positions of each sample. Otherwise 0.
    int64_t segment_length, segments;

    int64_t weights; // How many there are, if their gradients are wanted, and otherwise 0.
    int64_t terms, chunk_terms, chunks;
    int64_t weight_panels; // Where each line has a weight, a task is one chunk of one of these panels.

    // Threads take separate chunks as workers, or share each panel as helpers. One of these is 1.
    int workers, helpers;
    int64_t worker_bytes, thread_bytes;
} norm_plan;

// Sets all but worker_bytes and thread_bytes.
void isobit_choose_norm_blocking(const isobit_context *context, const norm_problem *problem, norm_plan *plan);

static inline const operand *operand_of(const norm_plan *plan, operand_name name) {
    return plan->operands[name].tensor ? &plan->operands[name] : NULL;
}

static inline bool repeats_terms(const norm_plan *plan) { return plan->joined_columns && !plan->lines_are_rows; }

static inline bool sums_chains_of_rows(const norm_plan *plan) {
    return plan->weights && plan->problem->elementwise && plan->lines_are_rows;
}
