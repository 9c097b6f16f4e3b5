// Dials a number as a telephone's tones, buries them in noise, and streams them through a GRU that hears the keys.
//
//     keypad keypad.onnx [KEYS]
#include <inttypes.h>
#include <isobit/isobit.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { FRAME = 160, FRAMES_A_KEY = 10, MAX_KEYS = 64, CLASSES = 13 }; // A frame is 20 ms at 8 kHz.

static const char keys[] = " 123456789*0#"; // The model's classes. The first is no key.

static void check(isobit_status status) {
    if (status == ISOBIT_OK) return;
    (void)fprintf(stderr, "keypad: %s\n", isobit_last_error());
    exit(EXIT_FAILURE);
}

// The sine of so many 8000ths of a turn, by Bhaskara's formula. libm's would vary by system, and so would the hash.
static float sine(int phase) {
    const float half = (float)(phase % 4000) / 4000, bump = half * (1 - half);
    return (phase % 8000 < 4000 ? 16.0f : -16.0f) * bump / (5 - 4 * bump);
}

// A key is two tones for 100 ms. The noise is uniform, and has twice their power.
static void synthesise(float *audio, char key, int frame) {
    static const int rows[] = {697, 770, 852, 941}, columns[] = {1209, 1336, 1477};
    static uint32_t random = 1;
    const int place = (int)(strchr(keys, key) - keys) - 1;
    for (int i = 0, time = frame * FRAME; i < FRAME; i++, time++) {
        random = random * 1664525 + 1013904223;
        audio[i] = 2.45f * ((float)(random >> 8) * 0x1p-23f - 1);
        if (place >= 0 && time >= 350 && time < 1150)
            audio[i] += sine(rows[place / 3] * time) + sine(columns[place % 3] * time);
    }
}

static int best_of(const float *scores) {
    int best = 0;
    for (int i = 1; i < CLASSES; i++) best = scores[i] > scores[best] ? i : best;
    return best;
}

// FNV-1a.
static uint64_t add_to_hash(uint64_t hash, const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001B3U;
    return hash;
}

static double microseconds_now(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec * 1e-3;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int count, char **arguments) {
    const char *dialled = count > 2 ? arguments[2] : "*31415926535#";
    const int length = (int)strspn(dialled, keys), frames = length * FRAMES_A_KEY;
    if (count < 2 || count > 3 || dialled[length] || length < 1 || length > MAX_KEYS) {
        (void)fprintf(stderr, "usage: keypad keypad.onnx [KEYS], with 1 to %d keys from \"%s\"\n", MAX_KEYS, keys + 1);
        return 2;
    }

    isobit_model *model;
    isobit_runner *runner;
    const isobit_feed frame_shape = {"audio", isobit_dense(NULL, ISOBIT_F32, 3, (int64_t[]){1, 1, FRAME})};
    isobit_runner_options options = isobit_runner_defaults();
    options.inputs = &frame_shape;
    options.states = &(isobit_carried_state){"state", "next_state"};
    options.input_count = options.state_count = 1;
    check(isobit_model_load(arguments[1], NULL, &model));
    check(isobit_runner_create(NULL, model, &options, &runner));
    float *audio = isobit_runner_input(runner, "audio")->data;
    const isobit_tensor *scores = isobit_runner_output(runner, "scores");
    check(scores ? ISOBIT_OK : ISOBIT_BAD_ARGUMENT);

    printf("A GRU listens to a telephone's tones, in noise of twice their power.\n\ndialled  %s\nheard    ", dialled);
    double times[MAX_KEYS * FRAMES_A_KEY];
    uint64_t hash = 0xCBF29CE484222325U;
    for (int frame = 0, last = 0, held = 0; frame < frames; frame++) {
        synthesise(audio, dialled[frame / FRAMES_A_KEY], frame % FRAMES_A_KEY);
        const double start = microseconds_now();
        check(isobit_runner_run(runner));
        times[frame] = microseconds_now() - start;
        hash = add_to_hash(hash, scores->data, CLASSES * sizeof(float));

        const int best = best_of(scores->data);
        held = best == last ? held + 1 : 1;
        last = best;
        if (best && held == 3) (void)putchar(keys[best]); // A key counts once it has lasted for three frames.
    }
    qsort(times, (size_t)frames, sizeof *times, compare);
    printf("\n\n%d frames of 20 ms on %s: the median took %.1f microseconds, and the slowest %.1f.\n", frames,
           isobit_context_name(NULL), times[frames / 2], times[frames - 1]);
    printf("The hash of the scores is %016" PRIx64 ", and is the same on every CPU.\n", hash);
    isobit_runner_destroy(runner);
    isobit_model_destroy(model);
    return 0;
}
