#include "opencl/prelude.h"

#include "gpu/kernels/transpose.h"

KERNEL(transpose_job, TRANSPOSE_POINTERS) {
    OPEN_JOB(transpose_job, TRANSPOSE_POINTERS);
    LOCAL transposed_tile tile;
    transpose(&job, TYPE, &tile);
}
