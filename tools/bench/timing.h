// The timer of every C benchmark.
#pragma once

#include "fixture/fixture.h"

typedef struct timed_call {
    void (*run)(void *work);
    void *work;
    double seconds; // Of one run: the median over the rounds.
    double ratio;   // Its time over the first call's: the median over the rounds.
} timed_call;

enum { MAX_TIMED_CALLS = 8 };

// A machine's speed drifts, so the calls take turns, in many short rounds.
void time_calls(const device *on, timed_call *calls, int count);

// About how long that takes, unless the calls are slow.
extern double timing_seconds;

double seconds_now(void);

// Sorts the values.
double median_of(double *values, int count);

// The machine's limits, on as many threads as the fixture has.
timed_call copy_limit(fixture *t, double bytes);
timed_call fma_limit(fixture *t, double *flops);
