// A norm's sums over blocked channels. It is the order of docs/numerics.md with every distance multiplied by the block,
// so a vector holds the same leaf of several lines.
#include "core/arena.h"
#include "core/check.h"
#include "cpu/kernels/norm_runs.h"

// [SUM_LANES][block], and room for a vector that starts inside.
typedef struct block_lanes {
    float x[SUM_LANES * MAX_CHANNEL_BLOCK + LANES], xy[SUM_LANES * MAX_CHANNEL_BLOCK + LANES];
} block_lanes;

// A span is read in an order that the hardware's prefetchers do not follow.
INLINE void prefetch_next_span(const norm_tile *t, variant v, position at) {
    if (!t->lookahead) return;
    at.column += (int64_t)SUM_SPAN * t->block;
    PREFETCH_TO_L2(address_of(t, v, NORM_X, at));
    if (v.step == REDUCE_GRADIENT) PREFETCH_TO_L2(address_of(t, v, NORM_DY, at));
}

// Adds the leaves that a whole span has for one vector of lanes.
INLINE sum_pair add_whole_leaves(const norm_tile *t, variant v, const line_terms *line, position first,
                                 sum_pair lanes) {
    const int64_t set_stride = (int64_t)SUM_LANES * t->block, leaf_stride = (int64_t)LEAF_STRIDE * t->block;
    for (int set = 0; set < LEAF_STRIDE / SUM_LANES; set++, first.column += set_stride) {
        sum_pair leaves = empty_leaves();
        UNROLL
        for (int link = 0; link < SUM_SPAN / LEAF_STRIDE; link++) {
            const position at = {first.row, first.column + link * leaf_stride, LANES};
            prefetch_next_span(t, v, at);
            leaves = add_factors(leaves, line_factors(t, v, line, at));
        }
        lanes = add_pairs(lanes, leaves);
    }
    return lanes;
}

// The same for a span of `count` elements.
INLINE sum_pair add_leaves(const norm_tile *t, variant v, const line_terms *line, position first, int64_t count,
                           sum_pair lanes) {
    const int64_t set_stride = (int64_t)SUM_LANES * t->block, leaf_stride = (int64_t)LEAF_STRIDE * t->block;
    for (; first.column < imin(count, leaf_stride); first.column += set_stride) {
        sum_pair leaves = empty_leaves();
        for (int64_t link = first.column; link < count; link += leaf_stride)
            leaves =
                add_factors(leaves, line_factors(t, v, line, (position){first.row, link, lanes_left(link, count)}));
        lanes = add_pairs(lanes, leaves);
    }
    return lanes;
}

INLINE void fold_lanes(sum_arrays lanes, int block, sum_arrays totals) {
    for (int half = SUM_LANES / 2 * block; half >= block; half /= 2)
        for (int at = 0; at < half; at += LANES)
            store_pair(half == block ? totals : lanes, at,
                       add_pairs(load_pair(lanes, at), load_pair(lanes, at + half)));
}

INLINE void sum_blocked_rows(const norm_tile *tile, variant v) {
    const norm_tile t = *tile;
    const int64_t span = (int64_t)SUM_SPAN * t.block;
    const sum_pair zero = {vec_splat(0.0f), vec_splat(0.0f)};
    v.blocked = true;
    norm_tile view = t;
    _Alignas(ARENA_ALIGNMENT) block_lanes room;
    const sum_arrays lanes = {room.x, room.xy};
    store_pair(lanes, (int64_t)SUM_LANES * t.block, zero);
    for (int64_t row = 0; row < t.rows; row++) {
        run_cursor cursor = {0, t.runs.skipped};
        for (int64_t first = 0; first < t.columns; first += span) {
            const int64_t count = imin(t.columns - first, span);
            point_at_span(&view, &t, v, row, &cursor, count, t.spans);
            for (position at = {row, 0, LANES}; at.column < (int64_t)SUM_LANES * t.block; at.column += LANES) {
                const line_terms line = terms_at(&t, v, at);
                const sum_pair before = first ? load_pair(lanes, at.column) : zero;
                store_pair(lanes, at.column,
                           v.usual && v.no_activation && count == span
                               ? add_whole_leaves(&view, v, &line, at, before)
                               : add_leaves(&view, v, &line, at, count, before));
            }
        }
        fold_lanes(lanes, t.block, sums_from(t.sums, row * t.block));
    }
}

