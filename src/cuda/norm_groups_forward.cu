// Single-pass group, instance and batch norm.
#include "cuda/norm_groups.cuh"
#include "cuda/shared_lanes.cuh"

// Sample j of the group, from global memory, since it may lie in another block's portion.
INLINE float sample_of_group(const on_chip_job *on_chip, variant v, const portion *p, uint32_t j) {
    const norm_job *job = &on_chip->norm;
    const uint32_t length = (uint32_t)job->length, line_length = on_chip->line_length;
    const uint32_t index = j % on_chip->tree.lines * line_length + (uint32_t)sample_position(j, line_length);
    const chunk_index run = chunk_along(job, v, p->origin, index / length, 0);
    const operand x = from_origin(&job->x, v, run);
    return p->origin.sample < job->samples
               ? load_element(address_of(&x, v, run) + index % length * size_of(v.type), v.type)
               : 0.0f;
}

// Each half of a warp takes a sum block at a time, and every warp then adds up the group's tree.
INLINE sum_pair sum_group(const on_chip_job *on_chip, variant v, thread_group *t, const portion *p, frame f) {
    const group_tree tree = on_chip->tree;
    const uint32_t all = tree.lines * tree.line_blocks, lane = t->rank % SUM_LANES;
    const uint32_t first = t->block * on_chip->sum_blocks, end = min(first + on_chip->sum_blocks, all);
    sum_pair *table = p->sums + t->rounds % 2 * all;
    open_round(t, all);
    NO_UNROLL
    for (uint32_t block = first + t->rank / SUM_LANES; block - t->rank % WARP / SUM_LANES < end;
         block += t->threads / SUM_LANES) {
        const range own = elements_of_sum_block(on_chip, block);
        const int left = block < end && p->steps ? (int)own.count - lane : 0;
        const char *terms = (const char *)(p->chunks - p->first) + ((uint32_t)own.first + lane) * size_of(v.type);
        const sum_pair total = fold_in_warp(sum_lane(v.type, terms, left, f), SUM_LANES);
        if (block < end) share(t, &table[block], lane, total);
    }
    close_round(t);
    return sum_tree_in_warp(tree, min(t->threads, (uint32_t)WARP), table);
}

INLINE void write_results(const norm_job *job, variant v, const on_chip_job *on_chip, const portion *p,
                          statistics found) {
    const operand result = from_origin(&job->result, v, chunk_of(on_chip, v, p, p->start));
    NO_UNROLL
    EACH_OWN (at, on_chip, p) {
        const chunk z = linear_part(on_chip, v, p, at, all_standardised(values_of(on_chip, v, p, 0, at), found));
        store(&result, v, chunk_of(on_chip, v, p, at), activated(activation_of(job, v), z));
    }
}

template <isobit_type type>
static __global__ void __launch_bounds__(MAX_GROUP_THREADS, 1)
    forward_groups(const __grid_constant__ on_chip_job on_chip) {
    const norm_job *job = &on_chip.norm;
    const variant v = {type, true};
    thread_group t = join_thread_group(on_chip.cluster_bits);
    const portion p = find_portion(&on_chip, v, false, &t);
    start_loads(&on_chip, v, false, &t, &p);
    const float samples = job->sampled ? add_samples(sample_of_group(&on_chip, v, &p, t.rank % GUESS_SAMPLES)) : 0.0f;
    await_chunks();

    measurement m = start_measurement(first_frame(job->sampled, samples));
    do m.means = means_of(sum_group(&on_chip, v, &t, &p, m.frame), job->count, true);
    while (any_in_neighbourhood(&t, improve_frame(&m, job->eps)));
    const statistics found = statistics_from(m, job->eps);
    if (leads(&t, &p)) record_statistics(job, t.number, m, found, job->count);
    if (job->result.data) WITH_OPTIONS_FIXED(write_results, job, v, &on_chip, &p, found);
}

const void *isobit_cuda_forward_groups_kernel(variant v) { return FOR_TYPE(v.type, forward_groups); }
