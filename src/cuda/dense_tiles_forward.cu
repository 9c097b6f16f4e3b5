// The sums follow the order of arithmetic, and y replaces x in shared memory.
#include "cuda/dense_tiles.cuh"
#include "cuda/shared_lanes.cuh"

// A sampled group's tree has a whole warp.
template <isobit_type type>
INLINE frame guess_frame(const dense_tiles_job *tiles, const dense_tile<type> *tile, uint32_t group) {
    return guessed_frame(tiles->norm.length, [&](uint32_t j, uint32_t position) {
        const uint32_t line = group * tiles->tree.lines + modulo(j, tiles->group_lines);
        return load_element(tile->x + tile->offset_of(line, position), type);
    });
}

template <int threads, isobit_type type>
INLINE void sum_blocks(const dense_tiles_job *tiles, const dense_tile<type> *tile) {
    visit_sum_blocks(tiles, tile, threads, [&](sum_block_part own) {
        const char *first = tile->x + own.offset;
        const frame f = tile->states[divided(own.line, tiles->group_lines)].frame;
        const sum_pair lanes = threads == SUM_LANES
                                   ? sum_dense_lane(type, first, own.left, f)
                                   : sum_four_lanes<threads>(type, first, own.left, (int)tiles->norm.length, f);
        const sum_pair total = fold_in_warp(lanes, threads);
        if (own.owner) tile->totals[own.block] = total;
    });
}

// A group whose frame was good is measured again with the rest of its tile, and gets the same sums.
template <isobit_type type> INLINE void measure_tile(const dense_tiles_job *tiles, const dense_tile<type> *tile) {
    const norm_job *job = &tiles->norm;
    const tree_lane tree = own_tree_lane(tiles->tree_bits, tile->groups);
    group_state *state = &tile->states[tree.group];
    measurement m = start_measurement(first_frame(false, 0.0f));
    if (job->sampled) {
        block_barrier();
        if (tree.busy) m.frame = guess_frame(tiles, tile, tree.group);
    }
    for (bool again = true; again; again = block_any(again, NULL)) {
        if (tree.owner) state->frame = m.frame;
        block_barrier();
        if (tiles->sum_threads == 1) sum_blocks<1>(tiles, tile);
        if (tiles->sum_threads == QUAD) sum_blocks<QUAD>(tiles, tile);
        if (tiles->sum_threads == SUM_LANES) sum_blocks<SUM_LANES>(tiles, tile);
        block_barrier();
        if (tree.busy) m.means = means_of(sum_tree(tiles, tile, tree.group), job->count, job->centred);
        again = tree.owner && improve_frame(&m, job->eps);
        if (tree.owner && !again) state->statistics = statistics_from(m, job->eps);
    }
    if (tree.owner) record_statistics(job, tile->first_group + tree.group, m, state->statistics, job->count);
}

// For layer and RMS norm, which have no activation here.
template <isobit_type type> INLINE void normalise_rows(const dense_tiles_job *tiles, const dense_tile<type> *tile) {
    visit_columns(tiles, tile, [&](spaced_quad own, uint32_t position) {
        const auto load = [&](const table *t, float if_absent) {
            return tiles->narrow_parameters ? own.load_from<type>(t->data, position, if_absent)
                                            : own.load_from<ISOBIT_F32>(t->data, position, if_absent);
        };
        const chunk weight = load(&tiles->norm.weight, NEUTRAL_WEIGHT), bias = load(&tiles->norm.bias, NEUTRAL_BIAS);
        return [=](uint32_t line, uint32_t offset) {
            char *first = tile->x + offset;
            const group_state state = tile->states[line];
            own.store<type>(first, weighted(all_standardised(own.load<type>(first), state.statistics), weight, bias));
        };
    });
}

template <isobit_type type> INLINE void normalise_channels(const dense_tiles_job *tiles, const dense_tile<type> *tile) {
    visit_columns(tiles, tile, [&](spaced_quad own, uint32_t) {
        return [=](uint32_t line, uint32_t offset) {
            char *first = tile->x + offset;
            const group_state state = tile->states[divided(line, tiles->group_lines)];
            const chunk z =
                scaled_and_shifted(all_standardised(own.load<type>(first), state.statistics), tile->affines[line]);
            own.store<type>(first, activated(tiles->norm.activation, z));
        };
    });
}

template <isobit_type type>
static __global__ void __launch_bounds__(MOST_TILE_THREADS, 3)
    forward_tiles(const __grid_constant__ dense_tiles_job tiles) {
    const norm_job *job = &tiles.norm;
    const dense_tile<type> tile = find_tile<type>(&tiles);
    prefetch_tile(&tiles, &tile, &job->x);
    await_earlier_work();
    start_to_load(&tile, &job->x, tile.x);
    if (!job->elementwise) load_affines(&tiles, &tile);
    cp_async_wait_all();
    measure_tile(&tiles, &tile);
    if (!job->result.data) return;
    job->elementwise ? normalise_rows(&tiles, &tile) : normalise_channels(&tiles, &tile);
    store_tile(&tile, tile.x, &job->result);
}

const void *isobit_cuda_forward_tiles_kernel(isobit_type type) { return FOR_TYPE(type, forward_tiles); }
