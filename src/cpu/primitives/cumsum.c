// Cumulative sums along each line, from first to last.
#include "cpu/primitives/nest.h"
#include "cpu/primitives/scalars.h"

static isobit_status plan_cumsum(isobit_plan *plan) {
    plan_lines(plan, 2);
    return ISOBIT_OK;
}

static void cumsum_task(void *work, int task) {
    const nest_job *job = work;
    const cumsum_problem *p = job->plan->problem;
    const loop_nest *nest = job->plan->state;
    const int last = p->x.rank - 1;
    const int64_t y_pitch = pitch_of(&p->y, last), x_pitch = pitch_of(&p->x, last);
    EACH_TILE (tile, nest, task) {
        EACH_ELEMENT (tile, row, line) {
            char *y = element_in(nest, &tile, 0, row, line), *x = element_in(nest, &tile, 1, row, line);
            copy_element(y, x, p->x.type);
            for (int64_t i = 1; i < p->x.shape[last]; i++)
                combine_elements(OP_ADD, p->x.type, y + i * y_pitch, y + (i - 1) * y_pitch, x + i * x_pitch);
        }
    }
}

static isobit_status run_cumsum(const isobit_plan *plan, char *scratch) { return run_nest(plan, scratch, cumsum_task); }

const routine isobit_cpu_cumsum_step = {NULL, sizeof(loop_nest), plan_cumsum, .run = run_cumsum};
