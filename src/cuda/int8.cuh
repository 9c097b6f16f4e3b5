// What the kernels that multiply int8 on tensor cores share. Weights are signed, and inputs are unsigned.
#pragma once

#include "cuda/instructions.cuh"

#include "gpu/kernels/gemm/terms.h"

static_assert(sizeof(row_scale) == CHUNK_BYTES, "planners leave a chunk for it");

// The bits of a row's largest magnitude, from those of each of its threads. Those are a power of two, and neighbours.
INLINE uint32_t largest_in_row(uint32_t largest, uint32_t thread, int threads, uint32_t *of_warps) {
    NO_UNROLL
    for (int distance = threads < WARP ? threads / 2 : 0; distance; distance /= 2)
        largest = larger_bits(largest, __shfl_xor_sync(~0U, largest, distance));
    if (threads < WARP) return largest;
    largest = __reduce_max_sync(~0U, largest);
    if (threads == WARP) return largest;
    const uint32_t warp = thread / WARP;
    if (thread % WARP == 0) of_warps[warp] = largest;
    block_barrier();
    return __reduce_max_sync(~0U, of_warps[warp ^ (thread & (threads / WARP - 1))]);
}

// From the bits of four balanced inputs to their four bytes.
INLINE uint32_t quantise_four(const uint32_t *inputs, row_scale scale) {
    uint32_t q[QUAD];
    EACH_OF_FOUR (i) q[i] = quantised(scale.quantiser, as_vec(inputs[i]));
    return __byte_perm(__byte_perm(q[0], q[1], 0x40), __byte_perm(q[2], q[3], 0x40), 0x5410);
}

// `before`, plus what a dot product with such bytes stands for. It may have wrapped round, as only the result must fit.
INLINE float add_dot(float before, uint32_t dot, column_scale weights, row_scale scale) {
    return add_integer_sum(before, dot - scale.whole_shift * (uint32_t)(int)weights.total, weights, scale);
}
