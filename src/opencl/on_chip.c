// Plans single-pass layer and RMS norm, for rows that one work-group can hold.
#include "gpu/norm/on_chip.h"
#include "opencl/launch.h"

// In backward, a thread group's size decides the order of its additions, so it depends on the row's size and type
// alone.
isobit_status isobit_opencl_plan_on_chip(gpu_plan *plan, norm_job *job, variant v, on_chip_mode mode,
                                         on_chip_outcome *outcome) {
    if (!job->elementwise || v.columns || !can_take_rows(job, mode, plan->threads)) return ISOBIT_OK;
    outcome->planned = true;
    // Half a span of threads would need twice the local memory for their leaves.
    const int fewest = mode == ON_CHIP_FORWARD ? threads_per_span(job->type) : 1;
    const int threads = power_of_two_from(imax(div_up(job->split.steps, ROW_CHUNKS), fewest), plan->threads);
    int64_t blocks = div_up(job->lines, plan->threads / threads);
    if (mode != ON_CHIP_FORWARD) blocks = imin(blocks, backward_waves(blocks, plan->sm_count) * plan->sm_count);
    if (mode == ON_CHIP_BACKWARD_WITH_WEIGHTS) {
        job->weight_sums = TAKE(&plan->scratch, sum_pair, mul_sat(blocks, job->length));
        outcome->parts = blocks;
    }
    on_chip_job on_chip = job_for_rows(job, mode);
    on_chip.thread_bits = TRAILING_ZEROS(threads);
    v.plain =
        v.vectorised && on_chip.plain && (mode != ON_CHIP_FORWARD || (on_chip.narrow_parameters && !job->has_addend));
    v.form = (int)form_of_rows(job, mode);
    return ADD_LAUNCH(plan, ON_CHIP_ROWS, v, blocks, &on_chip);
}
