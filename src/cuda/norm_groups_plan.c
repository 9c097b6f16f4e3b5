#include "cuda/norm_groups_plan.h"
#include "cuda/device.h"
#include "cuda/launch.h"
#include "cuda/norm_groups.h"
#include "gpu/norm/on_chip.h"

static DEFINE_JOB_TYPE(norm_groups_job_type, norm_groups_job, NESTED_NORM_POINTERS);

enum {
    USUAL_BLOCK_BYTES = 52 << 10, // Four such blocks share an SM.
    FEWEST_BLOCK_STEPS = 512,     // A smaller portion of a group is not worth a block.
    FEWEST_THREADS = 8,           // Of a thread group, so that it reads whole cache lines.
    // Chunks for each thread, which amortise its set-up. A thread takes more before a block grows past the usual
    // threads, since an SM has registers for only four such blocks.
    USUAL_STEPS = 8,
    MOST_STEPS = 16,
    USUAL_THREADS = 256,
    FEWEST_STEPS = 2,
};

static operand with_lines_as_samples(operand o) {
    return (operand){o.data, o.line_pitch, o.sample_pitch, o.element_pitch};
}

// A channel of batch norm is a group with a run for each sample.
static norm_job with_a_sample_for_each_channel(const norm_job *job) {
    norm_job swapped = *job;
    swapped.samples = job->lines;
    swapped.lines = swapped.group_lines = job->samples;
    swapped.sample_groups = 1;
    permute_operands(&swapped, with_lines_as_samples);
    return swapped;
}

// A tensor with other skews moves an element at a time, which costs less in a load than in a store. Skews decide the
// order of a backward pass's sums, so they are those that the result has if it is aligned.
static norm_groups_job job_for_groups(const norm_job *given, bool forward) {
    const bool batch = !given->sample_groups;
    const norm_job job = batch ? with_a_sample_for_each_channel(given) : *given;
    const operand *o = job.result.data ? &job.result : &job.x;
    const int64_t pitches = o->sample_pitch | o->line_pitch | CHUNK_BYTES,
                  most_skew = CHUNK_BYTES - (pitches & -pitches);
    const int64_t line_length = batch ? job.group_lines * job.length : job.length;
    return (norm_groups_job){job,
                             batch,
                             {NULL, o->sample_pitch, o->line_pitch, 0},
                             (uint32_t)most_skew,
                             .run_steps = divisor_of(div_up(job.length * size_of(job.type) + most_skew, CHUNK_BYTES)),
                             .run_length = divisor_of(job.length),
                             .tensors = 1 + !forward + job.has_addend,
                             .tree = tree_of(batch ? 1 : job.group_lines, line_length),
                             .line_length = (uint32_t)line_length,
                             .narrow_parameters = has_narrow_parameters(given)};
}

// The blocks for each group: enough to share SMs, and to fill the chip when groups are few.
static int cluster_for(const cuda_device *device, int64_t groups, int64_t steps, int64_t bytes) {
    const int64_t to_fit = div_up(bytes, USUAL_BLOCK_BYTES);
    const int64_t to_fill = imin(div_up(device->gpu.sm_count, 2 * groups), steps / FEWEST_BLOCK_STEPS);
    return power_of_two_from(imax(to_fit, to_fill), device->max_cluster);
}

// A small problem needs more threads to fill the chip, but gains nothing from more than can run at once.
static int threads_for(const cuda_device *device, int64_t groups, int cluster, int64_t block_steps, bool forward) {
    const int sm_blocks = power_of_two_from(div_up(groups * cluster, device->gpu.sm_count), MAX_GROUP_THREADS);
    const int64_t needed = iclamp(USUAL_THREADS, div_up(block_steps, MOST_STEPS), div_up(block_steps, USUAL_STEPS));
    const int64_t wanted = iclamp(MAX_GROUP_THREADS / imax(sm_blocks, 2), needed, div_up(block_steps, FEWEST_STEPS));
    const int64_t fewest = cluster > 1 ? 2 * WARP : forward ? SUM_LANES : imin(block_steps, FEWEST_THREADS);
    return power_of_two_from(imax(wanted, fewest), (int)imin(MAX_GROUP_THREADS, MAX_CLUSTER_WARPS * WARP / cluster));
}

static int64_t largest_forward_portion(const norm_groups_job *groups) {
    int64_t most = 0;
    for (uint32_t block = 0; block < 1U << groups->cluster_bits; block++)
        most = imax(most, forward_portion(groups, block, true).count);
    return most;
}

// A block that has an SM to itself leaves memory idle while it computes, and is slower than reading twice. So only half
// of shared memory counts.
static bool fits_on_chip(const cuda_device *device, int64_t bytes) {
    return bytes <= (int64_t)device->max_cluster * (device->shared_bytes / 2);
}

