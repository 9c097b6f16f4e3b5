// What a real-time thread cares about: the slowest of many steps, and whether silence makes them slower.
// Times are in microseconds.
#include "bench/timing.h"
#include "command.h"
#include "fixture/recurrent.h"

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

int main(void) {
    const device cpu = device_named(NULL);
    const isobit_network_options networks[] = {isobit_network_defaults(ISOBIT_LSTM, 1, 32),
                                               isobit_network_defaults(ISOBIT_LSTM, 128, 128),
                                               isobit_network_defaults(ISOBIT_GRU, 8, 16)};
    for (int i = 0; i < COUNT_OF(networks); i++) {
        fixture t = {&cpu, 1, .random = 1, .timed = true};
        run_fixture(&t, time_network, &networks[i]);
        if (t.verdict != PASSED) quit("%s", t.message);
    }
    return 0;
}
