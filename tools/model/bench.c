#include "bench/timing.h"
#include "model/ports.h"
#include "model/text.h"

#include <inttypes.h>
#include <stdlib.h>

static const char help[] =
    "usage: isobit bench [OPTION]... MODEL\n\n"
    "Times the calls of an ONNX model, lists its costliest steps, and prints a hash of its outputs, which is\n"
    "the same on every CPU. Without --value, floats are seeded noise, a sample rate is 16000, and other\n"
    "integers are 1. Without --shape, an open batch size is 1, and an open length is the first of 64, 512,\n"
    "16000 and 1 that the model takes.\n\n"
    "    isobit bench --shape input=1x576 --value sr=16000 --state state=stateN silero_vad.onnx\n";

enum { LEAST_CALLS = 5, MAX_CALLS = 1 << 20, HASHED_FRAMES = 8 };

typedef struct call_times {
    int calls;
    double mean, median, percentile_99, worst; // Only the mean is right on a clock as coarse as a browser's.
} call_times;

// The steps that share a node or a primitive.
typedef struct cost {
    const char *name, *op_type;
    int steps;
    int64_t operations;
    double seconds;
} cost;

typedef struct cost_table {
    int count;
    cost *rows;
    double seconds;
} cost_table;

static void require(isobit_status status) {
    if (status != ISOBIT_OK) quit_with_last_error(setup_advice);
}

// Several frames of a stream, so that its state counts.
static uint64_t hash_outputs(const model_setup *setup) {
    uint64_t hash = 0;
    for (int frame = 0; frame < (setup->options.state_count ? HASHED_FRAMES : 1); frame++) {
        require(isobit_runner_run(setup->runner));
        for (int index = 0; index < setup->output_count; index++)
            hash = hash_elements(hash,
                                 isobit_runner_output(setup->runner, isobit_model_output(setup->model, index)->name));
    }
    return hash;
}

static call_times time_runner(isobit_runner *runner, double seconds) {
    static double times[MAX_CALLS];
    for (const double end = seconds_now() + seconds / 10; seconds_now() < end;) require(isobit_runner_run(runner));
    int calls = 0;
    double total = 0;
    for (const double end = seconds_now() + seconds;
         calls < LEAST_CALLS || (calls < MAX_CALLS && seconds_now() < end);) {
        const double start = seconds_now();
        require(isobit_runner_run(runner));
        total += times[calls++] = seconds_now() - start;
    }
    const double median = median_of(times, calls);
    return (call_times){calls, total / calls, median, times[(calls * 99 + 99) / 100 - 1], times[calls - 1]};
}

// Each step's median over some rounds, which a pause of the whole process cannot move.
static double *profile_steps(isobit_runner *runner, int steps, int rounds) {
    enum { MAX_ROUNDS = 101 };
    rounds = (int)imin(imax(rounds, 3), MAX_ROUNDS);
    double *seconds = allocate_zeroed((int64_t)steps * rounds, sizeof *seconds), of_step[MAX_ROUNDS];
    for (int round = 0; round < rounds; round++)
        require(isobit_runner_profile(runner, seconds + (int64_t)round * steps));
    for (int step = 0; step < steps; step++) {
        for (int round = 0; round < rounds; round++) of_step[round] = seconds[(int64_t)round * steps + step];
        seconds[step] = median_of(of_step, rounds);
    }
    return seconds;
}

static int by_name(const void *a, const void *b) {
    const cost *x = a, *y = b;
    const int order = strcmp(x->name, y->name);
    return order ? order : strcmp(x->op_type, y->op_type);
}

static int costliest_first(const void *a, const void *b) {
    const cost *x = a, *y = b;
    return (x->seconds < y->seconds) - (x->seconds > y->seconds);
}

static cost_table sum_costs(const isobit_runner *runner, const double *seconds, int steps, bool by_node) {
    cost_table table = {.rows = allocate_zeroed(steps, sizeof(cost))};
    for (int index = 0; index < steps; index++) {
        const isobit_step *step = isobit_runner_step(runner, index);
        table.rows[index] = (cost){by_node ? step->node : step->primitive, by_node ? step->op_type : "", 1,
                                   step->operations, seconds[index]};
        table.seconds += seconds[index];
    }
    qsort(table.rows, (size_t)steps, sizeof(cost), by_name);
    for (int index = 0; index < steps; index++) {
        const cost step = table.rows[index];
        if (table.count == 0 || by_name(&table.rows[table.count - 1], &step) != 0)
            table.rows[table.count++] = (cost){step.name, step.op_type, .steps = 0};
        cost *sum = &table.rows[table.count - 1];
        sum->steps++;
        sum->operations += step.operations;
        sum->seconds += step.seconds;
    }
    qsort(table.rows, (size_t)table.count, sizeof(cost), costliest_first);
    return table;
}

