// Gathering and scattering by indices that are checked as they are used.
#include "cpu/primitives/nest.h"
#include "cpu/primitives/scalars.h"

enum { Y, X, INDEX, OPERANDS };

typedef struct index_plan {
    loop_nest nest;
    int indexed; // Y or X.
    int64_t extent, pitch;
    map_op op;
} index_plan;

static isobit_status plan_indexing(isobit_plan *plan, int indexed, map_op op) {
    const isobit_tensor *tensors = plan->problem;
    const int rank = tensors[INDEX].rank;
    index_plan *own = plan->state;
    isobit_make_nest(&own->nest, tensors, OPERANDS, rank, indexed == X ? MEMORY_ORDER : ROW_MAJOR);
    isobit_cut_nest(&own->nest, plan->context, MAX_SIZE, MAX_SIZE, 0);
    own->indexed = indexed;
    own->extent = tensors[indexed].shape[rank];
    own->pitch = pitch_of(&tensors[indexed], rank);
    own->op = op;
    return ISOBIT_OK;
}

static isobit_status plan_gather(isobit_plan *plan) { return plan_indexing(plan, X, OP_IDENTITY); }

static isobit_status plan_scatter(isobit_plan *plan) {
    return plan_indexing(plan, Y, ((const scatter_problem *)plan->problem)->op);
}

static isobit_status move_row(const cpu_kernels *kernels, const index_plan *own, const nest_tile *tile, int64_t row) {
    const loop_nest *nest = &own->nest;
    const bool whole = nest->level[COLUMNS].pitch[INDEX] == 0 && own->op == OP_IDENTITY; // One index serves the row.
    for (int64_t column = 0; column < (whole ? 1 : tile->columns); column++) {
        int64_t index = load_integer(nest->type[INDEX], element_in(nest, tile, INDEX, row, column));
        TRY(wrap_index(&index, own->extent));
        element_run runs[] = {run_from(row_run(rows_in(nest, tile, Y), row), column),
                              run_from(row_run(rows_in(nest, tile, X), row), column)};
        runs[own->indexed].data += index * own->pitch;
        if (whole) {
            isobit_move_elements(kernels, runs[Y], runs[X], tile->columns);
        } else if (own->op == OP_IDENTITY) {
            copy_element(runs[Y].data, runs[X].data, nest->type[Y]);
        } else {
            combine_elements(own->op, nest->type[Y], runs[Y].data, runs[Y].data, runs[X].data);
        }
    }
    return ISOBIT_OK;
}

static isobit_status run_indexing(const isobit_plan *plan, char *scratch) {
    (void)scratch;
    const index_plan *own = plan->state;
    EACH_TILE (tile, &own->nest, 0)
        for (int64_t row = 0; row < tile.rows; row++) TRY(move_row(kernels_of(plan->context), own, &tile, row));
    return ISOBIT_OK;
}

const routine isobit_cpu_gather_step = {NULL, sizeof(index_plan), plan_gather, .run = run_indexing};
const routine isobit_cpu_scatter_step = {NULL, sizeof(index_plan), plan_scatter, .run = run_indexing};
