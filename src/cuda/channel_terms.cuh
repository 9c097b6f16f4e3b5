// A channel's weight and bias, for the kernels that keep them in shared memory.
#pragma once

#include "cuda/kernels.h"
#include "cuda/prelude.cuh"

#include "gpu/kernels/norm/arithmetic.h"

INLINE affine_terms terms_of_channel(const norm_job *job, int64_t channel) {
    return affine_terms{parameter(&job->weight, channel, NEUTRAL_WEIGHT), parameter(&job->bias, channel, NEUTRAL_BIAS)};
}

INLINE chunk with_terms(chunk standard, affine_terms terms) {
    return weighted(standard, splat(terms.weight), splat(terms.bias));
}
