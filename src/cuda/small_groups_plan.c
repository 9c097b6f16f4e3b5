#include "cuda/small_groups_plan.h"
#include "cuda/device.h"
#include "cuda/launch.h"
#include "cuda/small_groups.h"
#include "gpu/norm/on_chip.h"

static DEFINE_JOB_TYPE(small_groups_job_type, small_groups_job, SMALL_GROUPS_POINTERS);

enum {
    USUAL_THREADS = 128,          // Short lines share a block of so many.
    UNSPLIT_THREADS = 64,         // A block with more is split into a cluster, if SMs would be idle.
    SPARE_THREADS = 1024,         // For each SM. Up to here, more threads make a tensor no slower.
    PREFETCHED_ELEMENTS = 1 << 19 // A larger tensor takes more than one wave of blocks.
};

static bool lies_like_x(const norm_job *job, const operand *o) {
    const operand *x = &job->x;
    return !o->data || (o->sample_pitch == x->sample_pitch && o->line_pitch == x->line_pitch &&
                        o->element_pitch == x->element_pitch);
}

// The kernel has 32 bits for an offset within a line, and for the number of a line.
static bool can_take(const norm_job *given, const measure_job *job) {
    const norm_job *norm = &job->norm;
    const int64_t later_runs = job->run >= norm->length ? 0 : div_up(norm->length + SUM_SPAN, job->run);
    const int64_t reach =
        mul_sat(iabs(job->run_pitch), later_runs) + mul_sat(iabs(norm->x.element_pitch), job->run + SUM_SPAN);
    return !norm->has_addend && !norm->second_result.data && !norm->conversion.type && lies_like_x(given, &given->dy) &&
           lies_like_x(given, &given->result) &&
           mul_sat(norm->group_lines, blocks_of_line(norm->length)) <= MOST_TILE_SUM_BLOCKS &&
           imax(reach, mul_sat(MAX_CLUSTER_BLOCKS * norm->samples, norm->lines)) <= INT32_MAX;
}

static int64_t spans_of_line(const small_groups_job *small) { return div_up(small->whole.norm.length, SUM_SPAN); }
static int spans_of_block(const small_groups_job *small) { return (int)(small->block_lines * small->block_spans); }
static int threads_of_block(const small_groups_job *small) { return spans_of_block(small) * small->share.stride; }

// A cluster's blocks have 2^along_bits parts of each line, which are whole sum blocks, and share out the lines.
static void cut_tile(small_groups_job *small, int along_bits) {
    const int64_t spans = spans_of_line(small);
    small->along_bits = along_bits;
    small->block_lines = (uint32_t)div_up(small->whole.tile_lines, 1 << (small->cluster_bits - along_bits));
    small->block_spans = (uint32_t)(along_bits ? round_up(div_up(spans, 1 << along_bits), BLOCK_SPANS) : spans);
}

// Across columns, lines are cut as far as they can be, as loads are coalesced only over a block's lines. Otherwise the
// cluster shares the tile as evenly as it can.
static void share_tile(small_groups_job *small, int cluster_bits) {
    small->cluster_bits = cluster_bits;
    cut_tile(small, small->columns ? (int)imin(cluster_bits, small->whole.tree.line_bits) : 0);
    for (int along_bits = 1; along_bits <= cluster_bits && !small->columns; along_bits++) {
        small_groups_job other = *small;
        cut_tile(&other, along_bits);
        if (spans_of_block(&other) < spans_of_block(small)) *small = other;
    }
}

static int64_t block_count(const small_groups_job *small) {
    return div_up(small->whole.lines, small->whole.tile_lines) << small->cluster_bits;
}

// Takes the smallest cluster that holds the tile, or a larger one if SMs would be idle.
static bool fit_tile(const cuda_device *device, small_groups_job *small, int64_t groups) {
    small->tile_groups = (uint32_t)groups;
    small->whole.tile_lines = (uint32_t)groups * small->whole.tree.lines;
    for (int bits = 0; 1 << bits <= imin(device->max_cluster, small->share.stride); bits++) {
        share_tile(small, bits);
        const bool fills_chip = 2 * block_count(small) > device->gpu.sm_count;
        if (threads_of_block(small) <= (fills_chip ? MOST_SMALL_THREADS : UNSPLIT_THREADS)) break;
    }
    return threads_of_block(small) <= MOST_SMALL_THREADS && groups << small->tree_bits <= threads_of_block(small);
}

