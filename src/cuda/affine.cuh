// A line's channel, and that channel's weight and bias.
#pragma once

#include "cuda/divisor.h"
#include "cuda/kernels.h"
#include "cuda/prelude.cuh"

#include "gpu/kernels/norm/arithmetic.h"

typedef struct sample_line {
    uint32_t sample, channel;
} sample_line;

// Lines are numbered through all the samples.
INLINE sample_line locate_line(uint32_t number, const fast_divisor *channels) {
    const uint32_t sample = divided(number, *channels);
    return sample_line{sample, number - sample * channels->value};
}

INLINE affine_pair affine_of_channel(const norm_job *job, int64_t channel) {
    return affine_pair{parameter(&job->weight, channel, NEUTRAL_WEIGHT), parameter(&job->bias, channel, NEUTRAL_BIAS)};
}

INLINE chunk scaled_and_shifted(chunk standard, affine_pair channel) {
    return weighted(standard, splat(channel.weight), splat(channel.bias));
}
