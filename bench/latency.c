// What a real-time thread cares about: the slowest of many steps, and whether silence makes them slower.
// Times are in microseconds.
#include "bench/timing.h"
#include "bench/workloads.h"
#include "command.h"

#include <stdio.h>

enum { STEPS = 100000 };

// Without a bias, silence lets the state decay towards the subnormals.
static void time_steps(fixture *t, const network_fixture *n, bool silent) {
    double *times = take_doubles(t, STEPS);
    array *x = n->in[SEQUENCE];
    for (int step = 0; step < STEPS; step++) {
        for (int64_t i = 0; i < x->count; i++) x->values[i] = silent ? 0 : draw_signed(t);
        store(t, x);
        const double start = seconds_now();
        CALL(t, run_network(n));
        times[step] = (seconds_now() - start) * 1e6;
    }
    const double median = median_of(times, STEPS);
    const isobit_network_options *o = &n->config.options;
    printf("{\"suite\": \"latency\", \"name\": \"%s I%d H%d, %s\", \"median\": %.2f, \"99.9%%\": %.2f, \"slowest\": "
           "%.1f}\n",
           cell_names[o->cell], (int)o->inputs, (int)o->units, silent ? "silence" : "noise", median,
           times[STEPS - STEPS / 1000], times[STEPS - 1]);
}

static void time_network(fixture *t, const void *options) {
    const network_config c = {*(const isobit_network_options *)options, 1, 1, .initial = true, .in_place = true};
    const network_fixture *n = check_network(set_up_network(t, c));
    time_steps(t, n, false);
    time_steps(t, n, true);
}

// So many steps of a larger layer would take minutes.
static bool is_small_step(const workload *of) {
    const network_config *c = &of->network;
    return of->family == RECURRENT && !of->planned && c->options.precision == ISOBIT_F32 && c->steps * c->batch == 1 &&
           c->options.units <= 128;
}

int main(void) {
    const device cpu = device_named(NULL);
    for (const workload *of = all_workloads(); of->name[0]; of++) {
        if (!is_small_step(of)) continue;
        fixture t = {&cpu, 1, .random = 1, .timed = true};
        run_fixture(&t, time_network, &of->network.options);
        if (t.verdict != PASSED) quit("%s", t.message);
    }
    return 0;
}
