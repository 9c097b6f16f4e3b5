#include "bench/timing.h"

#include <stdlib.h>
#include <time.h>

enum { LEAST_ROUNDS = 7, MAX_ROUNDS = 41 };

double timing_seconds = 0.4;

static double turn_seconds(void) { return timing_seconds / (3 * MAX_ROUNDS); }

double seconds_now(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median_of(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, compare);
    return values[count / 2];
}

static double time_runs(const device *on, const timed_call *who, int runs) {
    const double start = seconds_now();
    for (int run = 0; run < runs; run++) who->run(who->work);
    if (on->driver->wait) on->driver->wait();
    return (seconds_now() - start) / runs;
}

// An untimed run first refills the cache, which the other calls have used since.
static double take_turn(const device *on, const timed_call *who, int runs) {
    if (who->seconds < 0.03) (void)time_runs(on, who, 1);
    return time_runs(on, who, runs);
}

// A turn is sized from the fastest so far: the first runs wait for threads to start, and would make turns too short.
static double fill_turn(const device *on, timed_call *who) {
    const double seconds = take_turn(on, who, (int)ceil(turn_seconds() / fmax(who->seconds, 1e-7)));
    who->seconds = fmin(who->seconds, seconds);
    return seconds;
}

void time_calls(const device *on, timed_call *calls, int count) {
    int rounds = 0;
    for (int i = 0; i < count; i++) {
        calls[i].seconds = 0;
        calls[i].seconds = take_turn(on, &calls[i], 1);
    }
    double times[MAX_TIMED_CALLS][MAX_ROUNDS], ratios[MAX_TIMED_CALLS][MAX_ROUNDS];
    const double end = seconds_now() + timing_seconds;
    for (; rounds < LEAST_ROUNDS || (rounds < MAX_ROUNDS && seconds_now() < end); rounds++) {
        for (int i = 0; i < count; i++) {
            times[i][rounds] = fill_turn(on, &calls[i]);
            ratios[i][rounds] = times[i][rounds] / times[0][rounds];
        }
    }
    for (int i = 0; i < count; i++) {
        calls[i].seconds = median_of(times[i], rounds);
        calls[i].ratio = median_of(ratios[i], rounds);
    }
}
