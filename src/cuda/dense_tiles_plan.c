#include "cuda/dense_tiles_plan.h"
#include "cuda/dense_tiles.h"
#include "cuda/device.h"
#include "cuda/launch.h"
#include "gpu/norm/on_chip.h"

static DEFINE_JOB_TYPE(dense_tiles_job_type, dense_tiles_job, NESTED_NORM_POINTERS);

enum { LONGEST = 1536 }; // Of a line. The other kernels take longer ones faster.

static bool is_dense_tensor(const norm_job *job, const operand *o) {
    const int64_t line_bytes = job->length * size_of(job->type);
    return (job->length == 1 || o->element_pitch == size_of(job->type)) &&
           (job->lines == 1 || o->line_pitch == line_bytes) &&
           (job->samples == 1 || o->sample_pitch == job->lines * line_bytes);
}

// A row's dx must not depend on the batch, so layer and RMS norm take other kernels in backward.
static bool can_take(const norm_job *job, bool forward) {
    EACH_OPERAND (o, job)
        if (!is_dense_tensor(job, o)) return false;
    if (job->elementwise && !(forward && job->activation.kind == ISOBIT_IDENTITY && has_dense_parameters(job)))
        return false;
    return (forward || job->length <= SUM_BLOCK) && job->sample_groups && !job->has_addend &&
           !job->second_result.data && !job->conversion.type && job->samples * job->lines <= INT32_MAX;
}

// The kernel takes longer than the others to start, and more instructions for each element. It is for where they would
// leave many of their lanes idle: on short rows, and on unaligned ones that are well under a power of two.
static bool suits_rows(const norm_job *job, variant v) {
    enum { SHORT_ALIGNED = 48, SHORT_UNALIGNED = 127, MANY_ROWS = 1 << 15, MANY_ELEMENTS = 1 << 22 };
    if (v.vectorised) return job->length <= SHORT_ALIGNED && job->lines >= MANY_ROWS;
    if (job->length <= SHORT_UNALIGNED) return true;
    return job->length <= LONGEST && job->lines * job->length >= MANY_ELEMENTS &&
           4 * job->length <= 3 * (int64_t)power_of_two_from(job->length, 2 * LONGEST);
}

// The other kernels keep up with memory on shorter lines of f32, and a few large groups are better shared among
// clusters. Backward gains only on short lines that are no whole chunks. There this decides the order of the sums, so
// it does not look at alignment.
static bool suits_groups(const cuda_device *device, const norm_job *job, bool forward) {
    enum { MANY_LINES = 10000, MANY_ELEMENTS = 1 << 20 };
    const int64_t lines = job->samples * job->lines;
    const bool has_tails = job->length % chunk_elements(job->type);
    if (job->length < LEAF_STRIDE || job->group_lines * job->length <= LEAF_STRIDE)
        return lines >= MANY_LINES && (forward || has_tails);
    return forward && has_tails && job->length <= (job->type == ISOBIT_F32 ? SUM_SPAN : LONGEST) &&
           lines * job->length >= MANY_ELEMENTS && job->samples * job->sample_groups >= device->gpu.sm_count;
}

// A lane can take a QUAD of a tree's terms at a time. A sampled group needs a lane for each sample.
static int tree_lane_bits(const norm_job *job, group_tree tree) {
    return TRAILING_ZEROS(power_of_two_from(job->sampled ? WARP : div_up(terms_of_tree(tree), QUAD), WARP));
}

// Fewer threads take fewer instructions in all, and more finish sooner.
static int threads_for_sum_block(const norm_job *job) {
    enum { LONGEST_FOR_QUAD = 192, MANY_LINES = 1 << 13 };
    const int64_t longest = job->samples * job->lines >= MANY_LINES ? LONGEST_FOR_QUAD : LEAF_STRIDE;
    return job->length <= QUAD ? 1 : job->length <= longest ? QUAD : SUM_LANES;
}

