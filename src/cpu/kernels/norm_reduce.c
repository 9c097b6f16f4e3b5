// The steps of a norm that make sums. Two loops carry them over a tile, along rows and down columns, in one order.
#include "cpu/kernels/norm_sums.h"
#include "cpu/kernels/statistics_vec.h"

// Along rows.

INLINE void add_to_row_leaves(const norm_tile *t, variant v, const line_terms *line, position at, strip_sums *leaves) {
    if (v.lines_are_rows) {
        add_to_leaves(t, v, line, at, leaves);
        return;
    }
    const line_terms own = terms_at(t, v, at); // The sum is across lines.
    const strip standard = standardised(t, v, &own, at);
    add_terms(leaves, gradient(t, v, &own, at, standard), standard, at.count);
}

INLINE void add_span(const norm_tile *t, variant v, const line_terms *line, int64_t row, range span, lane_sums *lanes) {
    const int64_t end = span.first + span.count;
    for (int64_t first = span.first; first < imin(span.first + LEAF_STRIDE, end); first += STRIP) {
        strip_sums leaves = empty_leaves();
        int64_t column = first;
        for (; v.usual && column + STRIP <= end; column += LEAF_STRIDE)
            add_to_row_leaves(t, v, line, (position){row, column, STRIP}, &leaves);
        for (; UNLIKELY(column < end); column += LEAF_STRIDE)
            add_to_row_leaves(t, v, line, (position){row, column, (int)imin(end - column, STRIP)}, &leaves);
        add_leaves(lanes, leaves);
    }
}

// How far a row that is made of runs has been read.
typedef struct run_cursor {
    int64_t run, offset;
} run_cursor;

static NOINLINE void gather_span(char *to, const char *row, const row_runs *runs, int which, run_cursor from,
                                 int64_t count, int64_t size) {
    for (int64_t done = 0, part = 0; done < count; done += part, from = (run_cursor){from.run + 1, 0}) {
        part = imin(runs->length - from.offset, count - done);
        memcpy(to + done * size, row + from.run * runs->pitch[which] + (from.offset - runs->skipped) * size,
               (size_t)(part * size));
    }
}

// Makes `view` a tile whose rows are all this span. One that crosses the end of a run is copied together.
INLINE void point_at_span(norm_tile *view, const norm_tile *t, variant v, int64_t row, run_cursor *at, int64_t count,
                          float copies[][SUM_SPAN]) {
    const int64_t size = size_of(v.type);
    const bool crosses = t->runs.length && at->offset + count > t->runs.length;
    UNROLL
    for (int which = NORM_X; which <= NORM_DY; which++) {
        const bool is_read = which == NORM_X || (v.step != REDUCE && (which == NORM_DY || has_extra(t, v, which)));
        if (!is_read) continue;
        if (crosses) gather_span((char *)copies[which], row_of(t, which, row), &t->runs, which, *at, count, size);
        const int64_t skip = at->run * t->runs.pitch[which] + (at->offset - t->runs.skipped) * size;
        view->operand[which] = (matrix){crosses ? (char *)copies[which] : row_of(t, which, row) + skip, 0};
    }
    for (at->offset += count; t->runs.length && at->offset >= t->runs.length; at->run++) at->offset -= t->runs.length;
}

INLINE void sum_row(const norm_tile *t, variant v, int64_t row, folded_blocks *folded, int64_t index) {
    const line_terms line = terms_at(t, v, (position){v.lines_are_rows ? row : 0, 0, STRIP});
    float copies[NORM_DY + 1][SUM_SPAN];
    norm_tile view = *t;
    run_cursor cursor = {0, t->runs.skipped};
    for (int64_t block = 0; block < t->columns; block += SUM_BLOCK) {
        lane_sums lanes = zero_lanes();
        for (int64_t first = block; first < imin(block + SUM_BLOCK, t->columns); first += SUM_SPAN) {
            const int64_t count = imin(t->columns - first, SUM_SPAN);
            if (!v.elementwise) point_at_span(&view, t, v, row, &cursor, count, copies);
            add_span(&view, v, &line, row, (range){v.elementwise ? first : 0, count}, &lanes);
        }
        fold_block(folded, index++, lanes, true);
    }
}

static NOINLINE void store_totals(sum_arrays to, const folded_blocks *folded, int rows, int blocks) {
    total_rows(to.x, folded->x, rows, blocks);
    total_rows(to.xy, folded->xy, rows, blocks);
}

