// Rows of layer and RMS norm that one work-group can hold.
#include "gpu/norm/rows.h"
#include "opencl/launch.h"

bool isobit_opencl_fits_on_chip(const gpu_queue *queue, const norm_job *job, on_chip_mode mode) {
    return job->elementwise && can_take_rows(job, mode, queue->threads);
}

// A thread group's size decides the order of its additions, so it depends on the row's size and type alone.
isobit_status isobit_opencl_plan_on_chip(gpu_queue *queue, norm_job *job, variant v, on_chip_mode mode,
                                         int64_t *parts) {
    const int threads = power_of_two_from(div_up(job->split.steps, ROW_CHUNKS), queue->threads);
    int64_t blocks = div_up(job->lines, queue->threads / threads);
    if (mode != ON_CHIP_FORWARD) blocks = imin(blocks, backward_waves(blocks, queue->sm_count) * queue->sm_count);
    if (mode == ON_CHIP_BACKWARD_WITH_WEIGHTS) {
        job->weight_sums = TAKE(&queue->scratch, sum_pair, mul_sat(blocks, job->length));
        *parts = blocks;
    }
    on_chip_job on_chip = job_for_rows(job, mode);
    on_chip.thread_bits = __builtin_ctz(threads);
    v.plain = v.packed && on_chip.plain && (mode != ON_CHIP_FORWARD || (on_chip.narrow_parameters && !job->has_addend));
    v.form = mode != ON_CHIP_FORWARD;
    return launch(queue, ON_CHIP_ROWS, v, blocks, &on_chip);
}
