#include "cuda/small_groups.cuh"
#include "cuda/weight_parts.cuh"

// A sampled group's tree has a whole warp.
template <class F> INLINE frame guess_frame(const small_groups_job *small, const tree_index *tree) {
    const norm_job *job = &small->whole.norm;
    return guessed_frame(job->length, [&](uint32_t j, uint32_t position) {
        const line_index line = line_at(small, tree->group * small->group_lines.value + modulo(j, small->group_lines));
        return load_element(job->x.data + place_of<F>(small, line, position).offset, F::type);
    });
}

// A group whose frame was good is measured again with the rest of its tile, and gets the same sums.
template <class F>
static __global__ void __launch_bounds__(MOST_SMALL_THREADS, F::one_run ? 2 : 1)
    forward_small(const __grid_constant__ small_groups_job small) {
    __shared__ frame frames[MOST_TILE_GROUPS];
    __shared__ statistics found[MOST_TILE_GROUPS];
    const norm_job *job = &small.whole.norm;
    thread_group t = join_thread_group(small.cluster_bits);
    const held_elements<F> own = own_elements<F>(&small, &t);
    const sum_block_index block = own_sum_block<F>(&small, &t);
    const tree_index tree = own_tree(&small);
    prefetch_held(&small, &job->x, &own);
    await_earlier_work();
    held_values<F> x = load_held(&job->x, &own);
    const parameter_bits weight_bits = load_parameter(&job->weight, own.channel, NEUTRAL_WEIGHT);
    const parameter_bits bias_bits = load_parameter(&job->bias, own.channel, NEUTRAL_BIAS);

    measurement m = start_measurement(first_frame(false, 0.0f));
    frame f = m.frame;
    if (job->sampled) {
        if (tree.busy) m.frame = guess_frame<F>(&small, &tree);
        if (tree.owner) frames[tree.group] = m.frame;
        block_barrier();
        f = frames[own.group];
    }
    for (;; f = frames[own.group]) {
        held_values<F> d;
        EACH_TERM (j) d[j] = in_frame(x[j], f);
        write_leaves(&own, d, d);
        const sum_pair sums = sum_trees<F>(&small, &t, &block, &tree, total_of<F>(&block));
        bool again = false;
        if (tree.owner) {
            m.means = means_of(sums, job->count, true);
            again = improve_frame(&m, job->eps);
            frames[tree.group] = m.frame;
            if (!again) found[tree.group] = statistics_from(m, job->eps);
        }
        if (LIKELY(!block_any(again, NULL))) break;
        if (t.blocks > 1) cluster_barrier();
    }
    const chunk weight = splat(widen_parameter(&job->weight, weight_bits)),
                bias = splat(widen_parameter(&job->bias, bias_bits));
    EACH_FROM (i, 0, x.chunks) x.of[i] = weighted(all_standardised(x.of[i], found[own.group]), weight, bias);
    if (job->activation.kind != ISOBIT_IDENTITY)
        EACH_FROM (i, 0, x.chunks) x.of[i] = activated(job->activation, x.of[i]);
    store_held(&job->result, &own, x);
    if (tree.owner && t.block == 0)
        record_statistics(job, divided(tree.first_line.whole, small.group_lines), m, found[tree.group], job->count);
}

