// The steps of a norm that make sums. Two loops carry them over a tile, along rows and down columns, in one order.
#include "cpu/kernels/norm_runs.h"
#include "cpu/kernels/norm_sums.h"

// Along rows.

INLINE void sum_row(const norm_tile *t, variant v, int64_t row, folded_blocks *folded, int64_t index) {
    const line_terms line = terms_at(t, v, (position){v.lines_are_rows ? row : 0, 0, LANES});
    float copies[NORM_DY + 1][SUM_SPAN + LANES];
    norm_tile view = *t;
    run_cursor cursor = {0, t->runs.skipped};
    for (int64_t block = 0; block < t->columns; block += SUM_BLOCK) {
        lane_sums lanes = zero_lanes();
        for (int64_t first = block; first < imin(block + SUM_BLOCK, t->columns); first += SUM_SPAN) {
            const int64_t count = imin(t->columns - first, SUM_SPAN);
            if (!v.elementwise)
                point_at_span(&view, t, v, row, &cursor, count, (matrix){(char *)copies, sizeof *copies});
            add_span(&view, v, &line, row, (range){v.elementwise ? first : 0, count}, &lanes);
        }
        fold_block(folded, index++, lanes, true);
    }
}

INLINE void sum_single_spans(const norm_tile *t, variant v, range rows, folded_blocks *folded) {
    for (int64_t index = 0; index < rows.count; index++) {
        const line_terms line = terms_at(t, v, (position){rows.first + index, 0, LANES});
        lane_sums lanes = zero_lanes();
        add_span(t, v, &line, rows.first + index, (range){0, t->columns}, &lanes);
        fold_block(folded, index, lanes, true);
    }
}

// One vector's columns in each of some rows, where every element is a leaf.
INLINE void add_narrow_leaves(const norm_tile *t, variant v, range rows, int64_t column, bool starts,
                              folded_blocks *lanes) {
    const sum_pair zero = {vec_splat(0.0f), vec_splat(0.0f)};
    sum_pair chains = sums_chains(t, v) ? load_pair(t->weight_sums, column) : zero;
    for (int64_t index = 0; index < rows.count; index++) {
        const position at = {rows.first + index, column, lanes_left(column, t->columns)};
        const line_terms line = terms_at(t, v, at);
        factors f = v.step == REDUCE ? line_factors(t, v, &line, at) : weight_factors(t, v, &line, at);
        if (v.step != REDUCE) chains = add_factors(chains, f), f = weighted(t, v, &line, at, f);
        const sum_pair sums =
            add_pairs(starts ? zero : (sum_pair){lanes->x[index], lanes->xy[index]}, add_factors(empty_leaves(), f));
        if (!v.no_mean_or_bias) lanes->x[index] = sums.x;
        lanes->xy[index] = sums.xy;
    }
    if (sums_chains(t, v)) store_pair(t->weight_sums, column, chains);
}

// Going down the rows leaves the masks and most branches outside the loop. The sums end up in lanes[0].
INLINE void sum_narrow_rows(const norm_tile *t, variant v, range rows, folded_blocks lanes[LANE_PARTS]) {
    const int64_t parts = imin(div_up(t->columns, LANES), LANE_PARTS);
    for (int64_t p = 0; p < parts; p++) {
        add_narrow_leaves(t, v, rows, p * LANES, true, &lanes[p]);
        for (int64_t column = p * LANES + SUM_LANES; column < t->columns; column += SUM_LANES)
            add_narrow_leaves(t, v, rows, column, false, &lanes[p]);
    }
    for (int64_t half = LANE_PARTS / 2; half > 0; half /= 2) {
        for (int64_t p = 0; p < imin(half, parts - half); p++) {
            for (int64_t index = 0; index < rows.count; index++) {
                if (!v.no_mean_or_bias) lanes[p].x[index] += lanes[p + half].x[index];
                lanes[p].xy[index] += lanes[p + half].xy[index];
            }
        }
    }
}

static NOINLINE void store_totals(sum_arrays to, bool has_x, const folded_blocks *folded, int rows, int blocks) {
    if (has_x) total_rows(to.x, folded->x, rows, blocks);
    total_rows(to.xy, folded->xy, rows, blocks);
}

