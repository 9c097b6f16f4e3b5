// A workload with its data, ready to be timed.
#pragma once

#include "bench/workloads.h"

typedef struct job {
    const workload *of;
    norm_fixture *norm; // One of these five is set.
    const lrn_fixture *lrn;
    linear_fixture *linear;
    network_fixture *network;
    bf16_fixture *bf16;
    isobit_plan *plans[2]; // For a planned workload. The second is a network's backward pass.
    void *scratch;
    double copied_bytes; // A copy of this many bytes moves as much memory as the job must.
    double flops;        // 0 where memory is the limit.
} job;

job set_up_job(fixture *t, const workload *of);

// Runs it once and compares it with the reference.
void check_job(fixture *t, const job *prepared);

void run_job(void *prepared);
