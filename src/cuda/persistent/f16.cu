#define APPROXIMATE_GATES

#include "cuda/persistent/kernel.cuh"

const void *isobit_cuda_persistent_f16(persistent_variant v) { return kernel_for<ISOBIT_F16, true>(v); }