INLINE void sum_rows(const norm_tile *t, variant v) {
    const int blocks = (int)div_up(t->columns, SUM_BLOCK), together = MAX_FOLDED_BLOCKS / blocks;
    const bool is_plain = v.usual && v.lines_are_rows && !t->runs.length;
    variant unframed = v;
    unframed.unframed = true;
    variant no_mean_or_bias = unframed;
    no_mean_or_bias.no_mean_or_bias = true;
    folded_blocks folded[LANE_PARTS];
    for (int64_t first = 0; first < t->rows; first += together) {
        const range rows = {first, imin(t->rows - first, together)};
        if (is_plain && t->columns < LEAF_STRIDE && v.step == REDUCE && t->unframed) {
            if (t->centred) sum_narrow_rows(t, unframed, rows, folded);
            if (!t->centred) sum_narrow_rows(t, no_mean_or_bias, rows, folded);
        } else if (is_plain && t->columns < LEAF_STRIDE) {
            sum_narrow_rows(t, v, rows, folded);
        } else if (is_plain && t->columns <= SUM_SPAN && v.no_activation && !v.elementwise) {
            sum_single_spans(t, v, rows, folded);
        } else {
            for (int64_t row = 0; row < rows.count; row++) sum_row(t, v, first + row, folded, row * blocks);
        }
        store_totals(sums_from(t->sums, first), t->centred || !v.lines_are_rows, folded, (int)rows.count, blocks);
    }
}

// Down columns. A leaf's four rows are four streams through memory.

enum { SHORT_COLUMN = 32 };

// In rows of the tile, which may be joined.
typedef struct column_order {
    int64_t leaf_stride, lane_count;
    int64_t last_columns; // Of the last row.
} column_order;

INLINE void add_to_lane(sum_arrays lane, int64_t column, bool starts, sum_pair leaves) {
    const sum_pair zero = {vec_splat(0.0f), vec_splat(0.0f)};
    store_pair(lane, column, add_pairs(starts ? zero : load_pair(lane, column), leaves));
}

// One leaf of each line. Its rows are those from `first` up to `end`.
INLINE void add_column_leaves(const norm_tile *t, variant v, column_order order, int64_t first, int64_t end,
                              sum_arrays lane, bool starts) {
    const bool has_last_row = end == t->rows && ((end - 1 - first) & (order.leaf_stride - 1)) == 0;
    const int64_t whole_columns = !v.usual ? 0 : has_last_row ? order.last_columns : t->columns;
    int64_t column = 0;
    for (; column + PAIR <= whole_columns; column += PAIR) {
        position low = {first, column, LANES}, high = {first, column + LANES, LANES};
        const line_terms low_terms = terms_at(t, v, low), high_terms = terms_at(t, v, high);
        sum_pair low_leaves = empty_leaves(), high_leaves = empty_leaves();
        do {
            prefetch_inputs(t, v, low);
            low_leaves = add_factors(low_leaves, line_factors(t, v, &low_terms, low));
            high_leaves = add_factors(high_leaves, line_factors(t, v, &high_terms, high));
        } while ((high.row = low.row += order.leaf_stride) < end);
        add_to_lane(lane, column, starts, low_leaves);
        add_to_lane(lane, column + LANES, starts, high_leaves);
    }
    for (; column < t->columns; column += LANES) {
        const line_terms line = terms_at(t, v, (position){first, column, LANES});
        sum_pair leaves = empty_leaves();
        for (int64_t row = first; row < end; row += order.leaf_stride) {
            const int count = lanes_left(column, row == t->rows - 1 ? order.last_columns : t->columns);
            if (count > 0) leaves = add_factors(leaves, line_factors(t, v, &line, (position){row, column, count}));
        }
        add_to_lane(lane, column, starts, leaves);
    }
}

INLINE void sum_columns(norm_tile *t, variant v) {
    column_order order = {LEAF_STRIDE, SUM_LANES, t->columns};
    if (!v.elementwise && t->joins_rows) {
        order = (column_order){LEAF_STRIDE / SUM_LANES, 1, ((t->rows - 1) % SUM_LANES + 1) * t->columns};
        *t = with_joined_rows(t);
    }
    const int64_t lookahead = t->lookahead, pitch = t->operand[NORM_X].pitch;
    const int64_t span_rows = SUM_SPAN / LEAF_STRIDE * order.leaf_stride;
    for (int64_t span = 0; span < t->rows; span += span_rows) {
        const int64_t end = imin(span + span_rows, t->rows);
        t->lookahead = lookahead;
        for (int64_t leaf = 0; leaf < imin(end - span, order.leaf_stride); leaf++) {
            // Near its end, each stream looks ahead to its start in the next span.
            if (lookahead && leaf * pitch + lookahead >= order.leaf_stride * pitch)
                t->lookahead = lookahead + (span_rows - order.leaf_stride) * pitch;
            const sum_arrays lane = sums_from(t->lane_sums, (leaf & (order.lane_count - 1)) * t->lane_stride);
            add_column_leaves(t, v, order, span + leaf, end, lane, t->starts_block && span + leaf < order.lane_count);
        }
    }
}

