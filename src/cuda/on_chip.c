// Plans the single-pass norm kernels: which groups fit on chip, and how many threads and blocks take each.
#include "gpu/norm/on_chip.h"
#include "cuda/dense_tiles_plan.h"
#include "cuda/device.h"
#include "cuda/kernels.h"
#include "cuda/launch.h"
#include "cuda/small_groups_plan.h"
#include "cuda/small_rows_plan.h"

enum { SHARED_BLOCK = 128 }; // The threads of a block whose thread groups are no larger than a warp.

// Rounds up to a power of two within a warp, or else to whole warps.
static int round_up_threads(int64_t threads) {
    return threads <= WARP ? power_of_two_from(threads, WARP) : (int)round_up(threads, WARP);
}

static isobit_status add_launch(gpu_plan *plan, const void *kernel, launch_shape shape, const on_chip_job *job) {
    return isobit_cuda_add_launch(plan, kernel, shape, TYPE_OF_JOB(job), job);
}

// Rows.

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
        const int64_t leaves =
            shape.groups * imax(shape.threads, threads_per_span(job->type)) * chunk_elements(job->type);
        shape.shared_bytes = div_up(leaves, BLOCK_LEAVES) * TILE_PAIRS * (int64_t)sizeof(sum_pair);
    } else {
        shape.threads = round_up_threads(div_up(size, shape.cluster));
        shape.groups =
            power_of_two_from(div_up(job->lines, device->gpu.sm_count), BACKWARD_ROW_THREADS / shape.threads);
    }
    shape.blocks = div_up(job->lines, shape.groups) * shape.cluster;
    return shape;
}

// A row's first and last elements go one at a time, which is most of a shorter row.
static bool suits_unaligned_rows(const norm_job *job) {
    enum { SHORTEST = 64 };
    const operand *x = &job->x, *y = &job->result;
    const bool alike =
        is_chunk_aligned(((uintptr_t)x->data - (uintptr_t)y->data) | (uint64_t)(x->line_pitch - y->line_pitch));
    return job->length >= SHORTEST && has_one_parameter_type(job) && !job->has_addend && alike &&
           x->element_pitch == size_of(job->type) && y->element_pitch == size_of(job->type) &&
           has_whole_chunks(&job->weight) && has_whole_chunks(&job->bias);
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
    if (form == ROWS_FORWARD && !v.vectorised && on_chip.plain && suits_unaligned_rows(job)) form = ROWS_UNALIGNED;
    if (form == ROWS_UNALIGNED && shape.threads < WARP)
        shape.blocks = round_up(job->lines, UNALIGNED_ROWS_AT_ONCE) / shape.groups;

    // Clusters share out the rows evenly, so one that had to wait for room would double the time.
    const void *kernel = isobit_cuda_rows_kernel(form, v);
    if (mode != ON_CHIP_FORWARD && shape.cluster > 1) TRY(isobit_cuda_fit_clusters(plan, kernel, waves, &shape));
    if (job->weight_sums) outcome->parts = shape.blocks / shape.cluster;
    on_chip.cluster_bits = TRAILING_ZEROS(shape.cluster);
    on_chip.ahead = groups_ahead(device, job->split.steps * CHUNK_BYTES);
    return add_launch(plan, kernel, shape, &on_chip);
}

static isobit_status plan_rows(gpu_plan *plan, norm_job *job, variant v, on_chip_mode mode, on_chip_outcome *outcome) {
    const cuda_device *device = device_of(plan->context);
    if (v.columns || !can_take_rows(job, mode, (int64_t)device->max_cluster * most_row_threads(mode))) return ISOBIT_OK;
    if (isobit_cuda_suits_small_rows(job, v, mode)) {
        outcome->planned = true;
        if (mode == ON_CHIP_FORWARD) return isobit_cuda_plan_small_rows_forward(plan, job);
        return isobit_cuda_plan_small_rows_backward(plan, job, v, shape_rows(device, job, mode).threads,
                                                    &outcome->parts);
    }
    TRY(isobit_cuda_plan_dense_tiles(plan, job, v, mode, outcome));
    return outcome->planned ? ISOBIT_OK : plan_rows_in_registers(plan, job, v, mode, outcome);
}

// Other groups.

enum {
    USUAL_BLOCK_BYTES = 52 << 10, // Four such blocks share an SM.
    FEWEST_BLOCK_STEPS = 512,     // A smaller portion of a group is not worth a block.
    FEWEST_THREADS = 8,           // Of a thread group, so that it reads whole cache lines.
    // Chunks for each thread. Many amortise its set-up, but a small problem needs more threads to fill the chip.
    USUAL_STEPS = 16,
    FEWER_STEPS = 6,
};

