// Backs off to fewer threads while more of them lose time.
//
// A parallel region ends with its last thread. If that thread has no processor, the others wait out a time slice:
// milliseconds, in a region of microseconds. So the time that regions save over running their tasks one after another
// is kept as credit. When losses use it up, the threads are halved for a pause, which doubles until all of them pay
// again. Times are in nanoseconds.
#pragma once

#include "core/integers.h"

// All zero at first.
typedef struct backoff {
    int64_t credit;
    int64_t pause, pause_end;
    int threads; // Until the end of the pause.
} backoff;

enum {
    MIN_CREDIT = -1000000, // Allows for starting the threads.
    MAX_CREDIT = 20000000, // Allows for a stray time slice or two.
    PAUSE_PER_LOSS = 8,
    MAX_PAUSE = 1000000000,
};

static inline int allowed_threads(const backoff *state, int tasks, int64_t now) {
    return now < state->pause_end ? (int)imin(tasks, state->threads) : tasks;
}

// Takes note of a region on two or more threads. `busy` is the time of its tasks, summed.
static inline void note_region(backoff *state, int threads, int64_t busy, int64_t start, int64_t end) {
    state->credit = imin(state->credit + busy - (end - start), MAX_CREDIT);
    if (state->credit == MAX_CREDIT && start >= state->pause_end) state->pause = 0;
    if (state->credit >= MIN_CREDIT) return;
    const int64_t pause = imin(imax(-state->credit * PAUSE_PER_LOSS, 2 * state->pause), MAX_PAUSE);
    *state = (backoff){.pause = pause, .pause_end = end + pause, .threads = threads / 2};
}
