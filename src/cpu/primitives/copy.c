#include "cpu/primitives/nest.h"

// A square of this side keeps both sides of a transpose in the first-level cache.
enum { TILE_SIDE = 64, TILE_ELEMENTS = TILE_SIDE * TILE_SIDE };

static isobit_status plan_copy(isobit_plan *plan) {
    const copy_problem *p = plan->problem;
    loop_nest *nest = plan->state;
    isobit_make_nest(nest, &p->y, 2, p->y.rank, MEMORY_ORDER);
    const bool transposes =
        nest->level[ROWS].pitch[1] == isobit_type_size(p->x.type) && nest->level[ROWS].extent >= TILE_SIDE;
    isobit_cut_nest(nest, plan->context, transposes ? TILE_SIDE : TILE_ELEMENTS, TILE_ELEMENTS,
                    element_count(&p->y) / 2);
    return ISOBIT_OK;
}

static void copy_task(void *work, int task) {
    const nest_job *job = work;
    const loop_nest *nest = job->plan->state;
    EACH_TILE (tile, nest, task)
        isobit_move_rows(kernels_of(job->plan->context), rows_in(nest, &tile, 0), rows_in(nest, &tile, 1), tile.rows,
                         tile.columns);
}

static isobit_status run_copy(const isobit_plan *plan, char *scratch) { return run_nest(plan, scratch, copy_task); }

const routine isobit_cpu_copy_step = {NULL, sizeof(loop_nest), plan_copy, .run = run_copy};
