// Rows of layer and RMS norm that one work-group can hold.
#include "gpu/rows.h"
#include "opencl/launch.h"

bool isobit_opencl_can_hold(const gpu_queue *queue, const norm_job *job, held_pass pass) {
    return job->elementwise && can_take_rows(job, pass, queue->threads);
}

// A team's size decides the order of its additions, so it depends on the row's size and type alone.
isobit_status isobit_opencl_hold(gpu_queue *queue, norm_job *job, variant v, held_pass pass, int64_t *parts) {
    const int threads = power_of_two_from(div_up(job->cut.steps, ROW_CHUNKS), queue->threads);
    int64_t blocks = div_up(job->lines, queue->threads / threads);
    if (pass != HOLD_FORWARD) blocks = imin(blocks, backward_waves(blocks, queue->processors) * queue->processors);
    if (pass == HOLD_BACKWARD_WITH_WEIGHTS) {
        job->weight_sums = TAKE(&queue->scratch, pair, mul_sat(blocks, job->depth));
        *parts = blocks;
    }
    held_job held = job_for_rows(job, pass);
    held.team_bits = __builtin_ctz(threads);
    v.plain = v.packed && held.plain && (pass != HOLD_FORWARD || (held.narrow_parameters && !job->has_addend));
    v.form = pass != HOLD_FORWARD;
    return launch(queue, HELD_ROWS, v, blocks, &held);
}
