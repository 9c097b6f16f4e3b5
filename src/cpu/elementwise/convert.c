#include "cpu/elementwise/convert.h"
#include "core/backend.h"
#include "core/threads.h"
#include "cpu/elements.h"

typedef struct conversion {
    const cpu_kernels *kernels;
    const convert_problem *problem;
    int tasks;
} conversion;

static void convert_task(void *work, int index) {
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

void isobit_convert_tensor(const isobit_context *context, const convert_problem *problem) {
    const int tasks = tasks_for(context, element_count(&problem->x), 2 * (int64_t)ELEMENTS_WORTH_A_THREAD);
    isobit_run_tasks(context, tasks, convert_task, &(conversion){kernels_of(context), problem, tasks});
}

static isobit_status run(const isobit_plan *plan, char *scratch) {
    (void)scratch;
    isobit_convert_tensor(plan->context, plan->problem);
    return ISOBIT_OK;
}

const routine isobit_cpu_convert = {&isobit_convert_operation, .run = run};
