#include "opencl/thread_group.h"

#include "gpu/kernels/norm/rows.h"

KERNEL(on_chip_job, ON_CHIP_POINTERS) {
    OPEN_JOB(on_chip_job, ON_CHIP_POINTERS);
    LOCAL group_memory memory;
    LOCAL element_sums table;
    const variant v = {TYPE, PACKED};
    job.plain = job.narrow_parameters = PLAIN;
    if (PLAIN) job.norm.has_addend = false;
    thread_group t = join_thread_group(&job, &memory);
    if (FORM == ROWS_BACKWARD) {
        backward_rows(&job, v, &t, &table);
    } else {
        forward_rows(&job, v, FORM, &t);
    }
}
