// A target for libFuzzer. The input is a model's file, which is loaded, planned and run. Any refusal is fine. A crash,
// a hang or a leak is not, nor a result that depends on what memory held, on the number of tasks or on a pass.
#include "fixture/model.h"
#include "model/setup.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_INPUTS = 32, SMALL_INPUT = 64 };

// The passes that change no bit. Unrolling a loop can make a state into a weight, which is then rounded to the
// precision.
static const char *exact_passes(isobit_type precision) {
#define IN_ANY_PRECISION "invariants constants copies gemms maps epilogues"
    return precision == ISOBIT_F32 ? "loops " IN_ANY_PRECISION : IN_ANY_PRECISION;
}

// The library ignores a file's ir_version, its second byte. So its bits choose how the file is used.
typedef struct usage {
    isobit_type precision;
    int open_size, integers;
} usage;

static usage usage_of(uint8_t version) {
    const unsigned bits = version ^ 10U; // Files of today get the plainest.
    return (usage){ISOBIT_F32 + (bits >> 3 & 3), (int[]){1, 3, 0, 17}[bits >> 5 & 3], (int)(bits & 3)};
}

static void require(bool condition, const char *otherwise) {
    if (condition) return;
    (void)fprintf(stderr, "FAILED: %s\n", otherwise);
    abort();
}

static void write_input(const isobit_tensor *x, int integers) {
    const int size = isobit_type_size(x->type);
    for (int64_t i = 0, count = count_elements(x); i < count; i++) {
        const int64_t integer = (int64_t[]){1, i % 3, 2 - i % 5, (int64_t)mix(1, (uint64_t)i)}[integers];
        const float real = (float)(i * 7 % 13 - 5) / 4;
        memcpy((char *)x->data + i * size, x->type == ISOBIT_F32 ? (const void *)&real : &integer, (size_t)size);
    }
}

static void run_backwards(void *user, int count, isobit_task task, void *work) {
    (void)user;
    while (count-- > 0) task(work, count);
}

static isobit_runner *plan(const isobit_model *model, usage how, bool perturbed) {
    static int64_t values[MAX_INPUTS][SMALL_INPUT];
    isobit_feed feeds[MAX_INPUTS];
    isobit_carried_state states[MAX_INPUTS];
    isobit_runner_options options = isobit_runner_defaults();
    options.inputs = feeds;
    options.states = states;
    const isobit_port *port;
    for (int index = 0; index < MAX_INPUTS && (port = isobit_model_input(model, index)); index++) {
        const char *next = next_state_of(model, port->name);
        if (next) states[options.state_count++] = (isobit_carried_state){port->name, next};
        if (next) continue;
        isobit_port own = *port;
        for (int axis = 0; axis < own.rank; axis++)
            if (own.shape[axis] < 0) own.shape[axis] = how.open_size;
        isobit_tensor x = isobit_dense(NULL, own.type ? own.type : ISOBIT_F32, (int)imax(own.rank, 0), own.shape);
        if (count_elements(&x) <= SMALL_INPUT) x.data = values[index], write_input(&x, how.integers);
        feeds[options.input_count++] = (isobit_feed){port->name, x};
    }
    isobit_context_options on = isobit_context_defaults();
    if (perturbed) on.threads = 3, on.parallel_for.run = run_backwards;
    setenv("ISOBIT_SKIP_PASSES", perturbed ? exact_passes(how.precision) : "", 1);
    isobit_context *context;
    isobit_runner *runner = NULL;
    require(isobit_context_create(&on, &context) == ISOBIT_OK, "there is no context");
    const isobit_status status = isobit_runner_create(context, model, &options, &runner);
    require((status == ISOBIT_OK) == (runner != NULL), "a refusal wrote a runner");
    isobit_context_destroy(context);
    for (int index = 0; runner && (port = isobit_model_input(model, index)); index++)
        if (!isobit_runner_is_fixed(runner, port->name))
            write_input(isobit_runner_input(runner, port->name), how.integers);
    return runner;
}

static bool is_zero(const isobit_tensor *x) {
    for (int64_t i = 0, bytes = count_elements(x) * isobit_type_size(x->type); i < bytes; i++)
        if (((const char *)x->data)[i]) return false;
    return true;
}

// The hash of the outputs from a state of zero, or 0 if the run fails.
static uint64_t run(const isobit_model *model, isobit_runner *runner) {
    isobit_runner_reset(runner);
    const isobit_port *port;
    if (isobit_runner_run(runner) != ISOBIT_OK) {
        for (int index = 0; index < MAX_INPUTS && (port = isobit_model_input(model, index)); index++)
            require(!next_state_of(model, port->name) || is_zero(isobit_runner_input(runner, port->name)),
                    "a run that failed changed the state");
        return 0;
    }
    uint64_t hash = 1;
    for (int index = 0; (port = isobit_model_output(model, index)); index++)
        hash = hash_elements(hash, isobit_runner_output(runner, port->name));
    return hash;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const usage how = usage_of(size > 1 ? data[1] : 0);
    isobit_model_options options = isobit_model_defaults();
    options.precision = how.precision;
    options.allow_unsupported = true;
    options.max_bytes = 1 << 22;
    options.max_operations = 1 << 28;
    isobit_model *model;
    if (isobit_model_load_bytes(data, size, &options, &model) != ISOBIT_OK) return 0;
    isobit_runner *first = plan(model, how, false), *second = NULL;

    // The limit on operations must leave planning room for a few hundred nodes, and so allows runs that are too slow
    // here.
    int64_t operations = 0;
    for (int index = 0; isobit_runner_step(first, index); index++)
        operations += isobit_runner_step(first, index)->operations;
    if (first && operations < 1 << 19) {
        const uint64_t hash = run(model, first);
        require(run(model, first) == hash, "a second run gave other bits");
        // A pass may remove a step that would have failed.
        const uint64_t other = hash && (second = plan(model, how, true)) ? run(model, second) : 0;
        require(!other || other == hash, "three tasks and fewer passes gave other bits");
    }
    isobit_runner_destroy(first);
    isobit_runner_destroy(second);
    isobit_model_destroy(model);
    return 0;
}
