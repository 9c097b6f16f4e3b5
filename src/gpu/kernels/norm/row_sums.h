// The sum along a row that lies in a thread group's registers. Each thread holds whole leaves. It sums those, and
// passes them through shared memory to the threads that take the lanes. The back end's all-reduce does the rest.
#pragma once

#include "gpu/kernels/norm/rows.h"

// So many threads take neighbouring chunks, or in a variant that is not vectorised neighbouring elements.
INLINE uint32_t widest_strip(variant v) {
    return v.vectorised ? threads_per_span(v.type) : threads_per_sum_block(v.type);
}

INLINE row_fragment leaves_of_row(const norm_job *job, variant v, const thread_group *t) {
    row_fragment fragment = fragment_of(job, t, t->number);
    const uint32_t strip = min(t->threads, widest_strip(v)), across = fragment.rank & (strip - 1);
    const uint32_t chunk_steps = v.vectorised ? 1 : chunk_elements(v.type);
    fragment.stride = strip * chunk_steps;
    fragment.first_step = (fragment.rank - across) * chunk_steps * ROW_CHUNKS + across;
    if (v.vectorised) return fragment;
    fragment.spacing = strip;
    fragment.steps = fragment.steps ? (uint32_t)job->length : 0;
    return fragment;
}

// The first leaf of the thread's sum block, counted through all the tiles. Short rows share a tile, and have whole
// spans of it.
INLINE uint32_t first_leaf(variant v, const thread_group *t) {
    const uint32_t threads = max(t->threads, (uint32_t)threads_per_span(v.type));
    return (t->index * threads + (t->rank & -threads_per_sum_block(v.type))) * chunk_elements(v.type);
}

// A tile has a row for each element of a chunk. Then neither a chunk's leaves nor a lane's meet in a bank.
INLINE uint32_t place_of_leaf(variant v, uint32_t leaf) {
    const uint32_t elements = chunk_elements(v.type);
    return leaf / BLOCK_LEAVES * TILE_PAIRS + leaf % elements * (TILE_PAIRS / elements) +
           leaf % BLOCK_LEAVES / elements;
}

// Unpacks afresh each time. The compiler would otherwise keep the f32 values, and spill.
INLINE chunk unpack_again(variant v, raw_chunk raw) {
    opaque_words(raw.word);
    return unpack(v.type, raw);
}

// With no frame, d is x itself, which is zero beyond the row.
INLINE chunk deviations(const norm_job *job, variant v, row_fragment fragment, const raw_chunk *x, int i,
                        const frame *f) {
    chunk d = unpack_again(v, x[i]);
    EACH_ELEMENT (e) {
        const bool present = has_chunk(fragment, i) && has_element_at(v, chunk_of(job, v, fragment, i), e);
        if (f) d.value[e] = present ? in_frame(d.value[e], *f) : 0.0f;
    }
    return d;
}

// `strip` is a constant. The thread's elements are numbered through its chunks, and those that are `apart` in that
// count are LEAF_STRIDE apart in the row.
INLINE void write_leaves(const norm_job *job, variant v, row_fragment fragment, const raw_chunk *x, const frame *f,
                         int strip, LOCAL sum_pair *tile) {
    const int elements = chunk_elements(v.type), all = ROW_CHUNKS * elements, apart = LEAF_STRIDE / strip;
    const uint32_t own = fragment.rank % threads_per_sum_block(v.type) * (v.vectorised ? elements : 1);
    chunk d[ROW_CHUNKS];
    EACH_CHUNK (i) d[i] = deviations(job, v, fragment, x, i, f);
    EACH_FROM (n, 0, all) {
        if (n / apart % LEAF_TERMS) continue;
        sum_pair leaf = zero_sums();
        EACH_FROM (term, 0, LEAF_TERMS) {
            const int i = n + term * apart;
            if (i < all)
                leaf = add_term(leaf, d[i / elements].value[i % elements], d[i / elements].value[i % elements]);
        }
        const int offset = v.vectorised ? n / elements * elements * strip + n % elements
                                        : n / (apart * LEAF_TERMS) * LEAF_STRIDE + n % apart * strip;
        // A strip narrower than a chunk does not carry into the next column of the tile, so the two parts add up.
        tile[place_of_leaf(v, own) + place_of_leaf(v, offset)] = leaf;
    }
}

INLINE sum_pair sum_lane(variant v, const LOCAL sum_pair *tile, uint32_t spans, uint32_t lane) {
    const LOCAL sum_pair *first = tile + place_of_leaf(v, lane);
    sum_pair sum = first[0];
    EACH_FROM (i, 1, BLOCK_LEAVES / SUM_LANES) {
        if (i % LANE_LEAVES == 0 && i == spans * LANE_LEAVES) break;
        sum = add_pairs(sum, first[place_of_leaf(v, i * SUM_LANES)]);
    }
    return sum;
}

// With fewer threads than lanes, each takes several, and so the first levels of their fold.
INLINE sum_pair sum_own_lanes(variant v, const thread_group *t, const LOCAL sum_pair *tile) {
    if (t->threads >= SUM_LANES) return sum_lane(v, tile, t->threads / threads_per_span(v.type), t->rank % SUM_LANES);
    const sum_pair sum = add_pairs(sum_lane(v, tile, 1, t->rank), sum_lane(v, tile, 1, t->rank + 8));
    if (t->threads == 8) return sum;
    return add_pairs(sum, add_pairs(sum_lane(v, tile, 1, t->rank + 4), sum_lane(v, tile, 1, t->rank + 12)));
}

// Sums d and d², as far as the thread's lanes. All of the block's threads call this.
INLINE sum_pair sum_row_lanes(const norm_job *job, variant v, thread_group *t, row_fragment fragment,
                              const raw_chunk *x, const frame *f, LOCAL sum_pair *tiles) {
    LOCAL sum_pair *tile = tiles + place_of_leaf(v, first_leaf(v, t));
    const uint32_t strip = min(t->threads, widest_strip(v));
    EACH_FROM (halvings, 0, v.vectorised ? 2 : 4)
        if (strip == widest_strip(v) >> halvings)
            write_leaves(job, v, fragment, x, f, widest_strip(v) >> halvings, tile);
    await_leaves(t, v.type);
    return sum_own_lanes(v, t, tile);
}

INLINE sum_pair sum_row(const norm_job *job, variant v, thread_group *t, row_fragment fragment, const raw_chunk *x,
                        const frame *f, LOCAL sum_pair *tiles) {
    return fold_and_add_blocks(t, sum_row_lanes(job, v, t, fragment, x, f, tiles), v.type);
}
