#define HARDWARE_TANH hardware_tanh

#include "cuda/resident/kernel.cuh"

const void *isobit_cuda_resident_tf32(resident_variant v) { return kernel_for<ISOBIT_F32, true>(v); }
