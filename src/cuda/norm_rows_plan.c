#include "cuda/norm_rows_plan.h"
#include "cuda/dense_tiles_plan.h"
#include "cuda/launch.h"
#include "cuda/norm_groups_plan.h"
#include "cuda/small_rows_plan.h"
#include "gpu/norm/on_chip.h"

enum { CLUSTERED_ROW_THREADS = 256 }; // Several such blocks share an SM, and one computes while another waits.

static int most_row_threads(on_chip_mode mode) {
    return mode == ON_CHIP_FORWARD ? FORWARD_ROW_THREADS : BACKWARD_ROW_THREADS;
}

// In backward, a thread group's size decides the order of its additions, so it depends on the row's size and type
// alone.
static launch_shape shape_rows(const cuda_device *device, const norm_job *job, on_chip_mode mode) {
    const int64_t size = div_up(job->split.steps, ROW_CHUNKS);
    const int64_t blocks = size <= most_row_threads(mode) ? 1 : div_up(size, CLUSTERED_ROW_THREADS);
    launch_shape shape = {.cluster = power_of_two_from(blocks, device->max_cluster), .groups = 1};
    if (mode == ON_CHIP_FORWARD) {
        shape.threads = (int)threads_for_sum_blocks(div_up(size, shape.cluster), job->type);
        if (shape.threads <= WARP) shape.groups = SHARED_BLOCK / shape.threads;
        shape.shared_bytes = leaf_tile_bytes(job->type, shape.groups, shape.threads);
    } else {
        shape.threads = round_up_threads(div_up(size, shape.cluster));
        shape.groups =
            power_of_two_from(div_up(job->lines, device->gpu.sm_count), BACKWARD_ROW_THREADS / shape.threads);
    }
    shape.blocks = div_up(job->lines, shape.groups) * shape.cluster;
    return shape;
}

// A row's first and last elements go one at a time, which is most of a shorter row.
static bool suits_unaligned_rows(const norm_job *job, variant v, on_chip_mode mode) {
    enum { SHORTEST = 64 };
    if (v.vectorised || form_of_rows(job, mode) != ROWS_FORWARD || !job_for_rows(job, mode).plain) return false;
    const operand *x = &job->x, *y = &job->result;
    const bool alike =
        is_chunk_aligned(((uintptr_t)x->data - (uintptr_t)y->data) | (uint64_t)(x->line_pitch - y->line_pitch));
    return job->length >= SHORTEST && has_one_parameter_type(job) && !job->has_addend && alike &&
           x->element_pitch == size_of(job->type) && y->element_pitch == size_of(job->type) &&
           has_whole_chunks(&job->weight) && has_whole_chunks(&job->bias);
}

// In registers, a long row leaves room for few blocks on an SM, and a row just past a multiple of a warp's share leaves
// many lanes idle. Shared memory takes more instructions, so it is only for many such rows.
static bool suits_rows_as_groups(const cuda_device *device, const norm_job *job) {
    enum { SHORT = 2048, LONG = 8192, MANY_ELEMENTS = 1 << 22 };
    const int64_t room = (int64_t)shape_rows(device, job, ON_CHIP_FORWARD).threads * ROW_CHUNKS;
    const bool leaves_lanes_idle = job->length > SHORT && 5 * job->split.steps < 4 * room;
    return (job->length > LONG || leaves_lanes_idle) && job->length * size_of(job->type) <= device->shared_bytes / 2 &&
           job->lines * job->length >= MANY_ELEMENTS && is_chunk_aligned((uintptr_t)job->result.data);
}

static isobit_status plan_rows_in_registers(gpu_plan *plan, norm_job *job, variant v, on_chip_mode mode,
                                            on_chip_outcome *outcome) {
    const cuda_device *device = device_of(plan->context);
    launch_shape shape = shape_rows(device, job, mode);
    outcome->planned = true;
    const int64_t wave = imax(device->gpu.sm_count / shape.cluster, 1) * shape.cluster;
    const int64_t waves = backward_waves(shape.blocks, wave);
    if (mode != ON_CHIP_FORWARD) shape.blocks = imin(shape.blocks, waves * wave);
    TRY(check_count(shape.blocks));
    if (mode == ON_CHIP_BACKWARD_WITH_WEIGHTS)
        job->weight_sums = TAKE(&plan->scratch, sum_pair, shape.blocks / shape.cluster * job->length);

    on_chip_job on_chip = job_for_rows(job, mode);
    rows_form form = form_of_rows(job, mode);
    if (suits_unaligned_rows(job, v, mode)) form = ROWS_UNALIGNED;
    if (form == ROWS_UNALIGNED && shape.threads < WARP)
        shape.blocks = round_up(job->lines, UNALIGNED_ROWS_AT_ONCE) / shape.groups;

    // Clusters share out the rows evenly, so one that had to wait for room would double the time.
    const void *kernel = isobit_cuda_rows_kernel(form, v);
    if (mode != ON_CHIP_FORWARD && shape.cluster > 1) TRY(isobit_cuda_fit_clusters(plan, kernel, waves, &shape));
    if (job->weight_sums) outcome->parts = shape.blocks / shape.cluster;
    on_chip.cluster_bits = TRAILING_ZEROS(shape.cluster);
    on_chip.ahead = groups_ahead(device, job->split.steps * CHUNK_BYTES);
    return isobit_cuda_add_launch(plan, kernel, shape, TYPE_OF_JOB(&on_chip), &on_chip);
}

isobit_status isobit_cuda_plan_rows(gpu_plan *plan, norm_job *job, variant v, on_chip_mode mode,
                                    on_chip_outcome *outcome) {
    const cuda_device *device = device_of(plan->context);
    if (v.columns || !can_take_rows(job, mode, (int64_t)device->max_cluster * most_row_threads(mode))) return ISOBIT_OK;
    if (isobit_cuda_suits_small_rows(job, v, mode)) {
        outcome->planned = true;
        if (mode == ON_CHIP_FORWARD) return isobit_cuda_plan_small_rows_forward(plan, job);
        return isobit_cuda_plan_small_rows_backward(plan, job, v, shape_rows(device, job, mode).threads,
                                                    &outcome->parts);
    }
    TRY(isobit_cuda_plan_dense_tiles(plan, job, v, mode, outcome));
    if (!outcome->planned && suits_unaligned_rows(job, v, mode) && suits_rows_as_groups(device, job))
        TRY(isobit_cuda_plan_norm_groups(plan, job, v, mode, outcome));
    return outcome->planned ? ISOBIT_OK : plan_rows_in_registers(plan, job, v, mode, outcome);
}
