#include "command.h"
#include "fixture/onnx_writer.h"
#include "tests.h"

#include <stdio.h>
#include <stdlib.h>

static void destroy_context(void *context) { isobit_context_destroy(context); }

void replace_context(fixture *t, const isobit_context_options *options) {
    CALL(t, isobit_context_create(options, &t->context));
    add_cleanup(t, destroy_context, t->context);
}

uint64_t checksum(array *const *arrays, int count) {
    uint64_t sum = 0;
    for (int i = 0; i < count; i++)
        for (size_t byte = 0; arrays[i] && byte < arrays[i]->bytes; byte++)
            sum = mix(sum, (unsigned char)arrays[i]->host[byte]);
    return sum;
}

// Stops at the first that does not pass.
static fixture run_each(const device *on, const test_case *of) {
    fixture t = {.verdict = PASSED};
    for (int index = 0; index < of->count && t.verdict == PASSED; index++) {
        t = (fixture){on, 1, .random = mix(1, (uint64_t)index)};
        run_fixture(&t, run_instance, &(instance){of, index});
    }
    return t;
}

int main(int count, char **arguments) {
    static const test_case *const suites[] = {view_tests,       refusal_tests,     damage_tests,       memory_tests,
                                              plan_tests,       thread_tests,      thread_count_tests, model_tests,
                                              model_file_tests, software_fma_tests};
    const request given = parse_request(count, arguments, "wh", "usage: isobit_tests [OPTION]... [FILTER]...\n");
    save_models_in(given.save);
    const device cpu = device_named(NULL);
    int selected = 0, failed = 0;
    for (int suite = 0; suite < COUNT_OF(suites); suite++) {
        for (const test_case *of = suites[suite]; of->name; of++) {
            if (!is_selected(&given, of->name)) continue;
            const fixture t = run_each(&cpu, of);
            printf("%-8s%s  %s\n",
                   t.verdict == PASSED   ? "passed"
                   : t.verdict == FAILED ? "FAILED"
                                         : "skipped",
                   of->name, t.message);
            if (t.verdict == FAILED && t.subject[0]) printf("        %s\n", t.subject);
            (void)fflush(stdout);
            selected++;
            failed += t.verdict == FAILED || (t.verdict == SKIPPED && getenv("ISOBIT_STRICT_TESTS"));
        }
    }
    if (!selected) quit("no test matches the filters");
    return failed > 0;
}