INLINE void sum_rows(const norm_tile *t, variant v) {
    const int blocks = (int)div_up(t->columns, SUM_BLOCK), together = MAX_FOLDED_BLOCKS / blocks;
    folded_blocks folded;
    memset(&folded, 0, sizeof folded);
    for (int64_t first = 0; first < t->rows; first += together) {
        const int rows = (int)imin(t->rows - first, together);
        for (int64_t row = 0; row < rows; row++) sum_row(t, v, first + row, &folded, row * blocks);
        store_totals(sums_from(t->sums, first), &folded, rows, blocks);
    }
}

// Down columns. A leaf's four rows are four streams through memory.

INLINE void add_column_leaves(const norm_tile *t, variant v, position at, sum_arrays lane) {
    const line_terms line = terms_at(t, v, at);
    strip_sums leaves = empty_leaves();
    do {
        prefetch_inputs(t, v, at);
        add_to_leaves(t, v, &line, at, &leaves);
    } while ((at.row += LEAF_STRIDE) < t->rows);
    EACH_PART (p) {
        const int64_t column = at.column + (int64_t)p * LANES;
        store_pair(lane, column, add_pairs(load_pair(lane, column), (sum_pair){leaves.x.part[p], leaves.xy.part[p]}));
    }
}

INLINE void sum_columns(norm_tile *t, variant v) {
    const int64_t lookahead = t->lookahead, pitch = t->operand[NORM_X].pitch;
    for (int64_t leaf = 0; leaf < imin(t->rows, LEAF_STRIDE); leaf++) {
        // Near its end, each stream looks ahead to its start in the next span.
        if (lookahead && leaf * pitch + lookahead >= LEAF_STRIDE * pitch)
            t->lookahead = lookahead + (SUM_SPAN - LEAF_STRIDE) * pitch;
        const sum_arrays lane = sums_from(t->lane_sums, leaf % SUM_LANES * t->lane_stride);
        int64_t column = 0;
        for (; v.usual && column + STRIP <= t->columns; column += STRIP)
            add_column_leaves(t, v, (position){leaf, column, STRIP}, lane);
        for (; UNLIKELY(column < t->columns); column += STRIP)
            add_column_leaves(t, v, (position){leaf, column, (int)imin(t->columns - column, STRIP)}, lane);
    }
}

static void fold_array(float *sums, float *lanes, int64_t stride, int64_t lines) {
    for (int64_t at = 0; at < lines; at += LANES) {
        vec lane[SUM_LANES];
        UNROLL
        for (int index = 0; index < SUM_LANES; index++) {
            lane[index] = vec_load(lanes + index * stride + at);
            vec_store(lanes + index * stride + at, vec_splat(0.0f));
        }
        UNROLL
        for (int half = SUM_LANES / 2; half > 0; half /= 2) {
            UNROLL
            for (int index = 0; index < half; index++) lane[index] += lane[index + half];
        }
        vec_store(sums + at, lane[0]);
    }
}

void FOR_TARGET(fold_lanes)(sum_arrays sums, sum_arrays lanes, int64_t lane_stride, int64_t lines) {
    fold_array(sums.x, lanes.x, lane_stride, round_up(lines, STRIP));
    fold_array(sums.xy, lanes.xy, lane_stride, round_up(lines, STRIP));
}

// The local copy of the tile tells the compiler that no store can change it.
INLINE void sum_variant(const norm_tile *tile, variant v) {
    norm_tile t = *tile;
    ASSERT(t.rows > 0 && t.columns > 0 &&
           (t.lines_are_rows ? t.columns <= ROW_TILE_LENGTH : t.rows <= COLUMN_TILE_LENGTH));
    ASSERT(!t.runs.length || (t.lines_are_rows && !t.elementwise && t.runs.skipped < t.runs.length));
    if (v.lines_are_rows) {
        sum_rows(&t, v);
    } else {
        sum_columns(&t, v);
    }
}

void FOR_TARGET(reduce)(const norm_tile *t) { FOR_VARIANT_OF(t, REDUCE, true, sum_variant(t, v)); }

void FOR_TARGET(reduce_gradient)(const norm_tile *t) {
    FOR_VARIANT_OF(t, REDUCE_GRADIENT, has_usual_options(t), sum_variant(t, v));
}

INLINE void sum_across_lines(const norm_tile *tile, isobit_type type, bool usual) {
    const norm_tile t = *tile;
    sum_rows(&t, (variant){REDUCE_GRADIENT, type, .elementwise = true, .usual = usual});
}

void FOR_TARGET(reduce_across_lines)(const norm_tile *t) {
    ASSERT(t->elementwise && !t->lines_are_rows && t->columns > 0 && t->columns <= SUM_SPAN);
    FOR_TYPE_OF(t, has_usual_options(t), sum_across_lines(t, type, usual));
}
