#define HARDWARE_TANH hardware_tanh

#include "cuda/resident/kernel.cuh"

const void *isobit_cuda_resident_f16(resident_variant v) { return kernel_for<ISOBIT_F16, true>(v); }
