// Planning single-pass layer and RMS norm.
#pragma once

#include "cuda/device.h"
#include "cuda/kernels.h"
#include "gpu/plan.h"

// Rounds up to a power of two within a warp, or else to whole warps.
static inline int round_up_threads(int64_t threads) {
    return threads <= WARP ? power_of_two_from(threads, WARP) : (int)round_up(threads, WARP);
}

// The shared memory of a forward block that has so many thread groups.
static inline int64_t leaf_tile_bytes(isobit_type type, int groups, int threads) {
    const int64_t leaves = groups * imax(threads, threads_per_span(type)) * chunk_elements(type);
    return div_up(leaves, BLOCK_LEAVES) * TILE_PAIRS * (int64_t)sizeof(sum_pair);
}

// As a driver's plan_on_chip.
isobit_status isobit_cuda_plan_rows(gpu_plan *plan, norm_job *job, variant v, on_chip_mode mode,
                                    on_chip_outcome *outcome);
