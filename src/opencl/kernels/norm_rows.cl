#include "opencl/thread_group.h"

#include "gpu/kernels/norm/rows_backward.h"
#include "gpu/kernels/norm/rows_forward.h"

KERNEL(on_chip_job, NESTED_NORM_POINTERS) {
    OPEN_JOB(on_chip_job, NESTED_NORM_POINTERS);
    LOCAL group_memory memory;
    LOCAL union {
        element_sums table;
        sum_pair tiles[THREADS * MAX_CHUNK_ELEMENTS / BLOCK_LEAVES * TILE_PAIRS];
    } shared;
    const variant v = {TYPE, VECTORISED};
    job.plain = job.narrow_parameters = PLAIN;
    if (PLAIN) job.norm.has_addend = false;
    thread_group t = join_thread_group(&job, &memory);
    if (FORM == ROWS_BACKWARD) {
        backward_rows(&job, v, &t, &shared.table);
    } else {
        forward_rows(&job, v, FORM, &t, shared.tiles);
    }
}
