#include "opencl/prelude.h"

#include "gpu/kernels/norm/measure.h"

KERNEL(measure_job, NESTED_NORM_POINTERS) {
    OPEN_JOB(measure_job, NESTED_NORM_POINTERS);
    LOCAL measure_memory shared;
    measure(&job, VARIANT, FORM % SHORT_LINES, &shared);
}
