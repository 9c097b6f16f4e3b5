// What a thread of small_groups.h holds, and how a tile's sums are found.
#pragma once

#include "cuda/small_groups.h"
#include "cuda/thread_group.cuh"

#include "gpu/kernels/norm/arithmetic.h"

// What a kernel is compiled for.
template <isobit_type element_type, int thread_stride, int thread_depth, bool line_is_one_run> struct group_form {
    static constexpr isobit_type type = element_type;
    static constexpr bool one_run = line_is_one_run;
    static constexpr int stride = thread_stride, depth = thread_depth, leaves = LEAF_STRIDE / stride;
    static constexpr bool one_span = stride * depth < SUM_SPAN;
    static constexpr int span_pairs = one_span ? stride : LEAF_STRIDE; // What a span passes through shared memory,
    static constexpr int fold_threads = one_span ? stride : SUM_LANES; // to so many threads for each sum block.
};

#define EACH_TERM(j) EACH_FROM (j, 0, F::depth)

// A line, numbered within the tile, and through all the samples. Beyond the last, the last stands in.
typedef struct line_index {
    bool real;
    uint32_t own, whole, sample, channel;
} line_index;

INLINE line_index line_at(const small_groups_job *small, uint32_t own) {
    const measure_job *job = &small->whole;
    const uint32_t wanted = (block_index() >> small->cluster_bits) * job->tile_lines + own;
    const uint32_t whole = min(wanted, job->lines - 1), sample = divided(whole, small->sample_lines);
    return line_index{own < job->tile_lines && wanted < job->lines, min(own, job->tile_lines - 1), whole, sample,
                      whole - sample * small->sample_lines.value};
}

INLINE uint32_t first_line_of_block(const small_groups_job *small, const thread_group *t) {
    return (t->block >> small->along_bits) * small->block_lines;
}

INLINE uint32_t place_along(const small_groups_job *small, const thread_group *t) {
    return t->block & ((1 << small->along_bits) - 1);
}

// Where an element lies: its offset in bytes from x, and its position in its run.
typedef struct element_place {
    int64_t offset;
    uint32_t within;
} element_place;

template <class F> INLINE element_place place_of(const small_groups_job *small, line_index line, uint32_t position) {
    const operand x = small->whole.norm.x;
    const uint32_t run = F::one_run ? 0 : divided(position, small->run), within = position - run * small->run.value;
    const int along = run * (int)small->whole.run_pitch + within * (int)x.element_pitch;
    return element_place{line.sample * x.sample_pitch + line.channel * x.line_pitch + along, within};
}

// The spare pair for each line puts neighbouring lines in different banks.
static __shared__ sum_pair leaves[MOST_SMALL_THREADS / SUM_LANES * (LEAF_STRIDE + 1)];

template <class F> INLINE uint32_t first_leaf_of(const small_groups_job *small, uint32_t line, uint32_t span) {
    return line * (small->block_spans * F::span_pairs + 1) + span * F::span_pairs;
}

// The kernels are launched early, and compute every index while they wait for the launch before.
template <class F> struct held_elements {
    uint32_t channel, line, group; // The group is numbered within the tile.
    uint32_t first_leaf;
    int count;
    int64_t first;       // In bytes,
    int steps[F::depth]; // and from each element to the next.
};

template <class F> INLINE held_elements<F> own_elements(const small_groups_job *small, const thread_group *t) {
    const measure_job *job = &small->whole;
    const uint32_t slow = divided(t->rank, small->side_by_side), fast = t->rank - slow * small->side_by_side.value;
    const uint32_t in_block = small->columns ? fast : slow, rank = small->columns ? slow : fast;
    const uint32_t span = place_along(small, t) * small->block_spans + rank / F::stride;
    const uint32_t position = span * SUM_SPAN + rank % F::stride;
    const line_index line = line_at(small, first_line_of_block(small, t) + in_block);
    const element_place place = place_of<F>(small, line, position);
    const int count = ((int)job->norm.length - (int)position + F::stride - 1) >> floor_log2(F::stride);
    held_elements<F> own = {pinned(line.channel),
                            line.whole,
                            pinned(divided(line.own, small->group_lines)),
                            pinned(first_leaf_of<F>(small, in_block, rank / F::stride) + rank % F::stride),
                            pinned(line.real ? count : 0),
                            pinned(place.offset)};
    const uint32_t run = small->run.value;
    const int step = (int)job->step_pitch, gap = (int)job->run_pitch - run * (int)job->norm.x.element_pitch;
    uint32_t within = place.within;
    EACH_FROM (j, 0, F::depth - 1) {
        within += job->step_rest;
        own.steps[j] = F::one_run ? step : pinned(within < run ? step : step + gap);
        within = min(within, within - run);
    }
    return own;
}

// A thread's values, in chunks so that the formulas take them.
template <class F> struct held_values {
    static constexpr int chunks = (F::depth + MAX_CHUNK_ELEMENTS - 1) / MAX_CHUNK_ELEMENTS;
    chunk of[chunks];
    __device__ float &operator[](int j) { return of[j / MAX_CHUNK_ELEMENTS].value[j % MAX_CHUNK_ELEMENTS]; }
};

template <class F, class Visit> INLINE void visit_held(const operand *o, const held_elements<F> *own, Visit visit) {
    char *at = opaque_address(o->data + own->first);
    EACH_TERM (j) {
        if (j < own->count) visit(j, at);
        at = opaque_address(at + own->steps[j]);
    }
}

