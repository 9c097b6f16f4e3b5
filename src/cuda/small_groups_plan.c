#include "cuda/small_groups_plan.h"
#include "cuda/launch.h"
#include "cuda/small_groups.h"
#include "gpu/norm/layout.h"

static DEFINE_JOB_TYPE(small_groups_job_type, small_groups_job, SMALL_GROUPS_POINTERS);

enum {
    USUAL_SPANS = 8,        // Of a block.
    FEW_ELEMENTS = 1 << 20, // Up to here, latency matters more than how many instructions an element takes.
};

static bool lies_like_x(const norm_job *job, const operand *o) {
    const operand *x = &job->x;
    return !o->data || (o->sample_pitch == x->sample_pitch && o->line_pitch == x->line_pitch &&
                        o->element_pitch == x->element_pitch);
}

// The kernel has 32 bits for an offset within a line, and for the number of a line.
static bool can_take(const norm_job *given, const measure_job *job) {
    const norm_job *norm = &job->norm;
    const int64_t reach = mul_sat(iabs(job->run_pitch) + iabs(norm->x.element_pitch), norm->length + SUM_SPAN);
    return !norm->has_addend && !norm->second_result.data && !norm->conversion.type && lies_like_x(given, &given->dy) &&
           lies_like_x(given, &given->result) &&
           mul_sat(norm->group_lines, div_up(norm->length, SUM_SPAN)) <= MOST_SMALL_SPANS &&
           imax(reach, 2 * norm->samples * norm->lines) <= INT32_MAX;
}

// Other kernels take a large tensor faster if its lines are whole chunks. The choice decides the order of a backward
// pass's sums, so it does not look at alignment.
bool isobit_cuda_suits_small_groups(const norm_job *job, variant v) {
    const measure_job whole = isobit_gpu_with_whole_lines(job);
    if (!can_take(job, &whole)) return false;
    return job->samples * job->lines * job->length <= FEW_ELEMENTS ||
           (!v.columns && job->length % chunk_elements(job->type));
}

// Across columns, a block takes a sector of lines if there are enough to fill the chip even so.
static int64_t lines_of_block(const gpu_plan *plan, const small_groups_job *small) {
    const measure_job *job = &small->whole;
    const int64_t group = job->tree.lines, most = MOST_SMALL_SPANS / (group * small->spans);
    int64_t wanted = imax(USUAL_SPANS / small->spans, small->columns ? SECTOR_BYTES / size_of(job->norm.type) : 1);
    wanted = imin(wanted, imax(div_up(job->lines, plan->sm_count), WARP / SUM_LANES / small->spans));
    return iclamp(wanted / group, 1, most) * group;
}

isobit_status isobit_cuda_plan_small_groups(gpu_plan *plan, norm_job *job, variant v, on_chip_mode mode,
                                            int64_t *parts) {
    small_groups_job small = {.whole = isobit_gpu_with_whole_lines(job)};
    measure_job *whole = &small.whole;
    norm_job *norm = &whole->norm;
    whole->lines = (uint32_t)(norm->samples * norm->lines);
    whole->tree = tree_of(norm->group_lines, norm->length);
    small.columns = v.columns && whole->run >= norm->length;
    small.spans = (int)div_up(norm->length, SUM_SPAN);
    small.tree_bits = TRAILING_ZEROS(power_of_two_from(norm->group_lines, WARP)) + whole->tree.line_bits;
    whole->tile_lines = (uint32_t)lines_of_block(plan, &small);
    if (mode == ON_CHIP_BACKWARD_WITH_WEIGHTS && norm->samples > 1) {
        *parts = norm->samples;
        job->weight_sums = norm->weight_sums = TAKE(&plan->scratch, sum_pair, whole->lines);
    }
    const int along = small.spans * SUM_LANES, across = (int)whole->tile_lines;
    const launch_shape shape = {div_up(whole->lines, across), small.columns ? across : along,
                                small.columns ? along : across, .cluster = 1};
    const void *kernel =
        isobit_cuda_small_groups_kernel(norm->type, mode != ON_CHIP_FORWARD, (int)div_up(norm->length, SUM_LANES));
    return isobit_cuda_add_launch(plan, kernel, shape, small_groups_job_type(), &small);
}
