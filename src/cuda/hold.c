// Which groups can be held on chip, and by what teams.
#include "cuda/device.h"
#include "cuda/kernels.h"
#include "cuda/launch.h"
#include "gpu/rows.h"

enum {
    SHARED_BLOCK = 128,          // The threads of a block whose teams are no larger than a warp.
    PREFETCHED_BYTES = 24 << 10, // How far ahead to ask for rows, for each processor.
};

// Part of a warp, or whole warps.
static int team_of_at_least(int64_t threads) {
    return threads <= WARP ? power_of_two_from(threads, WARP) : (int)round_up(threads, WARP);
}

static int groups_ahead(const cuda_device *device, int64_t group_bytes) {
    return (int)div_up((int64_t)device->processors * PREFETCHED_BYTES, group_bytes);
}

// Rows.

enum { CLUSTERED_ROW_THREADS = 256 }; // Several such blocks share a processor, and one computes while another waits.

static int most_row_threads(held_pass pass) {
    return pass == HOLD_FORWARD ? FORWARD_ROW_THREADS : BACKWARD_ROW_THREADS;
}

// A team's size decides the order of its additions, so it depends on the row's size and type alone.
static launch_shape form_row_teams(const cuda_device *device, const norm_job *job, held_pass pass) {
    const int64_t size = div_up(job->cut.steps, ROW_CHUNKS);
    const int64_t blocks = size <= most_row_threads(pass) ? 1 : div_up(size, CLUSTERED_ROW_THREADS);
    launch_shape shape = {.cluster = power_of_two_from(blocks, device->most_cluster), .teams = 1};
    shape.threads = team_of_at_least(div_up(size, shape.cluster));
    if (pass == HOLD_FORWARD && shape.threads <= WARP) shape.teams = SHARED_BLOCK / shape.threads;
    if (pass != HOLD_FORWARD) shape.teams = BACKWARD_ROW_THREADS / shape.threads;
    shape.blocks = div_up(job->lines, shape.teams) * shape.cluster;
    return shape;
}

static isobit_status hold_rows(gpu_queue *queue, norm_job *job, variant v, held_pass pass, int64_t *parts) {
    const cuda_device *device = device_of(queue->context);
    launch_shape shape = form_row_teams(device, job, pass);
    const int64_t wave = imax(device->processors / shape.cluster, 1) * shape.cluster;
    const int64_t waves = backward_waves(shape.blocks, wave);
    if (pass != HOLD_FORWARD) shape.blocks = imin(shape.blocks, waves * wave);
    TRY(check_count(shape.blocks));
    if (pass == HOLD_BACKWARD_WITH_WEIGHTS)
        job->weight_sums = TAKE(&queue->scratch, pair, shape.blocks / shape.cluster * job->depth);
    if (queue->rehearsing) return ISOBIT_OK;

    // Clusters share out the rows evenly, so one that had to wait for room would double the time.
    const void *kernel = isobit_cuda_rows_kernel(pass != HOLD_FORWARD, v);
    if (pass != HOLD_FORWARD && shape.cluster > 1) TRY(isobit_cuda_fit_clusters(queue, kernel, waves, &shape));
    if (job->weight_sums) *parts = shape.blocks / shape.cluster;
    held_job held = job_for_rows(job, pass);
    held.cluster_bits = __builtin_ctz(shape.cluster);
    held.ahead = groups_ahead(device, job->cut.steps * CHUNK_BYTES);
    return isobit_cuda_launch(queue, kernel, shape, &held);
}

// Other groups.

enum {
    USUAL_BLOCK_BYTES = 52 << 10, // Four such blocks share a processor.
    FEWEST_BLOCK_STEPS = 512,     // A smaller share of a group is not worth a block.
    FEWEST_THREADS = 8,           // Of a team, so that it reads whole cache lines.
    // For each thread. Many spread the cost of starting it, but a small problem needs its threads.
    USUAL_STEPS = 16,
    FEWER_STEPS = 6,
};

// A channel of batch norm is a group with a run for each sample.
static norm_job with_a_sample_for_each_channel(const norm_job *job) {
    norm_job turned = *job;
    turned.samples = job->lines;
    turned.lines = turned.group_lines = job->samples;
    turned.sample_groups = 1;
    operand *operands[] = {&turned.x, &turned.dy, &turned.addend, &turned.result, &turned.second_result};
    for (int i = 0; i < COUNT_OF(operands); i++) {
        const operand o = *operands[i];
        *operands[i] = (operand){o.data, o.line_pitch, o.sample_pitch, o.depth_pitch};
    }
    return turned;
}

