#include "opencl/prelude.h"

#include "gpu/kernels/gemm/narrow.h"
#include "gpu/kernels/gemm/tile.h"

KERNEL(gemm_job, GEMM_POINTERS) {
    OPEN_JOB(gemm_job, GEMM_POINTERS);
    LOCAL union {
        narrow_buffer narrow[2];
        gemm_memory others;
    } shared;
    if (FORM == NARROW_TILE) {
        narrow_tile(&job, VARIANT, shared.narrow);
    } else {
        gemm_tile(&job, VARIANT, &shared.others);
    }
}