// A group of one line has a single weight, which is applied last, and its sums are a part of that weight's gradients.
// In any other, each sum block's total is such a part, and is weighted before it joins the tree.
template <class F>
static __global__ void __launch_bounds__(MOST_SMALL_THREADS, F::one_run ? 2 : 1)
    backward_small(const __grid_constant__ small_groups_job small) {
    __shared__ sum_pair totals[MOST_TILE_GROUPS];
    const norm_job *job = &small.whole.norm;
    const bool one_line = small.group_lines.value == 1;
    thread_group t = join_thread_group(small.cluster_bits);
    const held_elements<F> own = own_elements<F>(&small, &t);
    const sum_block_index block = own_sum_block<F>(&small, &t);
    const tree_index tree = own_tree(&small);
    prefetch_held(&small, &job->x, &own);
    prefetch_held(&small, &job->dy, &own);
    await_earlier_work();
    held_values<F> x = load_held(&job->x, &own), dy = load_held(&job->dy, &own);
    const statistics saved = saved_statistics(job, divided(own.line, small.group_lines));
    const parameter_bits weight_bits = load_parameter(&job->weight, own.channel, NEUTRAL_WEIGHT);
    const parameter_bits factor_bits = load_parameter(&job->weight, block.line.channel, NEUTRAL_WEIGHT);

    EACH_FROM (i, 0, x.chunks) x.of[i] = all_standardised(x.of[i], saved);
    if (job->activation.kind != ISOBIT_IDENTITY) {
        const chunk weight = splat(widen_parameter(&job->weight, weight_bits));
        const chunk bias = splat(parameter(&job->bias, own.channel, NEUTRAL_BIAS));
        EACH_FROM (i, 0, x.chunks)
            dy.of[i] = before_activation(job->activation, weighted(x.of[i], weight, bias), dy.of[i]);
    }
    write_leaves(&own, dy, x);
    const float factor = one_line ? 1.0f : widen_parameter(&job->weight, factor_bits);
    const sum_pair part = total_of<F>(&block);
    const sum_pair total = sum_trees<F>(&small, &t, &block, &tree, sum_pair{part.x * factor, part.xy * factor});
    if (tree.owner) totals[tree.group] = total;
    block_barrier();

    const float weight = widen_parameter(&job->weight, weight_bits);
    const sum_pair means = gradient_means(totals[own.group], job->inverse_count * (one_line ? weight : 1.0f), true);
    EACH_FROM (i, 0, x.chunks) dy.of[i] = input_gradient(multiplied(dy.of[i], splat(weight)), x.of[i], saved, means);
    store_held(&job->result, &own, dy);
    if (one_line && tree.owner && t.block == 0)
        write_weight_part(job, tree.first_line.sample, job->lines, tree.first_line.channel, total);
    if (!one_line && block.spans && block.line.real && t.rank % F::fold_threads == 0)
        write_weight_part(job, block.line.sample * small.whole.tree.line_blocks + block.index, job->lines,
                          block.line.channel, part);
}

template <isobit_type type, int stride, int depth> static const void *kernel_of(bool one_run, bool backward) {
    using one = group_form<type, stride, depth, true>;
    using several = group_form<type, stride, depth, false>;
    if (backward) return one_run ? (const void *)backward_small<one> : (const void *)backward_small<several>;
    return one_run ? (const void *)forward_small<one> : (const void *)forward_small<several>;
}

template <isobit_type type> static const void *kernel_for(thread_share share, bool one_run, bool backward) {
    switch (share.stride) {
    case LEAF_STRIDE: return kernel_of<type, LEAF_STRIDE, QUAD>(one_run, backward);
    case SUM_LANES / 4: return kernel_of<type, SUM_LANES / 4, LANE_TERMS>(one_run, backward);
    case SUM_LANES / 2: return kernel_of<type, SUM_LANES / 2, LANE_TERMS>(one_run, backward);
    default:
        return share.depth == QUAD ? kernel_of<type, SUM_LANES, QUAD>(one_run, backward)
                                   : kernel_of<type, SUM_LANES, LANE_TERMS>(one_run, backward);
    }
}

const void *isobit_cuda_small_groups_kernel(isobit_type type, thread_share share, bool one_run, bool backward) {
    return type == ISOBIT_F32    ? kernel_for<ISOBIT_F32>(share, one_run, backward)
           : type == ISOBIT_BF16 ? kernel_for<ISOBIT_BF16>(share, one_run, backward)
                                 : kernel_for<ISOBIT_F16>(share, one_run, backward);
}
