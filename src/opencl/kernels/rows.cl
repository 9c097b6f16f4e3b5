#include "opencl/team.h"

#include "gpu/kernels/rows.h"

KERNEL(held_job, HELD_POINTERS) {
    OPEN_JOB(held_job, HELD_POINTERS);
    LOCAL team_memory memory;
    LOCAL lane_sums table;
    const variant v = {TYPE, PACKED};
    job.plain = job.narrow_parameters = PLAIN;
    if (PLAIN) job.norm.has_addend = false;
    team t = join_team(&job, &memory);
    if (FORM) {
        backward_rows(&job, v, &t, &table);
    } else {
        forward_rows(&job, v, &t);
    }
}
