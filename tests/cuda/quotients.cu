// The division in the activations has no slow path. It must still be IEEE 754's, for every f32 that they take.
#include "cuda/prelude.cuh"

#include "formulas/activation.h"

#include <stdio.h>

enum { NO_GPU = 77 };

INLINE bool divides_exactly(float dividend, float divisor) {
    const float found = quotient(dividend, divisor), expected = dividend / divisor;
    return expected != expected ? found != found : as_bits(found) == as_bits(expected);
}

static __global__ void count_faults(unsigned long long *faults) {
    const float x = as_vec(block_index() * THREADS + thread_index());
    const exponential doubled = tanh_exponential(x);
    if (!divides_exactly(1.0f, within(at_least(x, 1.0f), 0x1p126f)) ||
        !divides_exactly(logistic_floor(x), logistic_divisor(x)) ||
        !divides_exactly(exp_plus(doubled, -1.0f), exp_plus(doubled, 1.0f)))
        atomicAdd(faults, 1);
}

int main(void) {
    unsigned long long *faults;
    if (cudaMallocManaged(&faults, sizeof *faults) != cudaSuccess) return puts("Skipped: there is no GPU"), NO_GPU;
    *faults = 0;
    count_faults<<<(1ULL << 32) / THREADS, THREADS>>>(faults);
    if (cudaGetLastError() != cudaSuccess || cudaDeviceSynchronize() != cudaSuccess)
        return puts("The kernel failed"), 1;
    printf("%llu of the 2^32 inputs have a wrong quotient\n", *faults);
    return *faults != 0;
}
