#include "opencl/prelude.h"

#include "gpu/kernels/gemm/pack.h"

KERNEL(quantise_job, QUANTISE_POINTERS) {
    OPEN_JOB(quantise_job, QUANTISE_POINTERS);
    quantise_weights(&job);
}
