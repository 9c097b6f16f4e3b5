#include "opencl/prelude.h"

#include "gpu/kernels/gemm/tile.h"

KERNEL(gemm_job, GEMM_POINTERS) {
    OPEN_JOB(gemm_job, GEMM_POINTERS);
    LOCAL gemm_memory shared;
    gemm_tile(&job, VARIANT, &shared);
}
