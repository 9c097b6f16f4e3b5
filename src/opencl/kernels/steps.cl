#include "opencl/prelude.h"

#include "gpu/kernels/recurrent/steps.h"

KERNEL(steps_job, STEPS_POINTERS) {
    OPEN_JOB(steps_job, STEPS_POINTERS);
    LOCAL steps_memory shared;
    take_steps(&job, VARIANT, &shared);
}
