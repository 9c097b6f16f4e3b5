#include "opencl/prelude.h"

#include "gpu/kernels/norm/pass.h"

KERNEL(norm_job, NORM_POINTERS) {
    OPEN_JOB(norm_job, NORM_POINTERS);
    LOCAL line_terms slots[THREADS];
    LOCAL sum_pair sums[COLUMNS ? THREADS * MAX_CHUNK_ELEMENTS : THREADS];
    run_pass(&job, WHICH, VARIANT, slots, sums);
}