// A line of one span at most, taken a position at a time from where it lies. `columns` has each position's place.
INLINE sum_pair sum_short_line(const norm_tile *t, variant v, position at, const int64_t *columns, int length) {
    const line_terms line = terms_at(t, v, at);
    sum_pair lanes[SUM_LANES];
    for (int lane = 0; lane < SUM_LANES; lane++) {
        sum_pair sums = {vec_splat(0.0f), vec_splat(0.0f)};
        for (int leaf = lane; leaf < imin(length, LEAF_STRIDE); leaf += SUM_LANES) {
            sum_pair leaves = empty_leaves();
            for (int link = leaf; link < length; link += LEAF_STRIDE)
                leaves = add_factors(
                    leaves, line_factors(t, v, &line, (position){at.row, at.column + columns[link], at.count}));
            sums = add_pairs(sums, leaves);
        }
        lanes[lane] = sums;
    }
    UNROLL
    for (int half = SUM_LANES / 2; half > 0; half /= 2) {
        UNROLL
        for (int lane = 0; lane < half; lane++) lanes[lane] = add_pairs(lanes[lane], lanes[lane + half]);
    }
    return lanes[0];
}

// Copying short runs together would cost more than summing them. A narrow block pays only while the line is very short.
INLINE bool has_short_runs(const norm_tile *t, variant v) {
    return t->runs.length && (v.step == REDUCE || t->runs.pitch[NORM_X] == t->runs.pitch[NORM_DY]) &&
           t->runs.pitch[NORM_X] % size_of(v.type) == 0 &&
           t->columns <= (int64_t)(t->block >= LANES ? SUM_SPAN : 2 * SUM_LANES) * t->block;
}

INLINE void sum_short_runs(const norm_tile *tile, variant v) {
    const norm_tile t = *tile;
    const int length = (int)(t.columns / t.block);
    v.blocked = true;
    int64_t columns[SUM_SPAN];
    for (int64_t i = 0, run = -t.runs.skipped, offset = t.runs.skipped; i < length; i++) {
        columns[i] = run + offset;
        offset += t.block;
        if (offset < t.runs.length) continue;
        offset = 0;
        run += t.runs.pitch[NORM_X] / size_of(v.type);
    }
    for (int64_t row = 0; row < t.rows; row++)
        for (int column = 0; column < t.block; column += LANES)
            store_pair(t.sums, row * t.block + column,
                       t.block >= LANES ? sum_short_line(&t, v, (position){row, column, LANES}, columns, length)
                                        : sum_short_line(&t, v, (position){row, column, t.block}, columns, length));
}

INLINE void sum_with_type(const norm_tile *t, step which, isobit_type type, bool usual) {
    ASSERT(t->block > 1 && t->block <= MAX_CHANNEL_BLOCK && t->columns <= (int64_t)SUM_BLOCK * t->block);
    const variant no_activation = {which, type, true, .usual = usual, .no_activation = true};
    if (which == REDUCE || (usual && t->activation.kind == ISOBIT_IDENTITY)) {
        LANES > 1 && usual &&has_short_runs(t, no_activation) ? sum_short_runs(t, no_activation)
                                                              : sum_blocked_rows(t, no_activation);
    } else {
        sum_blocked_rows(t, (variant){which, type, true, .usual = usual});
    }
}

void FOR_TARGET(reduce_blocked)(const norm_tile *t) { FOR_TYPE_OF(t, true, sum_with_type(t, REDUCE, type, usual)); }

void FOR_TARGET(reduce_blocked_gradient)(const norm_tile *t) {
    FOR_TYPE_OF(t, has_usual_options(t), sum_with_type(t, REDUCE_GRADIENT, type, usual));
}
