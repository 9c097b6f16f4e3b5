#include "opencl/prelude.h"

#include "gpu/kernels/recurrent/pack.h"

KERNEL(check_job, CHECK_POINTERS) {
    OPEN_JOB(check_job, CHECK_POINTERS);
    check_values(&job);
}
