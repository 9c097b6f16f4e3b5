// Where the kernels for small norms leave their sums for the weights' gradients.
#pragma once

#include "cuda/prelude.cuh"

#include "gpu/kernels/norm/access.h"

// With only one part, its sums are the gradients. Otherwise a final reduction adds up the parts, each of which has
// `weights` pairs.
INLINE void write_weight_part(const norm_job *job, uint32_t part, int64_t weights, uint32_t index, sum_pair sums) {
    if (job->weight_sums) job->weight_sums[part * weights + index] = sums;
    if (!job->weight_sums) record_weight_gradients(job, index, sums);
}
