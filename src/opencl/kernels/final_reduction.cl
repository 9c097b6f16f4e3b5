#include "opencl/prelude.h"

#include "gpu/kernels/norm/final_reduction.h"

KERNEL(norm_job, NORM_POINTERS) {
    OPEN_JOB(norm_job, NORM_POINTERS);
    LOCAL sum_pair sums[THREADS];
    reduce_sums(&job, sums);
}