// Returns false if the groups do not fit.
static bool shape_groups(const cuda_device *device, on_chip_mode mode, norm_groups_job *groups, launch_shape *shape) {
    const norm_job *job = &groups->norm;
    const bool forward = mode == ON_CHIP_FORWARD;
    const int64_t count = job->samples * job->sample_groups, run_steps = groups->run_steps.value;
    const int64_t steps = job->group_lines * run_steps, step_bytes = (int64_t)CHUNK_BYTES * groups->tensors;
    if (!fits_on_chip(device, steps * step_bytes) || count > INT32_MAX / MAX_CLUSTER_BLOCKS) return false;

    // One block writes all of a layer norm's row. In forward, each block of a cluster needs a sum block.
    int cluster = job->elementwise ? 1 : cluster_for(device, count, steps, steps * step_bytes);
    while (forward && (uint32_t)cluster > sum_block_count(groups)) cluster /= 2;
    groups->cluster_bits = TRAILING_ZEROS(cluster);
    const int64_t block_steps =
        forward ? largest_forward_portion(groups) : round_up(div_up(steps, cluster), 2); // Whole sectors.
    const int threads = threads_for(device, count, cluster, block_steps, forward),
              per_block = threads <= WARP ? SHARED_BLOCK / threads : 1;
    groups->ahead = 2 * groups_ahead(device, steps * step_bytes);
    groups->block_steps = (uint32_t)block_steps;
    groups->run_stride = (uint32_t)(threads / run_steps);
    groups->step_stride = (uint32_t)(threads % run_steps);

    // Each block loads all the group's weights, and in backward writes a sum for each.
    if (!groups->batch && cluster > 1 && job->group_lines > threads) return false;
    if (forward && terms_of_tree(groups->tree) > most_warp_terms((int)imin(threads, WARP))) return false;
    const int64_t sums = forward ? 2 * (int64_t)sum_block_count(groups)
                         : !groups->batch && mode == ON_CHIP_BACKWARD_WITH_WEIGHTS ? block_steps
                                                                                   : 0;
    const int64_t pairs = (groups->batch ? 1 : job->group_lines) + sums;
    *shape = (launch_shape){div_up(count, per_block) * cluster, threads, per_block, cluster,
                            .shared_bytes = per_block * (block_steps * step_bytes + pairs * (int64_t)sizeof(sum_pair))};
    return shape->shared_bytes <= device->shared_bytes;
}

// A batch norm's runs lie apart, so each wastes what it leaves of its first and last sectors. Two passes are faster on
// short runs, and most of all if they can move each sample in whole chunks.
static bool has_long_runs(const norm_job *job) {
    enum { IN_ODD_SAMPLES = 2 * SECTOR_BYTES, IN_WHOLE_SAMPLES = 5 * SECTOR_BYTES };
    const int64_t bytes = job->length * size_of(job->type);
    if (job->sample_groups || job->samples == 1) return true;
    if (bytes % CHUNK_BYTES == 0) return bytes >= SECTOR_BYTES;
    return bytes >= (job->lines * bytes % CHUNK_BYTES ? IN_ODD_SAMPLES : IN_WHOLE_SAMPLES);
}

static bool can_take(const cuda_device *device, const norm_job *job, variant v) {
    const int64_t runs = job->sample_groups ? job->group_lines : job->samples;
    return !v.columns && !job->conversion.type && has_long_runs(job) &&
           fits_on_chip(device, runs * job->length * size_of(job->type));
}

static const void *kernel_for(const norm_job *job, variant v, bool forward) {
    if (job->elementwise) return isobit_cuda_rows_as_groups_kernel(job->type);
    return forward ? isobit_cuda_forward_groups_kernel(v) : isobit_cuda_backward_groups_kernel(v);
}

isobit_status isobit_cuda_plan_norm_groups(gpu_plan *plan, norm_job *job, variant v, on_chip_mode mode,
                                           on_chip_outcome *outcome) {
    const cuda_device *device = device_of(plan->context);
    const bool forward = mode == ON_CHIP_FORWARD;
    if (!can_take(device, job, v)) return ISOBIT_OK;
    norm_groups_job groups = job_for_groups(job, forward);
    launch_shape shape;
    if (!shape_groups(device, mode, &groups, &shape)) return ISOBIT_OK;
    outcome->planned = true;
    if (mode == ON_CHIP_BACKWARD_WITH_WEIGHTS && !groups.batch) {
        outcome->parts = job->samples * shape.cluster;
        job->weight_sums = groups.norm.weight_sums = TAKE(&plan->scratch, sum_pair, outcome->parts * job->lines);
    }
    return isobit_cuda_add_launch(plan, kernel_for(job, v, forward), shape, norm_groups_job_type(), &groups);
}
