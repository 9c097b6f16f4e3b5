#include "cuda/persistent/small_plan.h"
#include "cuda/launch.h"
#include "cuda/persistent/small.h"

#include <math.h>

static DEFINE_JOB_TYPE(plain_job_type, plain_job, PLAIN_POINTERS);

static int capacity_for(const layer_spec *spec) {
    int capacity = QUAD;
    while (capacity < spec->units) capacity = NEXT_CAPACITY(spec->cell, capacity);
    return capacity;
}

// A step's latency for each wave of warps, or else the issue of all their instructions. Every sequence loads the
// weights, and any for shared memory take further round trips.
double isobit_cuda_small_cycles(const gpu_device *device, const layer_problem *problem) {
    enum { SHARED_LOAD_CYCLES = 8000 };
    const layer_spec *spec = problem->spec;
    if (spec->units > LARGEST_CAPACITY(spec->cell)) return INFINITY;
    const int64_t capacity = capacity_for(spec), lanes = LANES_PER_UNIT(spec->cell, capacity);
    const int64_t weights = spec->preacts / lanes * capacity,
                  others = capacity / QUAD + (is_exact(spec) ? 50 : 20) * (int64_t)spec->gates + 30;
    const int64_t threads = problem->batch * direction_count(problem->direction) * capacity * lanes;
    const int64_t warps = div_up(div_up(threads, WARP), device->sm_count),
                  waves = div_up(warps, 2048 / (imin(weights, MOST_REGISTER_WEIGHTS) + 64));
    const int64_t latency = 100 + imax(is_exact(spec) ? 4 * capacity : 0, 2 * weights) + 2 * others;
    const int64_t loading = 4 * warps * weights + (weights > MOST_REGISTER_WEIGHTS ? SHARED_LOAD_CYCLES : 0);
    return fmax((double)(waves * latency), 0.3 * (double)(warps * (weights + others))) +
           (double)loading / (double)problem->steps;
}

isobit_status isobit_cuda_plan_small_steps(const layer_pass *pass, const plain_job *job) {
    const layer_spec *spec = pass->spec;
    const int capacity = capacity_for(spec), threads = capacity * LANES_PER_UNIT(spec->cell, capacity);
    const int block_threads = threads <= WARP ? SMALL_BLOCK_THREADS : threads;
    const small_entry entry =
        (is_exact(spec) ? isobit_cuda_small_exact_kernel : isobit_cuda_small_approximate_kernel)(spec->cell, capacity);
    const launch_shape shape = {div_up(job->batch, block_threads / threads) * job->directions,
                                block_threads,
                                1,
                                .cluster = 1,
                                .shared_bytes = entry.shared_bytes,
                                .spread = job->steps > 16};
    return isobit_cuda_add_launch(pass->plan, entry.kernel, shape, plain_job_type(), job);
}
