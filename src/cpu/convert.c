#include "ops/convert.h"
#include "core/threads.h"
#include "cpu/elements.h"
#include "cpu/routines.h"

typedef struct conversion {
    const cpu_kernels *kernels;
    const convert_problem *problem;
    int tasks;
} conversion;

static void convert_share(void *work, int index) {
    const conversion *job = work;
    const isobit_tensor *x = &job->problem->x, *y = &job->problem->y;
    flat_axis from, to;
    flatten(x, ALL_AXES, &from);
    flatten(y, ALL_AXES, &to);
    const range share = split_evenly(element_count(x), job->tasks, index);
    for (range part = {share.first, 0}; part.first < share.first + share.count; part.first += part.count) {
        part.count = imin(share.first + share.count - part.first, flat_run(&to, part.first));
        const element_run target = {origin_of(y) + flat_offset(&to, part.first), y->type, to.pitch[0]};
        isobit_move_flat(job->kernels, GATHER, origin_of(x), x->type, &from, part, target);
    }
}

static isobit_status run(const isobit_context *context, const void *problem, char *scratch) {
    (void)scratch;
    conversion job = {kernels_of(context), problem, 1};
    job.tasks = tasks_for(context, element_count(&job.problem->x), 2 * (int64_t)ELEMENTS_WORTH_A_THREAD);
    isobit_run_tasks(context, job.tasks, convert_share, &job);
    return ISOBIT_OK;
}

const routine isobit_cpu_convert = {NULL, run};
