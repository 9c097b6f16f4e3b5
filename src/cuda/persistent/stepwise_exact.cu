#include "cuda/persistent/stepwise.cuh"

stepwise_kernels isobit_cuda_stepwise_exact_kernels(isobit_cell cell) { return kernels_for<true>(cell); }
