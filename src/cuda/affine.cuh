// A channel's weight and bias, for the kernels that keep them in shared memory.
#pragma once

#include "cuda/kernels.h"
#include "cuda/prelude.cuh"

#include "gpu/kernels/norm/arithmetic.h"

INLINE affine_pair affine_of_channel(const norm_job *job, int64_t channel) {
    return affine_pair{parameter(&job->weight, channel, NEUTRAL_WEIGHT), parameter(&job->bias, channel, NEUTRAL_BIAS)};
}

INLINE chunk scaled_and_shifted(chunk standard, affine_pair channel) {
    return weighted(standard, splat(channel.weight), splat(channel.bias));
}
