// Running a plan: its launches, one after another, with the run's own buffers and scratch.
#pragma once

#include "gpu/plan.h"

typedef struct replay {
    gpu_plan *plan;
    range parts;
    int64_t position; // In the list of launches.
    int turn, steps;  // Of the present repeat, and what it adds to a time step.

    // The present launch. Each of its job's pointers has become an offset, in the buffer of the same index. On a device
    // that has pointers the offset is the pointer itself.
    gpu_launch launch;
    union {
        repeat repeat;
        int step;
        char bytes[MAX_JOB_BYTES];
    } job;
    void *buffers[MAX_JOB_POINTERS];
} replay;

#define ALL_PARTS ((range){0, INT32_MAX})

// Finds the run's memory, and then has the back end queue the launches of some parts. `buffers` are those of
// isobit_plan_run. Memory that will not do is refused before anything is queued.
isobit_status isobit_gpu_replay(gpu_plan *plan, range parts, void *const *buffers, void *scratch);

// Moves to the next launch, or returns false after the last.
bool isobit_gpu_next_launch(replay *r);
