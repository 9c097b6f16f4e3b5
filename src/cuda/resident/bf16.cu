#define HARDWARE_TANH hardware_tanh

#include "cuda/resident/kernel.cuh"

const void *isobit_cuda_resident_bf16(resident_variant v) { return kernel_for<ISOBIT_BF16, true>(v); }
