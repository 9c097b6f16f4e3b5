#include "opencl/prelude.h"

#include "gpu/kernels/gemm/pack.h"

KERNEL(check_job, CHECK_POINTERS) {
    OPEN_JOB(check_job, CHECK_POINTERS);
    check_values(&job);
}
