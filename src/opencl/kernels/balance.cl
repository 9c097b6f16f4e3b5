#include "opencl/prelude.h"

#include "gpu/kernels/recurrent/pack.h"

KERNEL(balance_job, BALANCE_POINTERS) {
    OPEN_JOB(balance_job, BALANCE_POINTERS);
    balance_weights(&job);
}
