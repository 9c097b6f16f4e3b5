// The public calls on a runner.
#include "onnx/runner.h"
#include "core/check.h"
#include "core/threads.h"
#include "cpu/backend.h"
#include "cpu/primitives/copy.h"

#include <stdio.h>
#include <stdlib.h>

isobit_status isobit_find_port(const isobit_model *model, bool is_output, const char *name, int *index) {
    const isobit_port *ports = is_output ? model->outputs : model->inputs;
    const int count = is_output ? model->main->outputs.count : model->main->inputs.count;
    REQUIRE(name, "a name is NULL; expected that of an input or output");
    for (*index = 0; *index < count; ++*index)
        if (strcmp(ports[*index].name, name) == 0) return ISOBIT_OK;
    char names[1024] = "none";
    for (size_t i = 0, used = 0; i < (size_t)count && used < sizeof names; i++)
        used += (size_t)snprintf(names + used, sizeof names - used, "%s\"%s\"", i ? ", " : "", ports[i].name);
    return FAIL(ISOBIT_BAD_ARGUMENT, "the model has no %s \"%.200s\"; it has %s", is_output ? "output" : "input", name,
                names);
}

static isobit_status create(const isobit_context *context, const isobit_model *model,
                            const isobit_runner_options *given, bool binds, isobit_runner **runner) {
    REQUIRE(model, "model is NULL; expected one from isobit_model_load");
    TRY(isobit_check_supported(model));
    isobit_runner_options options = isobit_runner_defaults();
    TRY(isobit_read_options("options", given, &options));
    TRY(isobit_check_count("input_count", options.input_count, 0, options.inputs ? MAX_PORTS : 0));
    TRY(isobit_check_count("state_count", options.state_count, 0, options.states ? MAX_PORTS : 0));
    TRY(isobit_check_count("time_axis_count", options.time_axis_count, 0, options.time_axes ? MAX_PORTS : 0));
    TRY(isobit_check_count("streams", options.streams, 0, 1 << 16));
    if (!context) TRY(isobit_cpu_context(NULL, &context));
    if (context->backend != &isobit_cpu_backend)
        return FAIL(ISOBIT_UNSUPPORTED, "the %s back end does not run models", context->backend->name);

    isobit_runner *made = malloc(sizeof *made);
    if (!made) return FAIL(ISOBIT_OUT_OF_MEMORY, "out of memory for a runner");
    *made = (isobit_runner){*context, .model = model, .streams = options.streams};
    made->context.scratch = (scratch_memory){0};
    const isobit_status status = isobit_plan_runner(made, &options, binds);
    if (status == ISOBIT_OK) {
        *runner = made;
    } else {
        isobit_runner_destroy(made);
    }
    return status;
}

isobit_status isobit_runner_create(const isobit_context *context, const isobit_model *model,
                                   const isobit_runner_options *options, isobit_runner **runner) {
    REQUIRE(runner, "runner is NULL; expected somewhere to put the new runner");
    return create(context, model, options, true, runner);
}

isobit_status isobit_runner_size(const isobit_context *context, const isobit_model *model,
                                 const isobit_runner_options *options, size_t *bytes) {
    REQUIRE(bytes, "bytes is NULL; expected somewhere to put the size");
    isobit_runner *runner;
    TRY(create(context, model, options, false, &runner));
    *bytes = (size_t)runner->bytes;
    isobit_runner_destroy(runner);
    return ISOBIT_OK;
}

void isobit_runner_destroy(isobit_runner *runner) {
    if (!runner) return;
    release_memory(runner);
    isobit_release_program(&runner->steps);
    free(runner);
}

static isobit_status check_runner(const isobit_runner *runner) {
    REQUIRE(runner, "runner is NULL; expected one from isobit_runner_create");
    return ISOBIT_OK;
}

static isobit_status find(const isobit_runner *runner, bool is_output, const char *name, int *index) {
    TRY(check_runner(runner));
    return isobit_find_port(runner->model, is_output, name, index);
}

const isobit_tensor *isobit_runner_input(isobit_runner *runner, const char *name) {
    int index;
    if (find(runner, false, name, &index) != ISOBIT_OK) return NULL;
    runner->inputs[index].is_supplied = true;
    return &runner->inputs[index].tensor;
}

