#include "opencl/prelude.h"

#include "gpu/kernels/recurrent/gemm.h"

KERNEL(gemm_job, GEMM_POINTERS) {
    OPEN_JOB(gemm_job, GEMM_POINTERS);
    LOCAL gemm_memory shared;
    gemm_tile(&job, TYPE, &shared);
}
