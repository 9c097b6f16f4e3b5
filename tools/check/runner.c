#include "check/check.h"
#include "command.h"
#include "fixture/onnx_writer.h"

#include <inttypes.h>
#include <stdio.h>

static const char help[] =
    "usage: isobit check [OPTION]... [FILTER]...\n\n"
    "Runs the conformance cases against a float64 reference, and exits with 1 if any fails.\n"
    "The results must also have the bits of a scalar program that fixes the order of arithmetic. On a GPU,\n"
    "that holds for forward passes which stay off tensor cores.\n"
    "It ends with a fingerprint of the results. For the same cases, every CPU prints the same one.\n"
    "With --forward, so does every GPU.\n";

static const test_case *const suites[] = {norm_cases,      norm_traps, lrn_cases,   linear_cases,    recurrent_cases,
                                          recurrent_traps, bf16_cases, model_cases, model_identities};

static const char *const verdict_names[] = {"passed", "skipped", "FAILED"};

static fixture run_twice(const request *given, const device *on, const test_case *of, int number) {
    uint64_t seed = mix(0, (uint64_t)number);
    for (const char *letter = of->name; *letter; letter++) seed = mix(seed, (unsigned char)*letter);
    const instance which = {of, number % of->count};
    fixture plain = {on, given->threads, .random = seed, .only_bits = given->bits, .only_forward = given->forward},
            perturbed = {on, .perturbed = true, .random = seed, .only_forward = given->forward};
    run_fixture(&plain, run_instance, &which);
    if (plain.verdict != PASSED || !needs_reference(&plain)) return plain;
    run_fixture(&perturbed, run_instance, &which);
    if (perturbed.verdict == PASSED && has_committed_bits(&plain) && perturbed.hash != plain.hash) {
        perturbed.verdict = FAILED;
        (void)snprintf(perturbed.message, sizeof perturbed.message,
                       "other alignment, threads or rounding gave other bits");
    }
    return perturbed;
}

typedef struct outcome {
    int counts[FAILED + 1];
    uint64_t hash;
} outcome;

static outcome run_case(const request *given, const device *on, const test_case *of) {
    outcome sum = {{0}, 0};
    for (int number = 0; number < of->count * given->rounds; number++) {
        const fixture t = run_twice(given, on, of, number);
        if (t.verdict == LEFT_OUT) continue;
        sum.hash = mix(sum.hash, t.hash);
        if (sum.counts[t.verdict]++ < (t.verdict == FAILED ? 3 : 1) && t.verdict != PASSED)
            (void)fprintf(stderr, "%s %s #%d%s: %s\n    %s\n", verdict_names[t.verdict], of->name, number,
                          t.perturbed ? ", perturbed" : "", t.subject, t.message);
    }
    return sum;
}

static void print_outcome(const request *given, const char *name, const char *hash_name, const outcome *sum) {
    printf(given->json ? "{\"name\": \"%s\", \"passed\": %d, \"skipped\": %d, \"failed\": %d, \"%s\": \"%016" PRIx64
                         "\"}\n"
                       : "%-44s %5d passed %4d skipped %4d failed  %s %016" PRIx64 "\n",
           name, sum->counts[PASSED], sum->counts[SKIPPED], sum->counts[FAILED], hash_name, sum->hash);
    (void)fflush(stdout);
}

static void add_case(const request *given, const device *on, const test_case *of, outcome *total) {
    const outcome sum = run_case(given, on, of);
    if (sum.counts[PASSED] + sum.counts[SKIPPED] + sum.counts[FAILED] == 0) return;
    print_outcome(given, of->name, "hash", &sum);
    for (int kind = PASSED; kind <= FAILED; kind++) total->counts[kind] += sum.counts[kind];
    if (!of->large) total->hash = mix(total->hash, sum.hash);
}

// Only CPUs run models.
static bool is_covered(const request *given, const device *on, const test_case *suite) {
    if (suite == model_cases || suite == model_identities) return is_cpu(on) && !given->forward;
    return suite != bf16_cases || !given->forward;
}

int check_command(int count, char **arguments) {
    const request given = parse_request(count, arguments, "dtrLbfwljh", help);
    const device on = device_named(given.device);
    save_models_in(given.save);
    outcome total = {{0}, 0};
    int selected = 0;
    for (int suite = 0; suite < COUNT_OF(suites); suite++) {
        for (const test_case *of = suites[suite]; of->name; of++) {
            if (!is_covered(&given, &on, suites[suite])) continue;
            if (!is_selected(&given, of->name) || (of->large && !given.large)) continue;
            selected++;
            if (given.list) {
                (void)puts(of->name);
            } else {
                add_case(&given, &on, of, &total);
            }
        }
    }
    if (!selected) quit("no case matches the filters; --list prints the names");
    if (!given.list) print_outcome(&given, on.name, "fingerprint", &total);
    return total.counts[FAILED] > 0;
}
