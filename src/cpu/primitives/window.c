// Weighted sums and maxima over windows, as in depthwise convolutions and pooling.
#include "cpu/kernels/reduce.h"
#include "cpu/primitives/nest.h"

typedef struct window_plan {
    loop_nest nest; // Over the windows.
    window_rows common;
    flat_axis taps;
} window_plan;

static isobit_status plan_window(isobit_plan *plan) {
    enum { WINDOWS_A_TILE = 256 };
    const window_problem *p = plan->problem;
    window_plan *own = plan->state;
    const int leading = p->y.rank - 1;
    const axis_set taps = axes_from(leading, p->x.rank - p->y.rank);
    isobit_make_nest(&own->nest, &p->y, 2, leading, MEMORY_ORDER);
    isobit_cut_nest(&own->nest, plan->context, WINDOWS_A_TILE, 1, element_count(&p->x) / 4);
    flatten(&p->x, taps, &own->taps);
    own->common = (window_rows){.channels = p->y.shape[leading],
                                .taps = extent_of(&p->x, taps),
                                .weights = {origin_of(&p->weights), pitch_of(&p->weights, 0)},
                                .bias = origin_of(&p->bias)};
    plan->scratch_bytes = own->common.taps * (int64_t)sizeof(int64_t);
    return ISOBIT_OK;
}

static void window_task(void *work, int task) {
    const nest_job *job = work;
    const window_plan *own = job->plan->state;
    const nest_level *windows = &own->nest.level[COLUMNS];
    window_rows rows = own->common;
    rows.tap_offsets = (const int64_t *)job->scratch;
    EACH_TILE (tile, &own->nest, task) {
        rows.y = (matrix){tile.at[0], windows->pitch[0]};
        rows.x = (matrix){tile.at[1], windows->pitch[1]};
        rows.rows = tile.columns;
        kernels_of(job->plan->context)->reduce->windows(&rows);
    }
}

static isobit_status run_window(const isobit_plan *plan, char *scratch) {
    const window_plan *own = plan->state;
    flat_offsets(&own->taps, (range){0, own->common.taps}, 1, (int64_t *)scratch);
    return run_nest(plan, scratch, window_task);
}

const routine isobit_cpu_window_step = {NULL, sizeof(window_plan), plan_window, .run = run_window};
