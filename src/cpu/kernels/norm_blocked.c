// A norm's sums over blocked channels. It is the order of docs/numerics.md with every distance multiplied by the block,
// so a vector holds the same leaf of several lines.
#include "core/arena.h"
#include "core/check.h"
#include "cpu/kernels/norm_runs.h"

// [SUM_LANES][block], and room for a vector that starts inside.
typedef struct block_lanes {
    float x[SUM_LANES * MAX_CHANNEL_BLOCK + LANES], xy[SUM_LANES * MAX_CHANNEL_BLOCK + LANES];
} block_lanes;

// Adds the leaves that a whole span has for one vector of lanes.
INLINE sum_pair add_whole_leaves(const norm_tile *t, variant v, const line_terms *line, position first,
                                 sum_pair lanes) {
    const int64_t set_stride = (int64_t)SUM_LANES * t->block, leaf_stride = (int64_t)LEAF_STRIDE * t->block;
    for (int set = 0; set < LEAF_STRIDE / SUM_LANES; set++, first.column += set_stride) {
        sum_pair leaves = empty_leaves();
        UNROLL
        for (int link = 0; link < SUM_SPAN / LEAF_STRIDE; link++) {
            const position at = {first.row, first.column + link * leaf_stride, LANES};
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
                           v.usual && v.linear && count == span ? add_whole_leaves(&view, v, &line, at, before)
                                                                : add_leaves(&view, v, &line, at, count, before));
            }
        }
        fold_lanes(lanes, t.block, sums_from(t.sums, row * t.block));
    }
}

INLINE void sum_with_type(const norm_tile *t, step which, isobit_type type, bool usual) {
    ASSERT(t->block > 1 && t->block <= MAX_CHANNEL_BLOCK && t->columns <= (int64_t)SUM_BLOCK * t->block);
    if (which == REDUCE || (usual && t->activation.kind == ISOBIT_IDENTITY)) {
        sum_blocked_rows(t, (variant){which, type, true, .usual = usual, .linear = true});
    } else {
        sum_blocked_rows(t, (variant){which, type, true, .usual = usual});
    }
}

void FOR_TARGET(reduce_blocked)(const norm_tile *t) { FOR_TYPE_OF(t, true, sum_with_type(t, REDUCE, type, usual)); }

void FOR_TARGET(reduce_blocked_gradient)(const norm_tile *t) {
    FOR_TYPE_OF(t, has_usual_options(t), sum_with_type(t, REDUCE_GRADIENT, type, usual));
}