const isobit_tensor *isobit_runner_output(const isobit_runner *runner, const char *name) {
    int index;
    return find(runner, true, name, &index) == ISOBIT_OK ? &runner->outputs[index] : NULL;
}

bool isobit_runner_is_fixed(const isobit_runner *runner, const char *name) {
    int index;
    return find(runner, false, name, &index) == ISOBIT_OK && runner->inputs[index].fixed_value;
}

isobit_status isobit_runner_feed(isobit_runner *runner, const char *name, const isobit_tensor *tensor) {
    int index;
    TRY(find(runner, false, name, &index));
    const isobit_tensor *own = &runner->inputs[index].tensor;
    const argument arguments[] = {{name, tensor, READ, 1}, {"the runner's input", own, WRITTEN, 1}};
    TRY(isobit_check_arguments(&(checker){&runner->context, POINTERS}, arguments, COUNT_OF(arguments)));
    TRY(isobit_check_alike(name, tensor, own));
    isobit_copy_tensor(&runner->context, own, tensor);
    runner->inputs[index].is_supplied = true;
    return ISOBIT_OK;
}

static size_t bytes_of(const isobit_tensor *x) { return (size_t)(element_count(x) * isobit_type_size(x->type)); }

typedef struct run_job {
    const program *steps;
    double *seconds;
    isobit_status status;
} run_job;

static void run_task(void *work, int index) {
    (void)index;
    run_job *job = work;
    job->status = isobit_run_program(job->steps, job->seconds);
}

static isobit_status run(isobit_runner *runner, double *seconds) {
    TRY(check_runner(runner));
    for (int index = 0; index < runner->model->main->inputs.count; index++) {
        const runner_input *x = &runner->inputs[index];
        REQUIRE(
            x->is_supplied,
            "nothing has been given for the input \"%s\"; expected it to be written or fed, or to be among the states",
            runner->model->inputs[index].name);
        REQUIRE(!x->fixed_value || memcmp(x->tensor.data, x->fixed_value, bytes_of(&x->tensor)) == 0,
                "the input \"%s\" has changed, but the plan depends on its value; expected a new runner",
                runner->model->inputs[index].name);
    }
    run_job job = {&runner->steps, seconds, ISOBIT_OK};
    isobit_run_tasks(&runner->context, 1, run_task, &job);
    return job.status;
}

isobit_status isobit_runner_run(isobit_runner *runner) { return run(runner, NULL); }

isobit_status isobit_runner_profile(isobit_runner *runner, double *seconds) {
    REQUIRE(seconds, "seconds is NULL; expected a double for each step");
    return run(runner, seconds);
}

void isobit_runner_reset(isobit_runner *runner) {
    for (int i = 0; runner && i < runner->state_count; i++)
        memset(runner->states[i].data, 0, bytes_of(&runner->states[i]));
}

isobit_status isobit_runner_reset_stream(isobit_runner *runner, int stream) {
    TRY(check_runner(runner));
    const int count = (int)imax(runner->streams, 1);
    TRY(isobit_check_count("stream", stream, 0, count - 1));
    for (int i = 0; i < runner->state_count; i++) {
        const size_t bytes = bytes_of(&runner->states[i]) / (size_t)count;
        memset((char *)runner->states[i].data + (size_t)stream * bytes, 0, bytes);
    }
    return ISOBIT_OK;
}

isobit_status isobit_runner_take_state(isobit_runner *runner, const isobit_runner *other) {
    TRY(check_runner(runner));
    TRY(check_runner(other));
    REQUIRE(runner->model == other->model && runner->state_count == other->state_count &&
                runner->streams == other->streams,
            "the other runner has another model or other options");
    for (int i = 0; i < runner->state_count; i++)
        TRY(isobit_check_alike("the stream's state", &other->states[i], &runner->states[i]));
    for (int i = 0; i < runner->state_count; i++)
        memmove(runner->states[i].data, other->states[i].data, bytes_of(&runner->states[i]));
    return ISOBIT_OK;
}

int64_t isobit_runner_delay(const isobit_runner *runner, const char *output) {
    int index;
    return find(runner, true, output, &index) == ISOBIT_OK ? runner->delays[index] : -1;
}

const isobit_step *isobit_runner_step(const isobit_runner *runner, int index) {
    return runner && index >= 0 && index < runner->steps.count ? &runner->steps.descriptions[index] : NULL;
}