// A lane that no row has reached is +0, which adds nothing.
INLINE void fold_array(float *sums, const float *lanes, int64_t stride, int64_t lines, int64_t used) {
    for (int64_t at = 0; at < lines; at += LANES) {
        vec lane[SUM_LANES];
        UNROLL
        for (int index = 0; index < SUM_LANES; index++)
            lane[index] = index < used ? vec_load(lanes + index * stride + at) : vec_splat(0.0f);
        UNROLL
        for (int half = SUM_LANES / 2; half > 0; half /= 2) {
            UNROLL
            for (int index = 0; index < half; index++) lane[index] += lane[index + half];
        }
        vec_store(sums + at, lane[0]);
    }
}

static NOINLINE void fold_lanes(const norm_tile *t) {
    for (int is_xy = 0; is_xy < 2; is_xy++) {
        float *sums = is_xy ? t->sums.xy : t->sums.x, *lanes = is_xy ? t->lane_sums.xy : t->lane_sums.x;
        if (t->rows >= SUM_LANES || !t->starts_block) {
            fold_array(sums, lanes, t->lane_stride, t->columns, SUM_LANES);
        } else {
            fold_array(sums, lanes, t->lane_stride, t->columns, t->rows);
        }
    }
}

// Of columns so short that every element is a leaf.
INLINE sum_pair lane_of(const norm_tile *t, variant v, const line_terms *line, position at) {
    sum_pair lane = {vec_splat(0.0f), vec_splat(0.0f)};
    for (; at.row < t->rows; at.row += SUM_LANES)
        lane = add_pairs(lane, add_factors(empty_leaves(), line_factors(t, v, line, at)));
    return lane;
}

// Lanes l and l + 8, plus lanes l + 4 and l + 12.
INLINE sum_pair four_lanes(const norm_tile *t, variant v, const line_terms *line, position at) {
    sum_pair halves[2];
    UNROLL
    for (int half = 0; half < 2; half++, at.row += SUM_LANES / 4) {
        halves[half] = lane_of(t, v, line, at);
        const position partner = {at.row + SUM_LANES / 2, at.column, at.count};
        if (partner.row < t->rows) halves[half] = add_pairs(halves[half], lane_of(t, v, line, partner));
    }
    return add_pairs(halves[0], halves[1]);
}

// Their lanes can stay in registers.
INLINE void sum_short_columns(const norm_tile *t, variant v) {
    for (int64_t column = 0; column < t->columns; column += LANES) {
        const position top = {0, column, lanes_left(column, t->columns)};
        const line_terms line = terms_at(t, v, top);
        sum_pair quarters[4];
        UNROLL
        for (int row = 0; row < 4; row++) quarters[row] = four_lanes(t, v, &line, (position){row, column, top.count});
        store_pair(t->sums, column,
                   add_pairs(add_pairs(quarters[0], quarters[2]), add_pairs(quarters[1], quarters[3])));
    }
}

// The local copy of the tile tells the compiler that no store can change it.
INLINE void sum_variant(const norm_tile *tile, variant v) {
    norm_tile t = *tile;
    ASSERT(t.rows > 0 && t.columns > 0 &&
           (t.lines_are_rows ? t.columns <= ROW_TILE_LENGTH : t.rows <= COLUMN_TILE_LENGTH));
    ASSERT(!t.runs.length || (t.lines_are_rows && !t.elementwise && t.runs.skipped < t.runs.length));
    if (v.lines_are_rows) {
        sum_rows(&t, v);
    } else if (LANES > 1 && v.usual && v.no_activation && t.starts_block && t.ends_block && t.rows <= SHORT_COLUMN) {
        sum_short_columns(&t, v);
    } else {
        sum_columns(&t, v);
        if (t.ends_block) fold_lanes(tile);
    }
}

void FOR_TARGET(reduce)(const norm_tile *t) { FOR_VARIANT_OF(t, REDUCE, true, sum_variant(t, v)); }

void FOR_TARGET(reduce_gradient)(const norm_tile *t) {
    FOR_VARIANT_OF(t, REDUCE_GRADIENT, has_usual_options(t), sum_variant(t, v));
}

INLINE void sum_across_lines(const norm_tile *tile, isobit_type type, bool usual) {
    const norm_tile t = *tile;
    sum_rows(&t, (variant){REDUCE_GRADIENT, type, .elementwise = true, .usual = usual, .no_activation = usual});
}

void FOR_TARGET(reduce_across_lines)(const norm_tile *t) {
    ASSERT(t->elementwise && !t->lines_are_rows && t->columns > 0 && t->columns <= SUM_SPAN);
    FOR_TYPE_OF(t, has_usual_options(t), sum_across_lines(t, type, usual));
}
