#include "cuda/prelude.cuh"

#undef HARDWARE_EXP // A gate has a relative bound.

#include "cuda/persistent/kernel.cuh"

const void *isobit_cuda_persistent_f32(persistent_variant v) { return kernel_for<ISOBIT_F32, false>(v); }