template <class F>
INLINE void prefetch_held(const small_groups_job *small, const operand *o, const held_elements<F> *own) {
    if (small->prefetches) visit_held(o, own, [](int, char *at) { prefetch_line(at); });
}

// Elements that the thread lacks are zero.
template <class F> INLINE held_values<F> load_held(const operand *o, const held_elements<F> *own) {
    uint32_t bits[F::depth] = {};
    visit_held(o, own, [&](int j, char *at) { bits[j] = load_bits(at, size_of(F::type)); });
    held_values<F> values = {};
    EACH_TERM (j) values[j] = widen(F::type, bits[j]);
    return values;
}

template <class F> INLINE void store_held(const operand *o, const held_elements<F> *own, held_values<F> values) {
    uint32_t bits[F::depth];
    EACH_TERM (j) bits[j] = narrow(F::type, values[j]);
    if (o->data) visit_held(o, own, [&](int j, char *at) { store_bits(at, size_of(F::type), bits[j]); });
}

// The sums take three levels, in the order of arithmetic: leaves, sum blocks, and each group's tree.

// Sums a and a·b. If a line is one span, the thread completes its lanes, and takes the first levels of their fold.
template <class F> INLINE void write_leaves(const held_elements<F> *own, held_values<F> a, held_values<F> b) {
    constexpr int count = F::one_span ? SUM_LANES / F::stride : 1;
    sum_pair lanes[count];
    EACH_FROM (leaf, 0, F::leaves) {
        sum_pair sum = zero_sums();
        EACH_TERM (j)
            if (j % F::leaves == leaf && j < own->count) sum = add_term(sum, a[j], b[j]);
        lanes[leaf % count] = leaf < count ? sum : add_pairs(lanes[leaf % count], sum);
        if (!F::one_span) leaves[own->first_leaf + leaf * F::stride] = sum;
    }
    UNROLL
    for (int distance = count / 2; distance; distance /= 2)
        EACH_FROM (i, 0, distance) lanes[i] = add_pairs(lanes[i], lanes[i + distance]);
    if (F::one_span) leaves[own->first_leaf] = lanes[0];
    block_barrier();
}

// The block's first threads fold its sum blocks.
typedef struct sum_block_index {
    line_index line;
    uint32_t index;            // Along the line.
    int spans;                 // That this block holds of it. There are none if it is not one of the tile's.
    uint32_t first_leaf, slot; // The slot is its place among all the tile's sum blocks.
} sum_block_index;

template <class F> INLINE sum_block_index own_sum_block(const small_groups_job *small, const thread_group *t) {
    const uint32_t number = t->rank / F::fold_threads, each = small->block_sum_blocks.value;
    const uint32_t line = divided(number, small->block_sum_blocks), first_span = (number - line * each) * BLOCK_SPANS;
    const uint32_t in_tile = first_line_of_block(small, t) + line;
    const uint32_t index = place_along(small, t) * each + first_span / BLOCK_SPANS;
    const bool present =
        line < small->block_lines && in_tile < small->whole.tile_lines && index < small->whole.tree.line_blocks;
    return sum_block_index{line_at(small, in_tile), index, pinned(present ? (int)(small->block_spans - first_span) : 0),
                           pinned(first_leaf_of<F>(small, line, first_span) + t->rank % F::fold_threads),
                           pinned(in_tile * small->whole.tree.line_blocks + index)};
}

template <class F> INLINE sum_pair total_of(const sum_block_index *block) {
    sum_pair sum = zero_sums();
    EACH_FROM (span, 0, F::one_span ? 1 : BLOCK_SPANS)
        EACH_FROM (leaf, 0, F::one_span ? 1 : LANE_LEAVES)
            if (span < block->spans)
                sum = add_pairs(sum, leaves[block->first_leaf + span * LEAF_STRIDE + leaf * SUM_LANES]);
    return fold_in_warp(sum, F::fold_threads);
}

// Each block of a cluster adds up all the trees, and comes to the same results.
struct tree_index : tree_lane {
    line_index first_line;
};

INLINE tree_index own_tree(const small_groups_job *small) {
    const tree_lane lane = own_tree_lane(small->tree_bits, small->tile_groups);
    const line_index line = line_at(small, lane.group * small->whole.tree.lines);
    return tree_index{{lane.busy, (bool)pinned((int)(lane.owner && line.real)), pinned(lane.group)}, line};
}

// From each sum block's total to each group's.
template <class F>
INLINE sum_pair sum_trees(const small_groups_job *small, thread_group *t, const sum_block_index *block,
                          const tree_index *own, sum_pair total) {
    __shared__ sum_pair tables[2][MOST_TILE_SUM_BLOCKS]; // For alternate rounds.
    const group_tree tree = small->whole.tree;
    if (small->has_no_trees) return total;
    sum_pair *table = tables[t->rounds % 2];
    open_round(t, small->whole.tile_lines * tree.line_blocks);
    if (block->spans) share(t, &table[block->slot], t->rank % F::fold_threads, total);
    close_round(t);
    if (!own->busy) return zero_sums();
    return sum_tree_in_warp(tree, 1 << small->tree_bits, table + own->group * tree.lines * tree.line_blocks);
}
