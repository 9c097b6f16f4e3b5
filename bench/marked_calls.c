// Makes a few small calls, each between two calls of `mark`, so that an emulator's trace can count their instructions.
#include "bench/job.h"
#include "core/compiler.h"

#include <stdio.h>

NOINLINE void mark(void);
NOINLINE void mark(void) { SCHEDULING_BARRIER(); }

static void call_between_marks(fixture *t, const void *work) {
    job made = set_up_job(t, work);
    check_job(t, &made);
    mark();
    run_job(&made);
    mark();
}

static workload lstm(int64_t steps, int64_t batch, isobit_type precision) {
    network_config c = {isobit_network_defaults(ISOBIT_LSTM, 32, 32), steps, batch, .backward = false};
    c.options.precision = precision;
    return network_workload("", c);
}

int main(void) {
    const device on = device_named(NULL);
    const workload calls[] = {
        norm_workload((norm_config){LAYER, ISOBIT_F32, SHAPE(8, 768), .backward = false}),
        norm_workload((norm_config){LAYER, ISOBIT_F32, SHAPE(8, 768), .backward = true}),
        norm_workload((norm_config){GROUP, ISOBIT_F32, SHAPE(1, 16, 16, 16), .groups = 4, .activation = ISOBIT_SILU}),
        lstm(1, 1, ISOBIT_F32),
        lstm(2, 12, ISOBIT_F32),
        lstm(2, 12, ISOBIT_I8),
        {"math exp 4096 bf16", .family = BF16_MATH, .bf16 = {ISOBIT_BF16_EXP, 4096, false}}};
    for (int i = 0; i < COUNT_OF(calls); i++) {
        fixture t = {&on, 1, .random = 1, .timed = true, .only_bits = true};
        run_fixture(&t, call_between_marks, &calls[i]);
        if (t.verdict != PASSED) return (void)fputs(t.message, stderr), 1;
        (void)puts(calls[i].name);
    }
}
