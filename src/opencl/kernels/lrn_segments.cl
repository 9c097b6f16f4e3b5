#include "opencl/prelude.h"

#include "gpu/kernels/lrn.h"

KERNEL(lrn_segments_job, LRN_SEGMENTS_POINTERS) {
    OPEN_JOB(lrn_segments_job, LRN_SEGMENTS_POINTERS);
    lrn_segments(&job, VARIANT);
}
