#include "opencl/prelude.h"

#include "gpu/kernels/map.h"

KERNEL(fit_job, FIT_POINTERS) {
    OPEN_JOB(fit_job, FIT_POINTERS);
    LOCAL float largest[THREADS];
    fit_row(&job, largest);
}
