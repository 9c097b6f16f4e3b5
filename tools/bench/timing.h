// Timing contenders against each other.
#pragma once

#include "trial/trial.h"

typedef struct contender {
    void (*run)(void *work);
    void *work;
    double seconds; // Of one run: the median over the rounds.
    double ratio;   // Its time over the first contender's: the median over the rounds.
} contender;

enum { MAX_CONTENDERS = 8 };

// A machine's speed drifts, so the contenders take turns, in many short rounds.
void race(const device *on, contender *contenders, int count);

double seconds_now(void);

// Sorts the values.
double median_of(double *values, int count);

// The machine's limits, on as many threads as the trial has.
contender copy_contender(trial *t, double bytes);
contender fma_contender(trial *t, double *flops);
