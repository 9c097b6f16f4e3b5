// Timing workloads. `isobit bench` and the comparison with oneDNN differ only in whether there is a peer.
#pragma once

#include "bench/job.h"
#include "bench/timing.h"
#include "command.h"

// Sets up another library on the job's data, and returns false if it has no such operation.
typedef bool (*peer_maker)(fixture *t, const job *on, timed_call *peer);

enum { ISOBIT, LIMIT, PEER, TIMED_CALLS };

// Times the job beside the machine's limit, and beside calls[PEER] if that is set. Returns the job's time over
// the limit.
double time_job(fixture *t, job *timed, timed_call calls[TIMED_CALLS]);

int run_workloads(const request *given, peer_maker make_peer);
