#include "opencl/prelude.h"

#include "gpu/kernels/recurrent/sequence.h"

KERNEL(steps_job, STEPS_POINTERS) {
    OPEN_JOB(steps_job, STEPS_POINTERS);
    LOCAL sequence_memory shared;
    job.cell = FORM % CELLS;
    job.preacts = PREACTS_OF(FORM % CELLS);
    take_sequence(&job, TYPE, FORM / CELLS, &shared);
}