// The blocks for each group: enough to share processors, and to fill the chip when groups are few.
static int cluster_for(const cuda_device *device, int64_t groups, int64_t steps, int64_t bytes) {
    const int64_t to_fit = div_up(bytes, USUAL_BLOCK_BYTES);
    const int64_t to_fill = imin(div_up(device->processors, 2 * groups), steps / FEWEST_BLOCK_STEPS);
    return power_of_two_from(imax(to_fit, to_fill), device->most_cluster);
}

static int threads_for(const cuda_device *device, int64_t groups, int cluster, int64_t block_steps) {
    const bool one_wave = groups * cluster <= 4 * (int64_t)device->processors;
    const int64_t wanted = div_up(block_steps, one_wave ? FEWER_STEPS : USUAL_STEPS);
    const int64_t fewest = cluster > 1 ? 2 * (int64_t)WARP : imin(block_steps, FEWEST_THREADS);
    return power_of_two_from(imax(wanted, fewest), (int)imin(MAX_GROUP_THREADS, MAX_POSTS * WARP / cluster));
}

// Returns false if the groups do not fit. A block that has a processor to itself leaves memory idle while it computes,
// and is slower than reading twice, so only half of shared memory counts.
static bool form_group_teams(const cuda_device *device, const norm_job *job, held_pass pass, held_job *held,
                             launch_shape *shape) {
    const bool batch = !job->sample_groups;
    *held = (held_job){batch ? with_a_sample_for_each_channel(job) : *job, .batch = batch,
                       .tensors = 1 + (pass != HOLD_FORWARD) + job->has_addend};
    const int64_t groups = held->norm.samples * held->norm.sample_groups,
                  steps = held->norm.group_lines * job->cut.steps;
    const int64_t step_bytes = (int64_t)CHUNK_BYTES * held->tensors, bytes = mul_sat(steps, step_bytes);
    if (bytes > (int64_t)device->most_cluster * (device->shared_bytes / 2) || groups > INT32_MAX / MAX_CLUSTER_BLOCKS)
        return false;

    const int cluster = cluster_for(device, groups, steps, bytes);
    const int64_t block_steps = round_up(div_up(steps, cluster), 2); // Whole sectors.
    const int threads = threads_for(device, groups, cluster, block_steps),
              teams = threads <= WARP ? SHARED_BLOCK / threads : 1;
    held->cluster_bits = __builtin_ctz(cluster);
    held->ahead = 2 * groups_ahead(device, bytes);
    held->block_steps = (uint32_t)block_steps;
    held->run_stride = (uint32_t)(threads / job->cut.steps);
    held->step_stride = (uint32_t)(threads % job->cut.steps);

    const int64_t pairs = batch ? 1 : job->group_lines + (pass == HOLD_BACKWARD_WITH_WEIGHTS ? block_steps : 0);
    *shape = (launch_shape){div_up(groups, teams) * cluster, threads, teams, cluster,
                            .shared_bytes = teams * (block_steps * step_bytes + pairs * (int64_t)sizeof(pair))};
    return shape->shared_bytes <= device->shared_bytes;
}

static isobit_status hold_groups(gpu_queue *queue, norm_job *job, variant v, held_pass pass, int64_t *parts) {
    held_job held;
    launch_shape shape = {0};
    (void)form_group_teams(device_of(queue->context), job, pass, &held, &shape);
    if (pass == HOLD_BACKWARD_WITH_WEIGHTS && !held.batch) {
        *parts = job->samples * shape.cluster;
        job->weight_sums = held.norm.weight_sums = TAKE(&queue->scratch, pair, *parts * job->lines);
    }
    if (queue->rehearsing) return ISOBIT_OK;
    return isobit_cuda_launch(queue, isobit_cuda_groups_kernel(pass != HOLD_FORWARD, v), shape, &held);
}

bool isobit_cuda_can_hold(const gpu_queue *queue, const norm_job *job, held_pass pass) {
    const cuda_device *device = device_of(queue->context);
    held_job held;
    launch_shape shape;
    return job->elementwise ? can_take_rows(job, pass, (int64_t)device->most_cluster * most_row_threads(pass))
                            : form_group_teams(device, job, pass, &held, &shape);
}

isobit_status isobit_cuda_hold(gpu_queue *queue, norm_job *job, variant v, held_pass pass, int64_t *parts) {
    return (job->elementwise ? hold_rows : hold_groups)(queue, job, v, pass, parts);
}
