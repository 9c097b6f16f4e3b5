#define APPROXIMATE_GATES

#include "cuda/persistent/small.cuh"

small_entry isobit_cuda_small_approximate_kernel(isobit_cell cell, int capacity) {
    return kernel_for<false>(cell, capacity);
}
