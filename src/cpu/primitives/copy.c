#include "cpu/primitives/copy.h"
#include "cpu/primitives/nest.h"
#include "ops/convert.h"

// A square of this side keeps both sides of a transpose in the first-level cache.
enum { TILE_SIDE = 64, TILE_ELEMENTS = TILE_SIDE * TILE_SIDE };

static void make_nest(loop_nest *nest, const isobit_context *context, const copy_problem *p) {
    isobit_make_nest(nest, &p->y, 2, p->y.rank, MEMORY_ORDER);
    const bool transposes =
        nest->level[ROWS].pitch[1] == isobit_type_size(p->x.type) && nest->level[ROWS].extent >= TILE_SIDE;
    isobit_cut_nest(nest, context, transposes ? TILE_SIDE : TILE_ELEMENTS, TILE_ELEMENTS, element_count(&p->y) / 2);
}

static void copy_task(void *work, int task) {
    const nest_job *job = work;
    const loop_nest *nest = job->plan->state;
    EACH_TILE (tile, nest, task)
        isobit_move_rows(kernels_of(job->plan->context), rows_in(nest, &tile, 0), rows_in(nest, &tile, 1), tile.rows,
                         tile.columns);
}

void isobit_copy_tensor(const isobit_context *context, const isobit_tensor *y, const isobit_tensor *x) {
    if (element_count(y) == 0) return;
    loop_nest nest;
    make_nest(&nest, context, &(copy_problem){*y, *x});
    isobit_run_tasks(context, nest.tasks, copy_task, &(nest_job){.plan = &(isobit_plan){context, .state = &nest}});
}

static isobit_status plan_step(isobit_plan *plan) {
    make_nest(plan->state, plan->context, plan->problem);
    return ISOBIT_OK;
}

static isobit_status run_step(const isobit_plan *plan, char *scratch) { return run_nest(plan, scratch, copy_task); }

static isobit_status run_conversion(const isobit_plan *plan, char *scratch) {
    (void)scratch;
    const convert_problem *p = plan->problem;
    isobit_copy_tensor(plan->context, &p->y, &p->x);
    return ISOBIT_OK;
}

const routine isobit_cpu_copy_step = {NULL, sizeof(loop_nest), plan_step, .run = run_step};
const routine isobit_cpu_convert = {&isobit_convert_operation, .run = run_conversion};
