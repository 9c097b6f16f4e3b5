// The one list of problems that speed is measured on. Python reads it through `isobit bench --list --json`.
#pragma once

#include "fixture/bf16.h"
#include "fixture/linear.h"
#include "fixture/lrn.h"
#include "fixture/norm.h"
#include "fixture/recurrent.h"

typedef enum family { NORM, LRN, LINEAR, RECURRENT, BF16_MATH } family;

typedef struct workload {
    char name[96];     // Such as "norm layer 128x768 f32 forward". Filters match its words.
    const char *group; // Of a recurrent workload: "step", "sequence", "batch" or "extra".
    bool quick;
    bool planned; // It runs through isobit_plan_run, with scratch of its own.
    family family;
    norm_config norm;
    lrn_config lrn;
    linear_config linear;
    network_config network;
    bf16_config bf16;
} workload;

// Ends with one that has no name.
const workload *all_workloads(void);

// One line of JSON, with what another library needs to set up the same problem.
void print_workload(const workload *of);