// Lines share a block only if there are enough to fill the chip even so. Across columns, loads are coalesced only over
// a tile's lines, so it gets a sector of short ones. Long ones are cut among a cluster, a sum block of each to a block.
static bool choose_tile(const cuda_device *device, small_groups_job *small) {
    const measure_job *job = &small->whole;
    const int64_t threads = spans_of_line(small) * small->share.stride,
                  spread = div_up(job->lines, device->gpu.sm_count);
    int64_t lines = iclamp(spread, WARP / threads, USUAL_THREADS / threads);
    if (small->columns && job->tree.line_blocks == 1)
        lines = imax(lines, imin(SECTOR_BYTES / size_of(job->norm.type), imin(spread, MOST_SMALL_THREADS / threads)));
    if (small->columns && job->tree.line_blocks > 1)
        lines = imin(MOST_SMALL_THREADS / (BLOCK_SPANS * SUM_LANES), job->norm.lines);
    for (int64_t groups = imax(lines / job->tree.lines, 1); groups; groups--)
        if (fit_tile(device, small, groups)) return true;
    return false;
}

// Returns false if the groups do not fit, or if two passes would be faster: across columns, they are once clusters
// have to wait for room.
static bool shape_blocks(const cuda_device *device, small_groups_job *small) {
    const int64_t length = small->whole.norm.length, spare = (int64_t)device->gpu.sm_count * SPARE_THREADS;
    const bool has_few_lines = (int64_t)small->whole.lines * WARP <= spare;
    small->share = (thread_share){power_of_two_from(imax(div_up(length, LANE_TERMS), QUAD), SUM_LANES), LANE_TERMS};
    if (has_few_lines) small->share = (thread_share){SUM_LANES, length <= LEAF_STRIDE ? QUAD : LANE_TERMS};
    if (!choose_tile(device, small)) return false;

    const int64_t leaves = (int64_t)spans_of_block(small) * LEAF_STRIDE;
    if (length > LEAF_STRIDE && leaves <= MOST_SMALL_THREADS && leaves * block_count(small) <= spare)
        small->share = (thread_share){LEAF_STRIDE, LEAF_TERMS};
    return !small->columns || !small->cluster_bits || block_count(small) <= device->gpu.sm_count;
}

// What the kernel would otherwise have to work out.
static void precompute_indices(small_groups_job *small) {
    measure_job *whole = &small->whole;
    const int stride = small->share.stride;
    set_step(whole, stride);
    small->run = divisor_of(whole->run);
    small->sample_lines = divisor_of(whole->norm.lines);
    small->group_lines = divisor_of(whole->tree.lines);
    small->block_sum_blocks = divisor_of(div_up(small->block_spans, BLOCK_SPANS));
    small->side_by_side = divisor_of(small->columns ? small->block_lines : small->block_spans * stride);
    small->prefetches = whole->lines * whole->norm.length <= PREFETCHED_ELEMENTS;
    small->has_no_trees = small->tree_bits == 0 && small->cluster_bits == 0;
    if (small->has_no_trees) small->tree_bits = TRAILING_ZEROS(imin(stride, SUM_LANES));
}

isobit_status isobit_cuda_plan_small_groups(gpu_plan *plan, norm_job *job, variant v, on_chip_mode mode,
                                            on_chip_outcome *outcome) {
    small_groups_job small = {.whole = isobit_gpu_with_whole_lines(job)};
    measure_job *whole = &small.whole;
    norm_job *norm = &whole->norm;
    if (!can_take(job, whole)) return ISOBIT_OK;
    const bool one_run = whole->run >= norm->length;
    const group_tree tree = whole->tree = tree_of(norm->group_lines, norm->length);
    whole->lines = (uint32_t)(norm->samples * norm->lines);
    small.columns = v.columns && one_run;
    small.tree_bits = TRAILING_ZEROS(power_of_two_from(norm->sampled ? WARP : terms_of_tree(tree), WARP));
    if (!shape_blocks(device_of(plan->context), &small)) return ISOBIT_OK;
    precompute_indices(&small);

    const int64_t parts = norm->samples * (tree.lines == 1 ? 1 : tree.line_blocks);
    *outcome = (on_chip_outcome){true, take_weight_parts(plan, job, parts, norm->lines)};
    norm->weight_sums = job->weight_sums;
    const launch_shape shape = {block_count(&small), threads_of_block(&small), 1, .cluster = 1 << small.cluster_bits};
    const void *kernel = isobit_cuda_small_groups_kernel(norm->type, small.share, one_run, mode != ON_CHIP_FORWARD);
    return isobit_cuda_add_launch(plan, kernel, shape, small_groups_job_type(), &small);
}
