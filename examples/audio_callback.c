// Runs an ONNX model from an audio callback, in static memory, on blocks of any size.
//
//     sox guitar.wav -t f32 -c 1 - | audio_callback amplifier.onnx state next_state | play -t f32 -r 48000 -c 1 -
//
// The model's first input and first output are a frame of samples. Each pair of names is a state's input and output.
#include <isobit/isobit.h>
#include <stdio.h>
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

enum { MAX_STATES = 16, BLOCK = 100 };

typedef struct effect {
    isobit_runner *runner;
    float *input;
    const float *output;
    int64_t frame, filled;
} effect;

// This is all that the audio thread does. The output is one frame late.
static isobit_status process(effect *e, float *samples, size_t count) {
    for (size_t i = 0; i < count; i++) {
        e->input[e->filled] = samples[i];
        samples[i] = e->output[e->filled];
        e->filled = (e->filled + 1) % e->frame;
        const isobit_status status = e->filled ? ISOBIT_OK : isobit_runner_run(e->runner);
        if (status != ISOBIT_OK) return status;
    }
    return ISOBIT_OK;
}

static int64_t floats_in(const isobit_tensor *x) {
    int64_t count = x->type == ISOBIT_F32;
    for (int axis = 0; axis < x->rank; axis++) count *= x->shape[axis];
    return count;
}

static int fail(const char *message) { return (void)fprintf(stderr, "audio_callback: %s\n", message), 1; }

int main(int count, char **arguments) {
    static char memory[1 << 22];
    isobit_carried_state states[MAX_STATES];
    isobit_runner_options options = isobit_runner_defaults();
    options.memory = memory;
    options.memory_bytes = sizeof memory;
    options.states = states;
    if (count % 2 || count > 2 + 2 * MAX_STATES) return fail("expected MODEL [STATE_INPUT STATE_OUTPUT]...");
    for (int i = 2; i < count; i += 2)
        states[options.state_count++] = (isobit_carried_state){arguments[i], arguments[i + 1]};

    isobit_model *model;
    isobit_runner *runner;
    if (isobit_model_load(arguments[1], NULL, &model) != ISOBIT_OK ||
        isobit_runner_create(NULL, model, &options, &runner) != ISOBIT_OK)
        return fail(isobit_last_error());
    const isobit_port *in = isobit_model_input(model, 0), *out = isobit_model_output(model, 0);
    if (!in || !out) return fail("the model has no input or no output");
    const isobit_tensor *x = isobit_runner_input(runner, in->name), *y = isobit_runner_output(runner, out->name);
    effect e = {runner, x->data, y->data, floats_in(x), 0};
    if (!e.frame || floats_in(y) != e.frame) return fail("expected a first input and a first output of as many floats");

    // An audio host would make these calls.
    float block[BLOCK];
#ifdef _WIN32 // It would take the samples for text, and change them.
    (void)_setmode(_fileno(stdin), _O_BINARY);
    (void)_setmode(_fileno(stdout), _O_BINARY);
#endif
    for (size_t length; (length = fread(block, sizeof *block, BLOCK, stdin));) {
        if (process(&e, block, length) != ISOBIT_OK) return fail(isobit_last_error());
        if (fwrite(block, sizeof *block, length, stdout) != length) return fail("could not write the samples");
    }
    isobit_runner_destroy(runner);
    isobit_model_destroy(model);
    return fflush(stdout) == 0 ? 0 : fail("could not write the samples");
}
