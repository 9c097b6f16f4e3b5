// Chooses among the single-pass norm kernels. Each planner declines what its kernels cannot take.
#include "cuda/channel_rows_plan.h"
#include "cuda/dense_tiles_plan.h"
#include "cuda/launch.h"
#include "cuda/norm_groups_plan.h"
#include "cuda/norm_rows_plan.h"
#include "cuda/small_groups_plan.h"

enum { MOST_INSTEAD_OF_PASSES = 1 << 21 }; // Elements, up to which the kernels for small groups beat two passes.

// Those kernels move an element at a time, and are quicker to start than the ones that use shared memory. They lose
// least where lines are no whole chunks, unless a line is many runs. The choice decides the order of a backward pass's
// sums, so it does not look at alignment.
static int64_t most_for_small_groups(const norm_job *job) {
    enum { IN_WHOLE_CHUNKS = 1 << 19, IN_MANY_RUNS = 3 << 18 };
    if (job->length % chunk_elements(job->type) == 0) return IN_WHOLE_CHUNKS;
    return job->sample_groups || job->samples == 1 ? MOST_INSTEAD_OF_PASSES : IN_MANY_RUNS;
}

isobit_status isobit_cuda_plan_on_chip(gpu_plan *plan, norm_job *job, variant v, on_chip_mode mode,
                                       on_chip_outcome *outcome) {
    if (job->elementwise) return isobit_cuda_plan_rows(plan, job, v, mode, outcome);
    const int64_t elements = job->samples * job->lines * job->length;
    const bool small_first = elements <= most_for_small_groups(job);
    TRY(isobit_cuda_plan_channel_rows(plan, job, v, mode, outcome));
    if (!outcome->planned) TRY(isobit_cuda_plan_dense_tiles(plan, job, v, mode, outcome));
    if (!outcome->planned && small_first) TRY(isobit_cuda_plan_small_groups(plan, job, v, mode, outcome));
    if (!outcome->planned) TRY(isobit_cuda_plan_norm_groups(plan, job, v, mode, outcome));
    if (!outcome->planned && !small_first && elements <= MOST_INSTEAD_OF_PASSES)
        TRY(isobit_cuda_plan_small_groups(plan, job, v, mode, outcome));
    return ISOBIT_OK;
}
