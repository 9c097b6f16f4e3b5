#include "cuda/prelude.cuh"

#undef HARDWARE_EXP // A gate has a relative bound.

#include "cuda/resident/kernel.cuh"

const void *isobit_cuda_resident_f32(resident_variant v) { return kernel_for<ISOBIT_F32, false>(v); }