// Small tiles let many blocks share an SM. But a thread loads its weights once for each tile, so that should have
// several rows. Returns the threads of a block, which are enough to take the sum blocks in two turns.
static int size_tile(const cuda_device *device, dense_tiles_job *tiles, int64_t group_bytes) {
    enum { SMALL_BYTES = 8 << 10, LARGE_BYTES = 16 << 10, USUAL_GROUPS = 8, FEWEST_FOR_EACH_SM = 4 };
    enum { THREAD_BYTES = 64, SUMMING_THREADS = 128 };
    const int64_t wanted = iclamp(USUAL_GROUPS * group_bytes, SMALL_BYTES, LARGE_BYTES) / group_bytes;
    const int64_t groups = iclamp(wanted, 1, div_up(tiles->groups, FEWEST_FOR_EACH_SM * (int64_t)device->gpu.sm_count));
    const int64_t summing = groups * tiles->tree.lines * tiles->tree.line_blocks * tiles->sum_threads;
    const int64_t busy = imax(groups * group_bytes / THREAD_BYTES, imax(summing / 2, imin(summing, SUMMING_THREADS)));
    const int threads = (int)imin(round_up(busy, WARP), MOST_TILE_THREADS);
    tiles->tile_groups = (uint32_t)imin(groups, threads >> tiles->tree_bits);
    return threads;
}

// Returns the bytes in all. A tensor has a spare chunk, as it may start anywhere in its first.
static int64_t lay_out_shared(dense_tiles_job *tiles, int tensors) {
    const uint32_t lines = tiles->tile_groups * tiles->tree.lines;
    const int64_t bytes = lines * tiles->norm.length * size_of(tiles->norm.type);
    tiles->dy_offset = (uint32_t)round_up(bytes, CHUNK_BYTES) + CHUNK_BYTES;
    tiles->states_offset = (uint32_t)tensors * tiles->dy_offset;
    tiles->totals_offset = tiles->states_offset + tiles->tile_groups * (uint32_t)sizeof(group_state);
    tiles->affines_offset = tiles->totals_offset + lines * tiles->tree.line_blocks * (uint32_t)sizeof(sum_pair);
    return tiles->affines_offset + (tiles->norm.elementwise ? 0 : lines * (int64_t)sizeof(affine_pair));
}

static dense_tiles_job job_for_tiles(const norm_job *job) {
    const group_tree tree = tree_of(job->group_lines, job->length);
    return (dense_tiles_job){*job,
                             tree,
                             (uint32_t)(job->samples * job->sample_groups),
                             .line_blocks = divisor_of(tree.line_blocks),
                             .group_lines = divisor_of(tree.lines),
                             .sample_lines = divisor_of(job->lines),
                             .sum_threads = threads_for_sum_block(job),
                             .tree_bits = tree_lane_bits(job, tree),
                             .across = divisor_of(div_up(job->length, QUAD)),
                             .narrow_parameters = has_narrow_parameters(job)};
}

isobit_status isobit_cuda_plan_dense_tiles(gpu_plan *plan, norm_job *job, variant v, on_chip_mode mode,
                                           on_chip_outcome *outcome) {
    const cuda_device *device = device_of(plan->context);
    const bool forward = mode == ON_CHIP_FORWARD;
    const int tensors = forward ? 1 : 2;
    const int64_t group_bytes = job->group_lines * job->length * size_of(job->type) * tensors;
    if (!can_take(job, forward) || group_bytes > device->shared_bytes / 2 ||
        !(job->elementwise ? suits_rows(job, v) : suits_groups(device, job, forward)))
        return ISOBIT_OK;

    dense_tiles_job tiles = job_for_tiles(job);
    const int threads = size_tile(device, &tiles, group_bytes);
    const launch_shape shape = {div_up(tiles.groups, tiles.tile_groups), threads, 1, .cluster = 1,
                                .shared_bytes = lay_out_shared(&tiles, tensors)};
    if (terms_of_tree(tiles.tree) > most_warp_terms(1 << tiles.tree_bits) || shape.shared_bytes > device->shared_bytes)
        return ISOBIT_OK;
    tiles.down = (uint32_t)imax(threads / tiles.across.value, 1);
    tiles.early_blocks = (uint32_t)groups_ahead(device, group_bytes) / tiles.tile_groups;

    *outcome = (on_chip_outcome){true, take_weight_parts(plan, job, job->samples, job->lines)};
    tiles.norm.weight_sums = job->weight_sums;
    const void *kernel = (forward ? isobit_cuda_forward_tiles_kernel : isobit_cuda_backward_tiles_kernel)(job->type);
    return isobit_cuda_add_launch(plan, kernel, shape, dense_tiles_job_type(), &tiles);
}
