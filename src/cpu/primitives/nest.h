// A loop nest over several tensors of one shape, cut into tiles of rows and columns. Axes are merged where they can be.
#pragma once

#include "core/backend.h"
#include "core/threads.h"
#include "cpu/elements.h"
#include "ops/primitives.h"

enum { NEST_OPERANDS = 1 + MAP_INPUTS, COLUMNS = 0, ROWS = 1 };

typedef struct nest_level {
    int64_t extent;
    int64_t tile, tiles; // Only columns and rows have more than one index in a tile.
    int64_t pitch[NEST_OPERANDS];
} nest_level;

typedef struct loop_nest {
    int operands, levels, tasks; // There are at least two levels.
    int64_t tiles;
    isobit_type type[NEST_OPERANDS];
    char *origin[NEST_OPERANDS];
    nest_level level[ISOBIT_MAX_RANK]; // From the innermost.
} loop_nest;

typedef enum nest_order {
    ROW_MAJOR,
    MEMORY_ORDER, // The first tensor's. The rows follow another tensor's dense axis, so that a tile can be transposed.
} nest_order;

// Over the first `rank` axes of these tensors. Some may be absent.
void isobit_make_nest(loop_nest *nest, const isobit_tensor *tensors, int count, int rank, nest_order order);

// Chooses tiles of at most so many columns and elements, and the threads for `work` in all.
void isobit_cut_nest(loop_nest *nest, const isobit_context *context, int64_t columns, int64_t elements, int64_t work);

// For a primitive that goes along the last axis of its first `tensors` tensors one element at a time.
static inline void plan_lines(isobit_plan *plan, int tensors) {
    enum { LINES_PER_TILE = 8 };
    const isobit_tensor *first = plan->problem;
    isobit_make_nest(plan->state, first, tensors, first->rank - 1, MEMORY_ORDER);
    isobit_cut_nest(plan->state, plan->context, LINES_PER_TILE, 1, 4 * element_count(&first[tensors - 1]));
}

typedef struct nest_tile {
    int64_t rows, columns;
    char *at[NEST_OPERANDS];
} nest_tile;

void isobit_find_tile(const loop_nest *nest, int64_t index, nest_tile *tile);

static inline void find_tile(const loop_nest *nest, int64_t index, nest_tile *tile) {
    if (index) {
        isobit_find_tile(nest, index, tile);
        return;
    }
    tile->rows = nest->level[ROWS].tile;
    tile->columns = nest->level[COLUMNS].tile;
    memcpy(tile->at, nest->origin, sizeof tile->at);
}

static inline element_rows rows_in(const loop_nest *nest, const nest_tile *tile, int operand) {
    return (element_rows){{tile->at[operand], nest->type[operand], nest->level[COLUMNS].pitch[operand]},
                          nest->level[ROWS].pitch[operand]};
}

static inline char *element_in(const loop_nest *nest, const nest_tile *tile, int operand, int64_t row, int64_t column) {
    return run_from(row_run(rows_in(nest, tile, operand), row), column).data;
}

// What a primitive's tasks are given. The state begins with its nest.
typedef struct nest_job {
    const isobit_plan *plan;
    char *scratch;
} nest_job;

static inline range tiles_of(const loop_nest *nest, int task) {
    return nest->tasks == 1 ? (range){0, nest->tiles} : split_evenly(nest->tiles, nest->tasks, task);
}

static inline isobit_status run_nest(const isobit_plan *plan, char *scratch, isobit_task task) {
    const loop_nest *nest = plan->state;
    nest_job job = {plan, scratch};
    if (nest->tasks == 1) {
        task(&job, 0);
    } else {
        isobit_run_tasks(plan->context, nest->tasks, task, &job);
    }
    return ISOBIT_OK;
}

#define EACH_TILE(tile, nest, task)                                                  \
    nest_tile tile;                                                                  \
    for (range tiles_left = tiles_of(nest, task);                                    \
         tiles_left.count > 0 && (find_tile(nest, tiles_left.first, &(tile)), true); \
         tiles_left.first++, tiles_left.count--)

#define EACH_ELEMENT(tile, row, column)             \
    for (int64_t row = 0; row < (tile).rows; row++) \
        for (int64_t column = 0; column < (tile).columns; column++)
