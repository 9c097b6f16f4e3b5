#include "opencl/prelude.h"

#include "gpu/kernels/norm/merge.h"

KERNEL(norm_job, NORM_POINTERS) {
    OPEN_JOB(norm_job, NORM_POINTERS);
    find_given_statistics(&job);
}
