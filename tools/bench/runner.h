// Timing workloads. `isobit bench` and the comparison with oneDNN differ only in whether there is a rival.
#pragma once

#include "bench/timing.h"
#include "bench/workloads.h"
#include "command.h"

// Sets up another library on the job's data, and returns false if it has no such operation.
typedef bool (*rival_maker)(trial *t, const job *on, contender *rival);

enum { ISOBIT, LIMIT, RIVAL, FIELD_SIZE };

// Races the job against the machine's limit, and against the field's rival if it has one. Returns the job's time over
// the limit.
double race_job(trial *t, job *timed, contender field[FIELD_SIZE]);

int run_workloads(const request *given, rival_maker make_rival);
