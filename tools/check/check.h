// The conformance cases. One list serves every target and device.
#pragma once

#include "fixture/expect.h"

typedef struct test_case {
    const char *name;
    void (*run)(fixture *t, int index); // Once for each index in [0, count), each with a seed of its own.
    int count;
    bool large; // Runs only on request, and is no part of the fingerprint.
} test_case;

typedef struct instance {
    const test_case *of;
    int index;
} instance;

static inline void run_instance(fixture *t, const void *work) {
    const instance *which = work;
    which->of->run(t, which->index);
}

// Each suite ends with a case that has no name.
extern const test_case norm_cases[], norm_traps[], lrn_cases[], linear_cases[], recurrent_cases[], recurrent_traps[],
    bf16_cases[], model_cases[], model_identities[];
