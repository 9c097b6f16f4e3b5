#include "harness.h"
#include "bench/timing.h"
#include "command.h"
#include "fixture/number.h"

#include <stdio.h>

static const char help[] = "usage: isobit_kernels [--time] [FILTER]...\n\n"
                           "Tests each kernel on each CPU target. With --time, prints nanoseconds a call instead.\n";

enum { SEEDS = 40 };

static double seconds_a_call;

void call_kernel(fixture *t, void (*call)(void *work), void *work) {
    call(work);
    if (!t->timed) return;
    timed_call timed = {.run = call, .work = work};
    time_calls(t->device, &timed, 1);
    seconds_a_call = timed.seconds;
}

matrix draw_matrix(fixture *t, isobit_type type, int64_t rows, int64_t columns, int padding) {
    const int64_t size = isobit_type_size(type), pitch = round_up(columns, padding) * size;
    const matrix values = {take_guarded(t, (size_t)(rows * pitch)), pitch};
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            write_number(type, row_at(values, row) + column * size, round_to(type, draw_signed(t)));
    return values;
}

float_matrix draw_floats(fixture *t, int64_t rows, int64_t columns, int padding) {
    return (float_matrix){(void *)draw_matrix(t, ISOBIT_F32, rows, columns, padding).data, round_up(columns, padding)};
}

void hash_matrix(fixture *t, isobit_type type, matrix values, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            const double value = read_number(type, row_at(values, row) + column * isobit_type_size(type));
            uint64_t bits = 1; // Of any NaN.
            if (!isnan(value)) memcpy(&bits, &value, sizeof bits);
            t->hash = mix(t->hash, bits);
        }
    }
}

void hash_floats(fixture *t, float_matrix values, int64_t rows, int64_t columns) {
    hash_matrix(t, ISOBIT_F32, (matrix){(char *)values.data, values.stride * (int64_t)sizeof(float)}, rows, columns);
}

static void run_test(fixture *t, const void *work) {
    const kernel_test *test = work;
    test->run(t, kernels_of(t->context), test->variant);
}

static fixture run_on(const char *target, const kernel_test *test, int seed, bool timed) {
    const device on = device_named(target);
    fixture t = {&on, 1, .random = mix(1, (uint64_t)seed), .timed = timed};
    run_fixture(&t, run_test, test);
    t.device = NULL;
    return t;
}

static bool passes(const kernel_test *test) {
    for (int seed = 0; seed < SEEDS; seed++) {
        const uint64_t expected = run_on("portable", test, seed, false).hash;
        for (int index = 0; isobit_target_name(index); index++) {
            const fixture t = run_on(isobit_target_name(index), test, seed, false);
            if (t.verdict == PASSED && t.hash == expected) continue;
            printf("FAILED on %s with seed %d: %s\n", isobit_target_name(index), seed,
                   t.verdict == PASSED ? "other bits than the portable target's" : t.message);
            return false;
        }
    }
    puts("passed");
    return true;
}

static void print_times(const kernel_test *test) {
    for (int index = 0; isobit_target_name(index); index++) {
        run_on(isobit_target_name(index), test, 0, true);
        printf("  %s %10.1f", isobit_target_name(index), seconds_a_call * 1e9);
    }
    puts("");
}

int main(int count, char **arguments) {
    static const kernel_test *const suites[] = {element_tests, gemm_tests, cell_tests,
                                                norm_tests,    lrn_tests,  model_tests};
    const bool timed = count > 1 && strcmp(arguments[1], "--time") == 0;
    const request given = parse_request(count - timed, arguments + timed, "h", help);
    int selected = 0, failed = 0;
    for (int suite = 0; suite < COUNT_OF(suites); suite++) {
        for (const kernel_test *test = suites[suite]; test->name; test++) {
            if (!is_selected(&given, test->name)) continue;
            printf("%-40s", test->name);
            (void)fflush(stdout); // A guard page or an assertion may stop the program.
            if (timed) print_times(test);
            failed += !timed && !passes(test);
            selected++;
        }
    }
    if (!selected) quit("no test matches the filters");
    return failed > 0;
}
