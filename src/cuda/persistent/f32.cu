#include "cuda/persistent/kernel.cuh"

const void *isobit_cuda_persistent_f32(persistent_variant v) { return kernel_for<ISOBIT_F32, false>(v); }