static void print_costs(const request *given, const char *kind, cost_table table) {
    printf(given->json ? ", \"%ss\": [" : "\nmicroseconds  share  steps   operations  %s\n", kind);
    for (int index = 0; index < imin(table.count, given->top); index++) {
        const cost *row = &table.rows[index];
        if (given->json) {
            printf("%s{\"name\": ", index ? ", " : "");
            print_json_string(row->name);
            printf(", \"op_type\": ");
            print_json_string(row->op_type);
            printf(", \"steps\": %d, \"operations\": %" PRId64 ", \"microseconds\": %.3f}", row->steps, row->operations,
                   row->seconds * 1e6);
        } else {
            printf("%12.2f %5.1f%% %6d %12" PRId64 "  ", row->seconds * 1e6,
                   100 * row->seconds / fmax(table.seconds, 1e-12), row->steps, row->operations);
            print_padded(row->op_type,
                         *row->op_type && *row->name ? (int)imax(12, (int64_t)strlen(row->op_type) + 1) : 0);
            print_text(stdout, row->name);
            printf("\n");
        }
    }
    if (given->json) printf("]");
    free(table.rows);
}

static void print_steps(const isobit_runner *runner, const double *seconds, int steps) {
    printf("\nmicroseconds   operations  step\n");
    for (int index = 0; index < steps; index++) {
        const isobit_step *step = isobit_runner_step(runner, index);
        printf("%12.2f %12" PRId64 "  %-12s ", seconds[index] * 1e6, step->operations, step->primitive);
        print_padded(step->op_type, 16);
        printf(" ");
        print_text(stdout, step->node);
        printf("\n");
    }
}

static void print_times(const model_setup *setup, const call_times *times, int steps, uint64_t hash) {
    printf(setup->given->json
               ? ", \"device\": \"%s\", \"threads\": %d, \"precision\": \"%s\", \"load_milliseconds\": %.3f, "
                 "\"plan_milliseconds\": %.3f, \"steps\": %d, \"calls\": %d, \"mean\": %.3f, \"microseconds\": %.3f, "
                 "\"percentile_99\": %.3f, \"worst\": %.3f, \"hash\": \"%016" PRIx64 "\""
               : "\n%s, threads %d, %s weights: loaded in %.1f ms, and planned in %.1f ms as %d steps\n%d calls, in "
                 "microseconds: mean %.2f, median %.2f, 99th percentile %.2f, worst %.2f\nhash %016" PRIx64 "\n",
           isobit_context_name(setup->context), setup->given->threads,
           setup->given->precision ? setup->given->precision : "f32", setup->load_seconds * 1e3,
           setup->plan_seconds * 1e3, steps, times->calls, times->mean * 1e6, times->median * 1e6,
           times->percentile_99 * 1e6, times->worst * 1e6, hash);
}

int bench_model_command(int count, char **arguments) {
    const request given = parse_request(count, arguments, "svSxcpdtTnajh", help);
    model_setup setup = load_model(&given, false);
    require(plan_model(&setup));
    const uint64_t hash = hash_outputs(&setup);
    const call_times times = time_runner(setup.runner, given.seconds);
    int steps = 0;
    while (isobit_runner_step(setup.runner, steps)) steps++;
    double *seconds = profile_steps(setup.runner, steps, times.calls / 2);

    if (given.json) printf("{");
    print_ports(&setup);
    print_times(&setup, &times, steps, hash);
    print_costs(&given, "node", sum_costs(setup.runner, seconds, steps, true));
    print_costs(&given, "primitive", sum_costs(setup.runner, seconds, steps, false));
    if (given.json) printf("}\n");
    if (given.steps && !given.json) print_steps(setup.runner, seconds, steps);
    free(seconds);
    release_model(&setup);
    return 0;
}
