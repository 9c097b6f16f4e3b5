// How time and scratch grow when each norm, LRN and recurrent workload has ten times the work, along either of two
// axes. It needs about 16 GB of memory.
#include "bench/runner.h"

#include <stdio.h>

static const char help[] =
    "usage: scaling [OPTION]... [FILTER]...\n\n"
    "Prints how time and scratch grow with ten times the work. The filters are isobit bench's.\n";

enum { FACTOR = 10 };

typedef struct cost {
    workload of;
    double seconds, over_limit;
    size_t scratch;
} cost;

// isobit bench checks the results. At these sizes its reference would take hours.
static void measure(fixture *t, const void *work) {
    cost *found = (cost *)work;
    job timed = set_up_job(t, &found->of);
    if (timed.norm) CALL(t, run_norm(timed.norm)); // Backward needs its statistics.
    CALL(t, isobit_scratch_measure_begin(t->context));
    run_job(&timed);
    CALL(t, isobit_scratch_measure_end(t->context, &found->scratch));
    timed_call calls[TIMED_CALLS] = {0};
    found->over_limit = time_job(t, &timed, calls);
    found->seconds = calls[ISOBIT].seconds;
}

static cost cost_of(const request *given, workload of) {
    const device on = device_named(given->device);
    cost found = {.of = of};
    fixture t = {&on, given->threads, .random = 1, .timed = true};
    run_fixture(&t, measure, &found);
    if (t.verdict != PASSED) quit("%s: %s", of.name, t.message);
    return found;
}

static int64_t *axis_of(workload *of, bool last) {
    shape *sizes = of->family == NORM ? &of->norm.shape : &of->lrn.shape;
    if (of->family == RECURRENT) return last ? &of->network.batch : &of->network.steps;
    return &sizes->size[last ? sizes->rank - 1 : 0];
}

int main(int count, char **arguments) {
    const request given = parse_request(count, arguments, "dth", help);
    for (const workload *of = all_workloads(); of->name[0]; of++) {
        if (of->family == BF16_MATH || of->family == LINEAR || of->planned || !is_selected(&given, of->name)) continue;
        const cost base = cost_of(&given, *of);
        for (int last = 0; last < 2; last++) {
            workload grown = *of;
            *axis_of(&grown, last) *= FACTOR;
            const cost found = cost_of(&given, grown);
            const char *const axes[2][2] = {{"first axis", "last axis"}, {"steps", "batch"}};
            printf("{\"suite\": \"scaling\", \"name\": \"%s\", \"axis\": \"%s\", \"time\": %.2f, "
                   "\"over_limit\": %.2f, \"scratch\": %zu, \"grown_scratch\": %zu}\n",
                   of->name, axes[of->family == RECURRENT][last], found.seconds / base.seconds,
                   found.over_limit / base.over_limit, base.scratch, found.scratch);
            (void)fflush(stdout);
        }
    }
    return 0;
}
