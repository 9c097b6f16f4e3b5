#include "cuda/persistent/small.cuh"

small_entry isobit_cuda_small_exact_kernel(isobit_cell cell, int capacity) { return kernel_for<true>(cell, capacity); }
