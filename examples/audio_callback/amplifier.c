// Runs a PyTorch model from an audio callback, with its weights and scratch in static memory.
//
//     python export.py weights.h
//     cc amplifier.c $(pkg-config --cflags --libs isobit) -o amplifier
//     sox guitar.wav -t f32 -c 1 - | ./amplifier | play -t f32 -r 48000 -c 1 -
#include "weights.h"

#include <isobit/isobit.h>
#include <stdio.h>

#define TRY(call)                               \
    do {                                        \
        const isobit_status status = (call);    \
        if (status != ISOBIT_OK) return status; \
    } while (0)

enum { BLOCK = 128, MOST_UNITS = 128, POOL_BYTES = 1 << 20 };

// Hands out memory in order, and takes none back.
typedef struct pool {
    char memory[POOL_BYTES];
    size_t used;
} pool;

static void *take_from_pool(void *user, size_t bytes) {
    pool *from = user;
    if (bytes > sizeof from->memory - from->used) return NULL;
    from->used += bytes;
    return from->memory + from->used - bytes;
}

static void leave_in_pool(void *user, void *memory) { (void)user, (void)memory; }

typedef struct amplifier {
    pool pool;
    isobit_context *context;
    isobit_network *lstm;
    isobit_linear *head;
    int64_t units;
    float hidden[MOST_UNITS], cell[MOST_UNITS], features[BLOCK * MOST_UNITS];
} amplifier;

static isobit_tensor as_steps(const float *values, int64_t steps, int64_t width) {
    return isobit_dense(values, ISOBIT_F32, 3, (const int64_t[]){steps, 1, width});
}

// What the model adds to at most BLOCK samples. The state is updated in place.
static isobit_status run_model(amplifier *self, const float *samples, float *added, int64_t count) {
    const isobit_tensor x = as_steps(samples, count, 1), y = as_steps(added, count, 1);
    const isobit_tensor features = as_steps(self->features, count, self->units);
    isobit_run run = isobit_run_defaults();
    run.initial = (isobit_state){as_steps(self->hidden, 1, self->units), as_steps(self->cell, 1, self->units)};
    run.final = run.initial;
    TRY(isobit_network_run(self->context, self->lstm, &run, &x, &features));
    return isobit_linear_run(self->context, self->head, &features, &y);
}

static isobit_status load_model(amplifier *self) {
    const isobit_network_options lstm = isobit_network_defaults(ISOBIT_LSTM, 1, self->units);
    isobit_weights weights = isobit_weights_defaults(ISOBIT_LAYOUT_TORCH);
    weights.input = model_lstm_weight_ih_l0;
    weights.recurrent = model_lstm_weight_hh_l0;
    weights.bias = model_lstm_bias_ih_l0;
    weights.recurrent_bias = model_lstm_bias_hh_l0;
    TRY(isobit_network_create(self->context, &lstm, &self->lstm));
    TRY(isobit_network_load(self->context, self->lstm, 0, 0, &weights));

    isobit_linear_options head = isobit_linear_defaults(model_head_weight);
    head.bias = model_head_bias;
    return isobit_linear_create(self->context, &head, &self->head);
}

// Rehearses every size of block, and fixes the scratch at the largest need.
static isobit_status reserve_scratch(amplifier *self) {
    size_t bytes;
    TRY(isobit_scratch_measure_begin(self->context));
    for (int count = 1; count <= BLOCK; count++) TRY(run_model(self, NULL, NULL, count));
    TRY(isobit_scratch_measure_end(self->context, &bytes));
    return isobit_scratch_fix(self->context, NULL, bytes);
}

// Everything that may allocate happens here, before the audio starts.
static isobit_status open_amplifier(amplifier *self) {
    isobit_context_options options = isobit_context_defaults();
    options.allocator = (isobit_allocator){take_from_pool, leave_in_pool, &self->pool};
    TRY(isobit_context_create(&options, &self->context));
    TRY(load_model(self));
    return reserve_scratch(self);
}

static void close_amplifier(amplifier *self) {
    isobit_linear_destroy(self->head);
    isobit_network_destroy(self->lstm);
    isobit_context_destroy(self->context);
}

// The real-time part: no allocation, lock or system call. How the host cuts up the stream changes no bit of the output.
static isobit_status audio_callback(amplifier *self, const float *input, float *output, size_t count) {
    for (size_t done = 0; done < count; done += BLOCK) {
        const size_t block = count - done < BLOCK ? count - done : BLOCK;
        float added[BLOCK];
        TRY(run_model(self, input + done, added, (int64_t)block));
        for (size_t index = 0; index < block; index++) output[done + index] = input[done + index] + added[index];
    }
    return ISOBIT_OK;
}

// Stands in for an audio driver, with raw f32 samples on the standard streams.
static isobit_status stream(amplifier *self) {
    float buffer[480];
    for (size_t count; (count = fread(buffer, sizeof *buffer, sizeof buffer / sizeof *buffer, stdin));) {
        TRY(audio_callback(self, buffer, buffer, count));
        if (fwrite(buffer, sizeof *buffer, count, stdout) < count) break;
    }
    return ISOBIT_OK;
}

int main(void) {
    static amplifier self;
    self.units = model_lstm_weight_hh_l0.shape[1];
    if (self.units > MOST_UNITS) {
        (void)fprintf(stderr, "the model has %d units; raise MOST_UNITS and POOL_BYTES\n", (int)self.units);
        return 1;
    }
    const bool failed = open_amplifier(&self) != ISOBIT_OK || stream(&self) != ISOBIT_OK;
    if (failed) (void)fprintf(stderr, "%s\n", isobit_last_error());
    close_amplifier(&self);
    return failed || ferror(stdin) || fflush(stdout) || ferror(stdout);
}
