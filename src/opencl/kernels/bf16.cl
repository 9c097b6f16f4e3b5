#include "opencl/prelude.h"

#include "gpu/kernels/map.h"

KERNEL(map_job, MAP_POINTERS) {
    OPEN_JOB(map_job, MAP_POINTERS);
    if (VECTORISED) {
        bf16_vectors(&job, FORM);
    } else {
        bf16_element(&job);
    }
}
