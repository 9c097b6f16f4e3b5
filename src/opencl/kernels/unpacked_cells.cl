#include "opencl/prelude.h"

#include "gpu/kernels/recurrent/unpacked.h"

KERNEL(unpacked_cell_job, UNPACKED_CELL_POINTERS) {
    OPEN_JOB(unpacked_cell_job, UNPACKED_CELL_POINTERS);
    take_cells(&job, FORM);
}
