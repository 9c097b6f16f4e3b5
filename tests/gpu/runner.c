#include "gpu_suites.h"

#include <stdio.h>
#include <stdlib.h>

enum { NO_GPU = 77 };

// Every second round is perturbed, which on a GPU shifts each tensor by one element.
static int count_failures(const device *on, const test_case *of, int rounds) {
    int counts[FAILED + 1] = {0};
    for (int number = 0; number < of->count * rounds; number++) {
        fixture t = {on, 1, .perturbed = number / of->count % 2, .random = mix(1, (uint64_t)number)};
        run_fixture(&t, run_instance, &(instance){of, number % of->count});
        if (t.verdict != PASSED && counts[t.verdict] < 3)
            printf("%s #%d: %s\n    %s\n", of->name, number, t.subject, t.message);
        counts[t.verdict]++;
    }
    printf("%-44s %5d passed %4d skipped %4d failed\n", of->name, counts[PASSED], counts[SKIPPED], counts[FAILED]);
    (void)fflush(stdout);
    return counts[FAILED];
}

int run_suites(const request *given, const driver *with, const test_case *const *suites) {
    device on = {.driver = with};
    const bool present = with->find(&on);
    if (given->device) on = device_named(given->device);
    int failures = 0, selected = 0;
    for (; *suites; suites++)
        for (const test_case *of = *suites; of->name; of++) {
            if (!is_selected(given, of->name) || (of->large && !given->large)) continue;
            if (!present) {
                printf("Skipped: %s\n", on.description);
                return NO_GPU;
            }
            selected++;
            failures += count_failures(&on, of, given->rounds);
        }
    if (!selected) quit("no case matches the filters");
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
