// How a norm is cut up.
//
// A *panel* is some whole groups of one sample. It is measured and then normalised while it is still in cache. Kernels
// see it a *tile* at a time. Its depth is cut into *segments*, each with sums of its own, so that threads can share a
// large panel. Likewise the panels are cut into *shares*, each with its own sums for the weights' gradients.
//
// These sizes decide the order of every addition, so they depend on the problem's shape alone: never on the threads
// or the target. Tiles' depth and segments do not depend on the number of samples or lines either.
#pragma once

#include "core/backend.h"
#include "cpu/kernels/statistics.h"
#include "ops/norm.h"

// One of the tensors that have x's shape.
typedef struct operand {
    char *data; // NULL if absent.
    flat_axis samples, lines, depth;
} operand;

typedef enum operand_name { X, RESIDUAL, DY, DSUM, Y, SUM, DX, DRESIDUAL, OPERAND_NAMES } operand_name;

typedef struct norm_plan {
    const isobit_context *context;
    const cpu_kernels *kernels;
    const norm_problem *problem;
    operand operands[OPERAND_NAMES];

    bool lines_are_rows; // Depth is innermost in memory, so statistics are taken along runs and not down columns.
    bool staged;         // Some tiles must be copied to make their rows dense and evenly spaced.
    bool pipelined;      // A panel is one tile, and one loop can take both steps of a pass.
    bool stream;
    int64_t lookahead;

    int64_t panel_lines, tile_lines;
    int64_t run_depth; // Tiles do not cross a multiple of this.
    int64_t tile_depth, tiles_per_run, depth_tiles, segments;

    // Panels form a grid. Those in one column use the same weights.
    int64_t panels_per_sample, panel_rows, panel_columns, shares;
    int64_t weights; // How many there are, if their gradients are wanted, and otherwise 0.

    // Threads take separate panels as workers, or join forces on each panel as helpers. One of these is 1.
    int workers, helpers;

    double *share_sums; // [slots][2][weights]
    char *worker_scratch, *thread_scratch;
    int64_t worker_bytes, thread_bytes;
} norm_plan;

void isobit_plan_norm(const isobit_context *context, const norm_problem *problem, norm_plan *plan);
