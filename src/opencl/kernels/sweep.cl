#include "opencl/prelude.h"

#include "gpu/kernels/sweep.h"

KERNEL(norm_job, NORM_POINTERS) {
    OPEN_JOB(norm_job, NORM_POINTERS);
    LOCAL line_terms slots[THREADS];
    LOCAL pair sums[COLUMNS ? THREADS * MAX_LANES : THREADS];
    sweep(&job, WHICH, VARIANT, slots, sums);
}
