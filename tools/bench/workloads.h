// The problems that speed is measured on.
#pragma once

#include "fixture/bf16.h"
#include "fixture/lrn.h"
#include "fixture/norm.h"
#include "fixture/recurrent.h"

typedef enum family { NORM, LRN, RECURRENT, BF16_MATH } family;

typedef struct workload {
    char name[96]; // Its words say all there is to say: "norm layer 128x768 f32 forward".
    bool quick;
    family family;
    norm_config norm;
    lrn_config lrn;
    network_config network;
    bf16_config bf16;
} workload;

// Ends with one that has no name.
const workload *all_workloads(void);

// A workload with its data.
typedef struct job {
    const workload *of;
    norm_fixture *norm;
    const lrn_fixture *lrn;
    network_fixture *network;
    bf16_fixture *bf16;
    double copied_bytes; // A copy of so many reads and writes as much as the job must.
    double flops;        // 0 where memory is the limit.
} job;

job set_up_job(fixture *t, const workload *of);

// Runs it once and compares it with the reference.
void check_job(const job *prepared);

void run_job(void *prepared);
