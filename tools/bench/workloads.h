// The problems that speed is measured on. Python reads them through `isobit bench --list --json`.
#pragma once

#include "fixture/bf16.h"
#include "fixture/linear.h"
#include "fixture/lrn.h"
#include "fixture/norm.h"
#include "fixture/recurrent.h"

typedef enum family { NORM, LRN, LINEAR, RECURRENT, BF16_MATH } family;

typedef struct workload {
    char name[96];     // Such as "norm layer 128x768 f32 forward". Filters match its words.
    const char *sweep; // NULL for a listed workload.
    bool versus_f32;   // Its peer is the same layer with f32 weights.
    bool quick;
    bool planned; // It runs through isobit_plan_run, with scratch of its own.
    family family;
    norm_config norm;
    lrn_config lrn;
    linear_config linear;
    network_config network;
    bf16_config bf16;
} workload;

// These give it a name, and what every workload of its family has.
workload norm_workload(norm_config config);
workload lrn_workload(lrn_config config);
workload linear_workload(int64_t m, int64_t k, int64_t n, isobit_type precision);
workload network_workload(const char *group, network_config config);

// Each list ends with one that has no name.
const workload *all_workloads(void);

// Shapes that nobody chose: so many for each sweep, drawn from the seed.
enum { SWEEP_CASES = 100 };
const workload *swept_workloads(int seed);

// One line of JSON, with what another library needs to set up the same problem.
void print_workload(const workload *of);