// A channel of batch norm is a group with a run for each sample.
static norm_job with_a_sample_for_each_channel(const norm_job *job) {
    norm_job swapped = *job;
    swapped.samples = job->lines;
    swapped.lines = swapped.group_lines = job->samples;
    swapped.sample_groups = 1;
    operand *operands[] = {&swapped.x, &swapped.dy, &swapped.addend, &swapped.result, &swapped.second_result};
    for (int i = 0; i < COUNT_OF(operands); i++) {
        const operand o = *operands[i];
        *operands[i] = (operand){o.data, o.line_pitch, o.sample_pitch, o.element_pitch};
    }
    return swapped;
}

// The blocks for each group: enough to share SMs, and to fill the chip when groups are few.
static int cluster_for(const cuda_device *device, int64_t groups, int64_t steps, int64_t bytes) {
    const int64_t to_fit = div_up(bytes, USUAL_BLOCK_BYTES);
    const int64_t to_fill = imin(div_up(device->gpu.sm_count, 2 * groups), steps / FEWEST_BLOCK_STEPS);
    return power_of_two_from(imax(to_fit, to_fill), device->max_cluster);
}

static int threads_for(const cuda_device *device, int64_t groups, int cluster, int64_t block_steps, bool forward) {
    const bool one_wave = groups * cluster <= 4 * (int64_t)device->gpu.sm_count;
    int64_t wanted = div_up(block_steps, one_wave ? FEWER_STEPS : USUAL_STEPS);
    if (forward) { // Every thread finalises the statistics, so there are no more than can run at once.
        const int64_t resident =
            MAX_GROUP_THREADS / power_of_two_from(div_up(groups * cluster, device->gpu.sm_count), MAX_GROUP_THREADS);
        wanted = imax(
            iclamp(imin(resident, MAX_GROUP_THREADS / 2), div_up(block_steps, USUAL_STEPS), div_up(block_steps, 2)),
            SUM_LANES);
    }
    const int64_t fewest = cluster > 1 ? 2 * (int64_t)WARP : imin(block_steps, FEWEST_THREADS);
    return power_of_two_from(imax(wanted, fewest), (int)imin(MAX_GROUP_THREADS, MAX_CLUSTER_WARPS * WARP / cluster));
}

// Gives each block whole sum blocks, and returns the most chunks that any has.
static int64_t share_sum_blocks(on_chip_job *on_chip, int cluster) {
    const norm_job *job = &on_chip->norm;
    on_chip->line_length = (uint32_t)(on_chip->batch ? job->group_lines * job->length : job->length);
    on_chip->tree = tree_of(on_chip->batch ? 1 : job->group_lines, on_chip->line_length);
    on_chip->sum_blocks = (uint32_t)div_up((int64_t)on_chip->tree.lines * on_chip->tree.line_blocks, cluster);
    int64_t most = 0;
    for (uint32_t block = 0; block < (uint32_t)cluster; block++)
        most = imax(most, elements_of_sum_block(on_chip, (block + 1) * on_chip->sum_blocks).first -
                              elements_of_sum_block(on_chip, block * on_chip->sum_blocks).first);
    return most / chunk_elements(job->type);
}

// Returns false if the groups do not fit. A block that has an SM to itself leaves memory idle while it computes,
// and is slower than reading twice, so only half of shared memory counts.
static bool shape_groups(const cuda_device *device, const norm_job *job, on_chip_mode mode, on_chip_job *on_chip,
                         launch_shape *shape) {
    const bool batch = !job->sample_groups;
    *on_chip = (on_chip_job){batch ? with_a_sample_for_each_channel(job) : *job, .batch = batch,
                             .tensors = 1 + (mode != ON_CHIP_FORWARD) + job->has_addend};
    const int64_t groups = on_chip->norm.samples * on_chip->norm.sample_groups,
                  steps = on_chip->norm.group_lines * job->split.steps;
    const int64_t step_bytes = (int64_t)CHUNK_BYTES * on_chip->tensors, bytes = mul_sat(steps, step_bytes);
    if (bytes > (int64_t)device->max_cluster * (device->shared_bytes / 2) || groups > INT32_MAX / MAX_CLUSTER_BLOCKS)
        return false;

    const int cluster = cluster_for(device, groups, steps, bytes);
    const bool forward = mode == ON_CHIP_FORWARD;
    const int64_t block_steps =
        forward ? share_sum_blocks(on_chip, cluster) : round_up(div_up(steps, cluster), 2); // Whole sectors.
    const int threads = threads_for(device, groups, cluster, block_steps, forward),
              per_block = threads <= WARP ? SHARED_BLOCK / threads : 1;
    on_chip->cluster_bits = TRAILING_ZEROS(cluster);
    on_chip->ahead = 2 * groups_ahead(device, bytes);
    on_chip->block_steps = (uint32_t)block_steps;
    on_chip->run_stride = (uint32_t)(threads / job->split.steps);
    on_chip->step_stride = (uint32_t)(threads % job->split.steps);

    // Each block loads all the group's weights, and in backward writes a sum for each.
    if (!batch && cluster > 1 && job->group_lines > threads) return false;
    const group_tree tree = on_chip->tree;
    if (forward && (int64_t)tree.lines << tree.line_bits > most_warp_terms((int)imin(threads, WARP))) return false;
    const int64_t sums = forward                                           ? 2 * (int64_t)tree.lines * tree.line_blocks
                         : !batch && mode == ON_CHIP_BACKWARD_WITH_WEIGHTS ? block_steps
                                                                           : 0;
    const int64_t pairs = (batch ? 1 : job->group_lines) + sums;
    *shape = (launch_shape){div_up(groups, per_block) * cluster, threads, per_block, cluster,
                            .shared_bytes = per_block * (block_steps * step_bytes + pairs * (int64_t)sizeof(sum_pair))};
    return shape->shared_bytes <= device->shared_bytes;
}

