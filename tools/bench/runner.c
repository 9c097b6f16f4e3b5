#include "bench/runner.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

static const char help[] =
    "usage: isobit bench [OPTION]... [FILTER]...\n"
    "       isobit bench [OPTION]... MODEL      (see `isobit bench --help model.onnx`)\n\n"
    "Checks each workload against a float64 reference, and times it. Beside the time stand its ratio to\n"
    "the machine's limit (a copy of as many bytes, or the peak rate of fused multiply-adds), its error in\n"
    "relative norm, and a hash of its result, which is the same on every CPU.\n\n"
    "    isobit bench --threads 2 'layer bf16' 'step lstm f32'\n";

typedef struct entry {
    const request *given;
    const workload *of;
    peer_maker make_peer;
} entry;

static void print_row(const entry *e, const fixture *t, const job *timed, const timed_call *calls, double over_limit) {
    const char *limit = timed->flops > 0 ? "fma peak" : "copy";
    const timed_call *peer = calls[PEER].run ? &calls[PEER] : NULL;
    if (e->given->json) {
        printf("{\"name\": \"%s\", \"device\": \"%s\", \"threads\": %d, \"microseconds\": %.3f, \"limit\": \"%s\", "
               "\"over_limit\": %.3f, \"error\": %.2e, \"hash\": \"%016" PRIx64 "\"",
               e->of->name, t->device->name, t->threads, calls[ISOBIT].seconds * 1e6, limit, over_limit, t->error,
               t->hash);
        if (peer) printf(", \"peer_microseconds\": %.3f, \"speedup\": %.3f", peer->seconds * 1e6, peer->ratio);
        puts("}");
    } else {
        printf("%-76s %11.2f %6.2f x %-8s %8.1e  %016" PRIx64, e->of->name, calls[ISOBIT].seconds * 1e6, over_limit,
               limit, t->error, t->hash);
        if (peer) printf(" %11.2f %6.2f x", peer->seconds * 1e6, peer->ratio);
        puts("");
    }
    (void)fflush(stdout);
}

double time_job(fixture *t, job *timed, timed_call calls[TIMED_CALLS]) {
    double peak_flops = 0;
    calls[ISOBIT] = (timed_call){run_job, timed, 0, 0};
    calls[LIMIT] = timed->flops > 0 ? fma_limit(t, &peak_flops) : copy_limit(t, timed->copied_bytes);
    time_calls(t->device, calls, calls[PEER].run ? TIMED_CALLS : PEER);
    return (timed->flops > 0 ? peak_flops / timed->flops : 1) / calls[LIMIT].ratio;
}

static timed_call with_f32_weights(fixture *t, const workload *of) {
    workload *wide = take_memory(t, 1, sizeof *wide);
    job *made = take_memory(t, 1, sizeof *made);
    *wide = *of;
    wide->linear.precision = wide->network.options.precision = ISOBIT_F32;
    *made = set_up_job(t, wide);
    return (timed_call){run_job, made, 0, 0};
}

static void time_workload(fixture *t, const void *work) {
    const entry *e = work;
    job timed = set_up_job(t, e->of);
    check_job(t, &timed);
    timed_call calls[TIMED_CALLS] = {0}, peer = {0};
    if (e->of->versus_f32) {
        calls[PEER] = with_f32_weights(t, e->of);
    } else if (e->make_peer && e->make_peer(t, &timed, &peer)) {
        calls[PEER] = peer;
    }
    const double over_limit = time_job(t, &timed, calls);
    print_row(e, t, &timed, calls, over_limit);
}

int run_workloads(const request *given, peer_maker make_peer) {
    const device on = device_named(given->device);
    int selected = 0, failed = 0;
    timing_seconds = given->sweep ? 0.08 : 0.4;
    for (const workload *of = given->sweep ? swept_workloads(given->sweep) : all_workloads(); of->name[0]; of++) {
        if (!is_selected(given, of->name) || (given->quick && !of->quick)) continue;
        if (!selected++ && !given->json && !given->list)
            printf("%-10s %-65s %11s %17s %8s  %s\n", on.name, given->threads == 1 ? "one thread" : "several threads",
                   "microseconds", "over the limit", "error", "hash");
        fixture t = {&on, given->threads, .random = 1, .timed = true, .only_bits = given->bits};
        if (given->list && given->json) {
            print_workload(of);
        } else if (given->list) {
            (void)puts(of->name);
        } else {
            run_fixture(&t, time_workload, &(entry){given, of, make_peer});
        }
        if (t.verdict != PASSED)
            (void)fprintf(stderr, "%s %s: %s\n", t.verdict == FAILED ? "FAILED" : "skipped", of->name, t.message);
        failed += t.verdict == FAILED;
    }
    if (!selected) quit("no workload matches the filters; --list prints the names");
    return failed > 0;
}

static bool names_model(const char *argument) {
    struct stat found;
    const char *suffix = strrchr(argument, '.');
    return (suffix && strcmp(suffix, ".onnx") == 0) || (stat(argument, &found) == 0 && S_ISREG(found.st_mode));
}

int bench_command(int count, char **arguments) {
    for (int i = 1; i < count; i++)
        if (names_model(arguments[i])) return bench_model_command(count, arguments);
    const request given = parse_request(count, arguments, "dtqWbljh", help);
    return run_workloads(&given, NULL);
}
