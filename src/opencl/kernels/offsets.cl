#include "opencl/prelude.h"

#include "gpu/kernels/recurrent/rows.h"

KERNEL(offsets_job, OFFSETS_POINTERS) {
    OPEN_JOB(offsets_job, OFFSETS_POINTERS);
    fill_offsets(&job);
}