static isobit_status plan_groups(gpu_plan *plan, norm_job *job, variant v, on_chip_mode mode,
                                 on_chip_outcome *outcome) {
    on_chip_job on_chip;
    launch_shape shape;
    if (v.columns || job->conversion.type || (!v.vectorised && mode == ON_CHIP_FORWARD) ||
        !shape_groups(device_of(plan->context), job, mode, &on_chip, &shape))
        return ISOBIT_OK;
    outcome->planned = true;
    if (mode == ON_CHIP_BACKWARD_WITH_WEIGHTS && !on_chip.batch) {
        outcome->parts = job->samples * shape.cluster;
        job->weight_sums = on_chip.norm.weight_sums = TAKE(&plan->scratch, sum_pair, outcome->parts * job->lines);
    }

    const void *kernel =
        mode == ON_CHIP_FORWARD ? isobit_cuda_forward_groups_kernel(v) : isobit_cuda_backward_groups_kernel(v);
    return add_launch(plan, kernel, shape, &on_chip);
}

// For two passes, gpu/norm/layout.c has made each position of a batch norm's short runs a line along the batch. One
// pass along the runs is faster if the tensor is large, and a run is whole chunks and fills a sector.
static bool has_whole_short_runs(const norm_job *job) {
    enum { FEW_ELEMENTS = 1 << 20 };
    const int64_t run_bytes = job->weight_lines * size_of(job->type);
    return run_bytes % CHUNK_BYTES == 0 && run_bytes >= SECTOR_BYTES && job->lines * job->length > FEW_ELEMENTS;
}

static isobit_status plan_short_runs(gpu_plan *plan, const norm_job *job, on_chip_mode mode, on_chip_outcome *outcome) {
    norm_job runs = *job;
    runs.samples = job->length;
    runs.length = job->weight_lines;
    runs.lines = job->lines / runs.length;
    runs.group_lines = runs.weight_lines = 1;
    runs.split = isobit_gpu_split_line(runs.length, job->type, false);
    operand *operands[] = {&runs.x, &runs.dy, &runs.addend, &runs.result, &runs.second_result};
    for (int i = 0; i < COUNT_OF(operands); i++) {
        const operand o = *operands[i];
        *operands[i] = (operand){o.data, o.element_pitch, o.line_pitch * runs.length, o.line_pitch};
    }
    return plan_groups(plan, &runs, isobit_gpu_norm_variant(&runs, false, (const table *[]){NULL}), mode, outcome);
}

// The kernels that move an element at a time are quicker to start, and lose nothing on lines that are no whole chunks.
// Across columns the alternative is two passes. The choice decides the order of a backward pass's sums, so it does not
// look at alignment.
static bool prefers_small_groups(const norm_job *job, variant v) {
    enum { FEW_ELEMENTS = 1 << 19, FEW_IN_COLUMNS = 1 << 21 };
    const int64_t elements = job->samples * job->lines * job->length;
    if (v.columns) return elements <= FEW_IN_COLUMNS;
    return elements <= FEW_ELEMENTS || job->length % chunk_elements(job->type);
}

isobit_status isobit_cuda_plan_on_chip(gpu_plan *plan, norm_job *job, variant v, on_chip_mode mode,
                                       on_chip_outcome *outcome) {
    if (job->elementwise) return plan_rows(plan, job, v, mode, outcome);
    TRY(isobit_cuda_plan_dense_tiles(plan, job, v, mode, outcome));
    if (!outcome->planned && has_whole_short_runs(job)) TRY(plan_short_runs(plan, job, mode, outcome));
    if (!outcome->planned && prefers_small_groups(job, v))
        TRY(isobit_cuda_plan_small_groups(plan, job, v, mode, outcome));
    return outcome->planned ? ISOBIT_OK : plan_groups(plan, job, v, mode, outcome);
}
