#include "opencl/prelude.h"

#include "gpu/kernels/gemm/pack.h"

KERNEL(balance_job, BALANCE_POINTERS) {
    OPEN_JOB(balance_job, BALANCE_POINTERS);
    balance_weights(&job);
}
