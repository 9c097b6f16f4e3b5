// The problems that speed is measured on.
#pragma once

#include "trial/bf16.h"
#include "trial/lrn.h"
#include "trial/norm.h"
#include "trial/recurrent.h"

typedef enum family { NORM, LRN, RECURRENT, BF16_MATH } family;

typedef struct workload {
    char name[96]; // Its words say all there is to say: "norm layer 128x768 f32 forward".
    bool quick;
    family family;
    norm_recipe norm;
    lrn_recipe lrn;
    network_recipe network;
    bf16_recipe bf16;
} workload;

// Ends with one that has no name.
const workload *all_workloads(void);

// A workload with its data.
typedef struct job {
    const workload *of;
    norm_trial *norm;
    const lrn_trial *lrn;
    network_trial *network;
    bf16_trial *bf16;
    double copied_bytes; // A copy of so many reads and writes as much as the job must.
    double flops;        // 0 where memory is the limit.
} job;

job pose_job(trial *t, const workload *of);

// Runs it once and compares it with the reference.
void try_job(const job *posed);

void run_job(void *prepared);
