// The sums follow the order of arithmetic, which goes by positions in a line, whatever the skews are.
#include "cuda/aligned_body.cuh"
#include "cuda/norm_groups.cuh"
#include "cuda/shared_lanes.cuh"

// The samples come from global memory, since they may lie in another block's portion.
INLINE frame guess_frame(const norm_groups_job *groups, variant v, const portion *p) {
    const norm_job *job = &groups->norm;
    const group_operand x = group_of(groups, v, &job->x, p->origin);
    return guessed_frame(groups->line_length, [&](uint32_t j, uint32_t position) {
        const uint32_t element = j % groups->tree.lines * groups->line_length + position;
        const uint32_t run = divided(element, groups->run_length);
        return p->steps ? load_element(address_of(&x, run, element - run * groups->run_length.value), v.type) : 0.0f;
    });
}

INLINE const char *shared_element(const norm_groups_job *groups, variant v, const portion *p, uint32_t element) {
    const char *group = (const char *)(p->chunks - p->first);
    if (!is_skewed(v)) return group + element * size_of(v.type);
    const uint32_t run = divided(element, groups->run_length);
    return group + unskewed_offset(groups, size_of(v.type), element, run) + skew_of(groups, v, p->origin, run);
}

// A batch norm's lane goes on from run to run. If their skews are all the same then so are the gaps between them, and
// it need not divide to find each element.
INLINE sum_pair sum_own_lane(const norm_groups_job *groups, variant v, const portion *p, uint32_t first, int left,
                             frame f) {
    const auto at = [&](uint32_t element) { return shared_element(groups, v, p, element); };
    const int size = size_of(v.type), length = groups->run_length.value;
    if (!is_skewed(v) || !groups->batch) return sum_dense_lane(v.type, at(first), left, f);
    if (groups->pitches.line_pitch % CHUNK_BYTES || length < SUM_LANES)
        return sum_lane(v.type, left, f, [&](int span) { return [=](int i) { return at(first + span + i); }; });
    return sum_lane(v.type, left, f, [&](int span) {
        return [=, start = at(first + span),
                end_of_run = length - (int)modulo(first + span, groups->run_length)](int i) mutable {
            if (i >= end_of_run) start += gap_between_runs(groups, size), end_of_run += length;
            return start + i * size;
        };
    });
}

// Each half of a warp takes a sum block at a time, and every warp then adds up the group's tree.
INLINE sum_pair sum_group(const norm_groups_job *groups, variant v, thread_group *t, const portion *p, frame f) {
    const uint32_t all = sum_block_count(groups), lane = t->rank % SUM_LANES;
    const uint32_t first = first_sum_block(groups, t->block), end = first_sum_block(groups, t->block + 1);
    sum_pair *table = p->sums + t->rounds % 2 * all;
    open_round(t, all);
    NO_UNROLL
    for (uint32_t block = first + t->rank / SUM_LANES; block - t->rank % WARP / SUM_LANES < end;
         block += t->threads / SUM_LANES) {
        const range own = elements_of_sum_block(groups, block);
        const int left = block < end && p->steps ? (int)own.count - lane : 0;
        const sum_pair total = fold_in_warp(sum_own_lane(groups, v, p, (uint32_t)own.first + lane, left, f), SUM_LANES);
        if (block < end) share(t, &table[block], lane, total);
    }
    close_round(t);
    return sum_tree_in_warp(groups->tree, min(t->threads, (uint32_t)WARP), table);
}

INLINE statistics measure_group(const norm_groups_job *groups, variant v, thread_group *t, const portion *p) {
    const norm_job *job = &groups->norm;
    measurement m = start_measurement(job->sampled ? guess_frame(groups, v, p) : first_frame(false, 0.0f));
    await_chunks();
    do m.means = means_of(sum_group(groups, v, t, p, m.frame), job->count, job->centred);
    while (any_in_neighbourhood(t, improve_frame(&m, job->eps)));
    const statistics found = statistics_from(m, job->eps);
    if (leads(t, p)) record_statistics(job, t->number, m, found, job->count);
    return found;
}

INLINE void write_results(const norm_job *job, variant v, const norm_groups_job *groups, const portion *p,
                          statistics found) {
    const group_operand y = group_of(groups, v, &job->result, p->origin);
    NO_UNROLL
    EACH_OWN (at, groups, p) {
        const chunk z = linear_part(groups, v, p, at, all_standardised(values_of(groups, v, p, 0, at), found));
        store(groups, v, p, &y, at, activated(activation_of(job, v), z));
    }
}

template <isobit_type type, bool whole_chunks>
static __global__ void __launch_bounds__(MAX_GROUP_THREADS, 1)
    forward_groups(const __grid_constant__ norm_groups_job groups) {
    const norm_job *job = &groups.norm;
    const variant v = variant_of(type, whole_chunks);
    thread_group t = join_thread_group(groups.cluster_bits);
    const portion p = find_portion(&groups, v, false, &t);
    start_loads(&groups, v, false, &t, &p);
    load_affines(&groups, &t, &p);
    const statistics found = measure_group(&groups, v, &t, &p);
    if (job->result.data) WITH_OPTIONS_FIXED(write_results, job, v, &groups, &p, found);
}

template <isobit_type type>
static __global__ void __launch_bounds__(MAX_GROUP_THREADS, 1)
    rows_as_groups(const __grid_constant__ norm_groups_job groups) {
    const variant v = variant_of(type, false);
    thread_group t = join_thread_group(0);
    const portion p = find_portion(&groups, v, false, &t);
    start_loads(&groups, v, false, &t, &p);
    const statistics found = measure_group(&groups, v, &t, &p);
    if (p.steps)
        write_unaligned_row<type>(&groups.norm, groups.narrow_parameters, &t,
                                  (const char *)p.chunks + skew_of(&groups, v, p.origin, 0), found);
}

const void *isobit_cuda_forward_groups_kernel(variant v) { return FOR_VARIANT(v, forward_groups); }
const void *isobit_cuda_rows_as_groups_kernel(isobit_type type) { return FOR_TYPE(type, rows_as_groups); }
