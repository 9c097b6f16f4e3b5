// A target for libFuzzer. The input steers the choices of one random case: a valid call, or a damaged one.
#include "command.h"
#include "tests.h"

#include <stdio.h>
#include <stdlib.h>

static const test_case *case_at(int place) {
    static char *const filters[] = {"random", "empty", "recurrent int8", "bf16 layouts", "damaged", NULL};
    static const test_case *const suites[] = {norm_cases,      lrn_cases,  linear_cases,
                                              recurrent_cases, bf16_cases, damage_tests};
    for (int suite = 0; suite < COUNT_OF(suites); suite++)
        for (const test_case *of = suites[suite]; of->name; of++)
            if (is_selected(&(request){.filters = filters}, of->name) && place-- == 0) return of;
    return NULL;
}

static void run_any(fixture *t, const void *work) {
    const test_case *of = work;
    of->run(t, draw(t, 0, of->count - 1));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const test_case *of = size ? case_at(data[0] % 32) : NULL;
    if (!of) return -1;
    const device cpu = device_named(NULL);
    fixture t = {&cpu, 1, .script = data + 1, .script_end = data + size};
    run_fixture(&t, run_any, of);
    if (t.verdict != FAILED) return 0;
    (void)fprintf(stderr, "FAILED %s: %s\n    %s\n", of->name, t.subject, t.message);
    abort();
}
