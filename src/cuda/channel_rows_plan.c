#include "cuda/channel_rows_plan.h"
#include "cuda/channel_rows.h"
#include "cuda/launch.h"
#include "cuda/norm_rows_plan.h"
#include "gpu/norm/on_chip.h"

static DEFINE_JOB_TYPE(channel_rows_job_type, channel_rows_job, NESTED_NORM_POINTERS);

static int64_t steps_of_line(const norm_job *job) { return (job->sample_groups ? 1 : job->samples) * job->split.steps; }

// In backward this decides the order of the sums, so it does not look at alignment.
static bool can_take(const norm_job *job, variant v, bool forward) {
    const bool whole_chunks = forward ? v.vectorised : job->length % chunk_elements(job->type) == 0;
    return !v.columns && whole_chunks && !job->has_addend && !job->second_result.data && !job->conversion.type &&
           job->samples * job->lines <= INT32_MAX && job->group_lines * steps_of_line(job) <= INT32_MAX;
}

static channel_rows_job job_for_channels(const cuda_device *device, const norm_job *job, bool forward) {
    const int64_t steps = steps_of_line(job), threads = div_up(steps, ROW_CHUNKS);
    const int line_bits = ceil_log2(forward ? threads_for_sum_blocks(threads, job->type) : threads);
    return (channel_rows_job){
        *job,
        (uint32_t)(job->sample_groups ? job->samples * job->sample_groups : job->lines),
        (uint32_t)steps,
        divisor_of(job->lines),
        divisor_of(job->split.steps),
        .line_bits = line_bits,
        .part_bits = (int)imin(line_bits, TRAILING_ZEROS(forward ? threads_per_sum_block(job->type) : WARP)),
        .ahead = groups_ahead(device, job->group_lines * steps * CHUNK_BYTES * (forward ? 1 : 2))};
}

// A group's only line needs no padding to a power of two.
static int64_t threads_of_group(const channel_rows_job *rows) {
    const int64_t lines = rows->norm.group_lines;
    return lines > 1 ? lines << rows->line_bits
                     : round_up(div_up(rows->line_steps, ROW_CHUNKS), (int64_t)1 << rows->part_bits);
}

// The kernels for small groups start sooner, and those that use shared memory need no threads for padding. The latter
// are also faster forward if clusters would take several waves, and on a batch norm's gradients in 16 bits. Neither is
// quick on the gradients of many short lines.
static bool is_fastest(const channel_rows_job *rows, bool forward) {
    enum { FEW_FORWARD = 1 << 16, FEW_BACKWARD = 1 << 19, ONE_WAVE = 1 << 20, MANY_LINES = 1 << 13 };
    const norm_job *job = &rows->norm;
    const int64_t lines = job->samples * job->lines, elements = lines * job->length;
    const int threads = round_up_threads(threads_of_group(rows));
    const double busy = (double)(job->group_lines * rows->line_steps) / (threads * ROW_CHUNKS);
    if (forward) return elements > FEW_FORWARD && busy >= 0.5 && (threads <= MAX_BLOCK_THREADS || elements <= ONE_WAVE);
    if (job->sample_groups && lines >= MANY_LINES && job->length <= LEAF_STRIDE) return true;
    return elements > FEW_BACKWARD && busy >= 0.6 && (job->sample_groups || job->type == ISOBIT_F32);
}

// A group takes the smallest cluster that holds it, or a larger one if SMs would be idle.
static launch_shape shape_groups(const cuda_device *device, const channel_rows_job *rows, bool forward) {
    const int64_t size = threads_of_group(rows), to_fit = div_up(size, MAX_BLOCK_THREADS);
    const int64_t to_fill = imin(div_up(device->gpu.sm_count, 2 * (int64_t)rows->groups), size / SHARED_BLOCK);
    const int part_threads = 1 << rows->part_bits;
    launch_shape shape = {.cluster = power_of_two_from(imax(to_fit, to_fill), device->max_cluster)};
    shape.threads = round_up_threads(round_up(div_up(size, shape.cluster), part_threads));
    shape.groups = shape.threads <= WARP ? SHARED_BLOCK / shape.threads : 1;
    shape.blocks = div_up(rows->groups, shape.groups) * shape.cluster;
    if (forward)
        shape.shared_bytes =
            leaf_tile_bytes(rows->norm.type, shape.groups * shape.threads / part_threads, part_threads);
    return shape;
}

isobit_status isobit_cuda_plan_channel_rows(gpu_plan *plan, norm_job *job, variant v, on_chip_mode mode,
                                            on_chip_outcome *outcome) {
    const cuda_device *device = device_of(plan->context);
    const bool forward = mode == ON_CHIP_FORWARD;
    if (!can_take(job, v, forward)) return ISOBIT_OK;
    channel_rows_job rows = job_for_channels(device, job, forward);
    if (threads_of_group(&rows) > (int64_t)device->max_cluster * MAX_BLOCK_THREADS || !is_fastest(&rows, forward))
        return ISOBIT_OK;
    const launch_shape shape = shape_groups(device, &rows, forward);
    rows.cluster_bits = TRAILING_ZEROS(shape.cluster);

    const int64_t line_parts = job->group_lines == 1 ? 1 : (int64_t)1 << (rows.line_bits - rows.part_bits);
    const int64_t parts = job->sample_groups ? job->samples * line_parts : 1;
    *outcome = (on_chip_outcome){true, take_weight_parts(plan, job, parts, job->lines)};
    rows.norm.weight_sums = job->weight_sums;
    const void *kernel =
        forward ? isobit_cuda_forward_channel_rows_kernel(job->type) : isobit_cuda_backward_channel_rows_kernel(v);
    return isobit_cuda_add_launch(plan, kernel, shape, channel_rows_job_type(), &rows);
}
