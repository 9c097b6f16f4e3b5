// One run of one case: its context, its random numbers, its memory and its verdict.
#pragma once

#include "core/integers.h"
#include "core/status.h"
#include "device.h"

#include <setjmp.h>

typedef enum verdict { PASSED, SKIPPED, FAILED } verdict;

typedef struct trial {
    const device *device;
    int threads;
    // On a CPU the twisted run of a case must give the plain run's bits. Its buffers are misaligned and have their
    // guard in front, its work is cut into three tasks that run last to first, and its calls are made while rounding
    // upward and flushing subnormals.
    bool twisted;
    uint64_t random;
    // A timed trial has ordinary memory, since touching a guard's page with a masked load is slow.
    bool timed;
    bool only_bits;                     // Its hash will be compared with another run's.
    const uint8_t *script, *script_end; // A fuzzer's bytes, which make the choices of `draw` while they last.

    isobit_context *context;
    verdict verdict;
    char subject[300]; // What a random case drew.
    char message[400];
    uint64_t hash; // Of every result so far.
    double error;  // The largest so far, in relative norm.

    struct possession *possessions;
    jmp_buf end;
} trial;

// Runs `body` with a new context, and then releases all that the trial holds.
void run_trial(trial *t, void (*body)(trial *t, const void *work), const void *work);

// Ends the trial.
_Noreturn void conclude(trial *t, verdict outcome, const char *format, ...) __attribute__((format(printf, 3, 4)));

#define EXPECT(t, condition, ...) ((condition) ? (void)0 : conclude(t, FAILED, __VA_ARGS__))

// Calls the library. Any error fails the case, ISOBIT_UNSUPPORTED too: a case that does not apply must skip itself.
#define CALL(t, call) (begin_call(t), end_call(t, call))
void begin_call(const trial *t);
void end_call(trial *t, isobit_status status);

// The reference is slow. On a CPU, having the bits of a run that met it is as good.
static inline bool needs_reference(const trial *t) { return !(t->twisted || t->only_bits) || !is_cpu(t->device); }

// Has `release` called on `thing` when the trial ends.
void possess(trial *t, void (*release)(void *thing), void *thing);

// Zeroed memory that lasts as long as the trial.
void *take_memory(trial *t, int64_t count, size_t size);
static inline double *take_doubles(trial *t, int64_t count) { return take_memory(t, count, sizeof(double)); }

// Host memory between two pages that fault. It touches the one behind, or in a twisted trial all but touches the one in
// front. Its pages cost nothing until they are used.
char *take_guarded(trial *t, size_t bytes);

// The same on a CPU, and otherwise plain memory on the device.
char *take_on_device(trial *t, size_t bytes);

enum { POISON = 0xFF }; // A NaN in every floating-point type.

static inline uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9E3779B97F4A7C15U;
    return hash ^ hash >> 29;
}

// C leaves the order of a call's arguments and of an initialiser's members open. So draw at most once in a statement,
// or compilers will disagree about the fingerprint.
static inline uint32_t draw_bits(trial *t) { return (uint32_t)(mix(mix(++t->random, 0), 0) >> 32); }
static inline int draw(trial *t, int lowest, int highest) {
    const uint32_t bits = t->script != t->script_end ? *t->script++ : draw_bits(t);
    return lowest + (int)(bits % (uint32_t)(highest - lowest + 1));
}
static inline bool one_in(trial *t, int odds) { return draw(t, 1, odds) == 1; }
static inline double draw_signed(trial *t) { return draw_bits(t) * 0x1p-31 - 1; }
static inline isobit_type draw_type(trial *t) { return one_in(t, 2) ? ISOBIT_F32 : draw(t, ISOBIT_BF16, ISOBIT_F16); }
