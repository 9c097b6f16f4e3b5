#define APPROXIMATE_GATES

#include "cuda/persistent/stepwise.cuh"

stepwise_kernels isobit_cuda_stepwise_approximate_kernels(isobit_cell cell) { return kernels_for<false>(cell); }
