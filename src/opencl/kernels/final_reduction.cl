#include "opencl/prelude.h"

#include "gpu/kernels/norm/final_reduction.h"

KERNEL(norm_job, NORM_POINTERS) {
    OPEN_JOB(norm_job, NORM_POINTERS);
    job.running = FORM;
    LOCAL sum_pair sums[THREADS];
    if (WHICH == REDUCE_MOMENTS) {
        reduce_moments(&job, sums);
    } else {
        reduce_sums(&job, sums);
    }
}
