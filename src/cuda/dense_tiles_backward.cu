// For group and instance norm, with lines of one sum block. dx replaces dy in shared memory.
#include "cuda/dense_tiles.cuh"
#include "cuda/weight_parts.cuh"

// A line's statistics and weights, and some of its elements.
typedef struct line_operands {
    statistics saved;
    affine_pair channel;
    chunk standard, gradient; // The gradient is that of the activation's input.
} line_operands;

template <isobit_type type>
INLINE line_operands load_operands(const dense_tiles_job *tiles, const dense_tile<type> *tile, uint32_t line,
                                   spaced_quad own, uint32_t offset) {
    const group_state state = tile->states[divided(line, tiles->group_lines)];
    line_operands o = {state.statistics, tile->affines[line]};
    o.standard = all_standardised(own.load<type>(tile->x + offset), o.saved);
    o.gradient = own.load<type>(tile->dy + offset);
    if (tiles->norm.activation.kind != ISOBIT_IDENTITY)
        o.gradient = before_activation(tiles->norm.activation, scaled_and_shifted(o.standard, o.channel), o.gradient);
    return o;
}

// Each line's total is a part of its weight's gradients, and is weighted before it joins the tree.
template <isobit_type type> INLINE void sum_blocks(const dense_tiles_job *tiles, const dense_tile<type> *tile) {
    const int threads = tiles->sum_threads, bits = floor_log2(threads);
    visit_sum_blocks(tiles, tile, threads, [&](sum_block_part own) {
        sum_pair sums = zero_sums();
        NO_UNROLL
        for (spaced_quad quad = {threads, (own.left + threads - 1) >> bits}; quad.count > 0; quad.count -= QUAD) {
            const line_operands o = load_operands(tiles, tile, own.line, quad, own.offset);
            EACH_FROM (j, 0, QUAD)
                if (j < quad.count) sums = add_term(sums, o.gradient.value[j], o.standard.value[j]);
            own.offset += QUAD * threads * size_of(type);
        }
        sums = fold_in_warp(sums, threads);
        if (!own.owner) return;
        const sample_line at = line_in_tensor(tiles, tile, own.line);
        const float weight = tile->affines[own.line].weight;
        tile->totals[own.block] = sum_pair{sums.x * weight, sums.xy * weight};
        write_weight_part(&tiles->norm, at.sample, tiles->norm.lines, at.channel, sums);
    });
}

// A group's means replace the first of its totals.
template <isobit_type type> INLINE void find_means(const dense_tiles_job *tiles, const dense_tile<type> *tile) {
    const tree_lane tree = own_tree_lane(tiles->tree_bits, tile->groups);
    if (!tree.busy) return;
    const sum_pair means = gradient_means(sum_tree(tiles, tile, tree.group), tiles->norm.inverse_count, true);
    __syncwarp();
    if (tree.owner) *totals_of_group(tiles, tile, tree.group) = means;
}

template <isobit_type type> INLINE void apply_means(const dense_tiles_job *tiles, const dense_tile<type> *tile) {
    visit_columns(tiles, tile, [&](spaced_quad own, uint32_t) {
        return [=](uint32_t line, uint32_t offset) {
            const line_operands o = load_operands(tiles, tile, line, own, offset);
            const sum_pair means = *totals_of_group(tiles, tile, divided(line, tiles->group_lines));
            own.store<type>(tile->dy + offset, input_gradient(multiplied(o.gradient, splat(o.channel.weight)),
                                                              o.standard, o.saved, means));
        };
    });
}

template <isobit_type type>
static __global__ void __launch_bounds__(MOST_TILE_THREADS, 2)
    backward_tiles(const __grid_constant__ dense_tiles_job tiles) {
    const norm_job *job = &tiles.norm;
    const dense_tile<type> tile = find_tile<type>(&tiles);
    prefetch_tile(&tiles, &tile, &job->x);
    prefetch_tile(&tiles, &tile, &job->dy);
    await_earlier_work();
    start_to_load(&tile, &job->x, tile.x);
    start_to_load(&tile, &job->dy, tile.dy);
    if (threadIdx.x < tile.groups)
        tile.states[threadIdx.x].statistics = saved_statistics(job, tile.first_group + threadIdx.x);
    load_affines(&tiles, &tile);
    await_chunks();

    sum_blocks(&tiles, &tile);
    if (!job->result.data) return;
    block_barrier();
    find_means(&tiles, &tile);
    block_barrier();
    apply_means(&tiles, &tile);
    store_tile(&tile, tile.dy, &job->result);
}

const void *isobit_cuda_backward_tiles_kernel(isobit_type type) { return FOR_TYPE(type, backward_tiles); }
