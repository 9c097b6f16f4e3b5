#include "opencl/prelude.h"

#include "gpu/kernels/recurrent/rows.h"

KERNEL(move_job, MOVE_POINTERS) {
    OPEN_JOB(move_job, MOVE_POINTERS);
    move_rows(&job, VECTORISED);
}
