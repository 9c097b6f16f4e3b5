// The steps of a norm, on one tile: a matrix with dense rows. Sums follow the order of docs/numerics.md.
#pragma once

#include "cpu/kernels/statistics.h"

typedef enum norm_operand {
    NORM_X,
    NORM_RESIDUAL,
    NORM_DY,
    NORM_DSUM,
    NORM_RESULT, // y, the sum or dx.
    NORM_DRESIDUAL,
    NORM_OPERANDS,
} norm_operand;

// The most of a line that one tile holds, if lines are rows and if they are columns.
enum { ROW_TILE_LENGTH = 8 * SUM_BLOCK, COLUMN_TILE_LENGTH = SUM_BLOCK };

// Columns are normalised a few rows at a time: enough to reuse the lines' terms, and few enough for memory to keep up.
enum { ROWS_TOGETHER = 4 };

// A channel of a channels-first batch norm has a *run* of elements for each sample.
typedef struct row_runs {
    int64_t length;               // 0 if the rows are dense throughout.
    int64_t skipped;              // Where in its run each row starts.
    int64_t pitch[NORM_OPERANDS]; // Bytes from run to run.
} row_runs;

typedef struct norm_tile {
    isobit_type type;
    int64_t rows, columns;
    bool lines_are_rows;
    bool elementwise; // Weights vary along a line, not from line to line.
    bool centred, fixed_statistics;
    bool unframed; // Every frame is still the plain one, with a scale of 1 and a shift of 0.
    epsilon eps;
    isobit_activation activation;
    bool stream;       // Results may bypass the cache.
    int64_t lookahead; // Bytes from an input to the one that is worth prefetching meanwhile, or 0.
    matrix operand[NORM_OPERANDS];
    row_runs runs;

    // Narrow rows would leave vectors part empty. If they have no gaps, SUM_LANES of them can be taken as one. What
    // varies along a row must then be repeated that many times: the terms of lines that are columns, or elementwise
    // weights. Lines that are rows need two elements or more, and a table with the row of each joined column.
    bool joins_rows;
    const uint32_t *row_numbers;

    // With blocked channels, lines are rows, but `block` of them take turns along each row. Otherwise it is 1. The last
    // `padding` lines of the last row get zeros. A reduction takes one SUM_BLOCK at most, and if there are runs it
    // needs room for a span of each input.
    int block, padding;
    matrix spans;

    line_statistics lines;
    float *mean_gradient, *mean_dy_xhat; // For each line: its group's means of dx̂ and of dx̂·x̂.
    const void *weight, *bias;           // f32, of any alignment.

    // A reduction along rows sets one of `sums` for each line. One down columns does so at the end of a block. Until
    // then it keeps SUM_LANES rows of `lane_sums`, which lie `lane_stride` apart. With joined rows, that is the number
    // of columns.
    sum_arrays sums, lane_sums;
    int64_t lane_stride;
    bool starts_block, ends_block;
    sum_arrays weight_sums; // Elementwise weights' gradients, which each row adds to. NULL if they are not wanted.
} norm_tile;

// Moves the lines' terms on.
static inline void skip_lines(norm_tile *t, int64_t count) {
    t->lines = statistics_from(&t->lines, count);
    t->mean_gradient += count;
    t->mean_dy_xhat += count;
    if (t->elementwise) return;
    t->weight = (const float *)t->weight + count;
    t->bias = (const float *)t->bias + count;
}

typedef void norm_kernel(const norm_tile *tile);

typedef struct norm_kernels {
    norm_kernel *add_residual, *reduce, *normalise, *reduce_gradient, *input_gradient;

    // Sets `sums` to an elementwise weight's gradients, for each row of a tile whose lines are at most one span of
    // columns.
    norm_kernel *reduce_across_lines;

} norm_kernels;

// Takes both steps of a pass in one loop, and sets each line's terms on the way. The rows must be whole lines
// with elementwise weights, and have a bias only if they are centred. Returns how many it has done: it stops at
// a row that needs measuring again, and leaves a tile with rare options alone.
typedef int64_t pipeline_kernel(const norm_tile *tile);

// A pipeline starts every row from the plain frame, which a long centred row does not.
static inline int64_t longest_pipelined_row(bool centred) { return centred ? UNSAMPLED_GROUP : 16 * SUM_BLOCK; }

typedef struct pipeline_kernels {
    pipeline_kernel *forward, *backward;
} pipeline_kernels;
