#include "opencl/prelude.h"

#include "gpu/kernels/recurrent/unpacked.h"

KERNEL(unpacked_gemm_job, UNPACKED_GEMM_POINTERS) {
    OPEN_JOB(unpacked_gemm_job, UNPACKED_GEMM_POINTERS);
    LOCAL unpacked_memory shared;
    take_gemm_tile(&job, VARIANT, &shared);
}
