#include "cuda/persistent/kernel.cuh"

const void *isobit_cuda_persistent_int8(persistent_variant v) { return kernel_for<ISOBIT_I8, true>(v); }
