// The order of a norm's sum along a row, from its leaves up to the total. docs/numerics.md specifies it.
#pragma once

#include "cpu/kernels/norm_steps.h"
#include "cpu/kernels/shuffles.h"

// A block's SUM_LANES lanes.
enum { LANE_PARTS = SUM_LANES / LANES };

// Scalar lanes would not fit the registers, and unrolling them would take too much code.
#if LANES > 1
#define EACH_LANE_PART(p) \
    UNROLL                \
    for (int64_t p = 0; p < LANE_PARTS; p++)
#else
#define EACH_LANE_PART(p) for (int64_t p = 0; p < LANE_PARTS; p++)
#endif

typedef struct lane_sums {
    sum_pair part[LANE_PARTS];
} lane_sums;

INLINE lane_sums zero_lanes(void) {
    lane_sums lanes;
    EACH_LANE_PART (p) lanes.part[p] = (sum_pair){vec_splat(0.0f), vec_splat(0.0f)};
    return lanes;
}

// In a sum across lines, each vector has terms of its own.
INLINE factors row_factors(const norm_tile *t, variant v, const line_terms *line, position at) {
    if (v.lines_are_rows) return line_factors(t, v, line, at);
    const line_terms own = terms_at(t, v, at);
    return weight_factors(t, v, &own, at);
}

// Whether the step is short enough to be worth unrolling.
INLINE bool is_short(variant v) { return v.usual && v.lines_are_rows && v.no_activation; }

// Takes one set of SUM_LANES leaves after another.
INLINE void add_span_by_leaves(const norm_tile *t, variant v, const line_terms *line, int64_t row, range span,
                               lane_sums *lanes) {
    const int64_t end = span.first + span.count;
    for (int64_t first = span.first; first < imin(span.first + LEAF_STRIDE, end); first += SUM_LANES) {
        EACH_LANE_PART (p) {
            sum_pair leaves = empty_leaves();
            int64_t link = first + p * LANES;
            for (; v.usual && link + LANES <= end; link += LEAF_STRIDE)
                leaves = add_factors(leaves, row_factors(t, v, line, (position){row, link, LANES}));
            for (; (!v.usual || LANES > 1) && link < end; link += LEAF_STRIDE)
                leaves = add_factors(leaves, row_factors(t, v, line, (position){row, link, lanes_left(link, end)}));
            lanes->part[p] = add_pairs(lanes->part[p], leaves);
        }
    }
}

// Another row, which is written at the pace that this one is summed.
typedef struct row_writer {
    variant v;
    line_terms terms;
    position at; // A row of −1 is none.
} row_writer;

INLINE void write_vectors(const norm_tile *t, row_writer *w, int count) {
    UNROLL
    for (int pair = 0; pair < count / 2; pair++, w->at.column += PAIR) {
        prefetch_inputs(t, w->v, w->at);
        write_pair(t, w->v, &w->terms, &w->terms, w->at);
    }
}

// Takes the elements from first to last, which needs fewer branches and more code. The writer is optional.
INLINE void add_span_in_order(const norm_tile *t, variant v, const line_terms *line, int64_t row, range span,
                              lane_sums *lanes, row_writer *writer) {
    enum { LEAF_SETS = LEAF_STRIDE / SUM_LANES };
    const int64_t last_link = span.first + (span.count & -LEAF_STRIDE), rest = span.count & (LEAF_STRIDE - 1);
    const position tail = {row, last_link + (rest & -LANES), (int)(rest & (LANES - 1))};
    const factors of_tail = tail.count ? row_factors(t, v, line, tail) : (factors){vec_splat(0.0f), vec_splat(0.0f)};
    EACH_LANE_PART (p) {
        sum_pair leaves[LEAF_SETS];
        UNROLL
        for (int set = 0; set < LEAF_SETS; set++) leaves[set] = empty_leaves();
        for (int64_t link = span.first + p * LANES; link < last_link; link += LEAF_STRIDE) {
            OPAQUE(link);
            if (writer) OPAQUE(writer->at.column);
            UNROLL
            for (int64_t set = 0; set < LEAF_SETS; set++)
                leaves[set] =
                    add_factors(leaves[set], row_factors(t, v, line, (position){row, link + set * SUM_LANES, LANES}));
            if (writer && LIKELY(writer->at.row >= 0)) write_vectors(t, writer, LEAF_SETS);
        }
        UNROLL
        for (int64_t set = 0; set < LEAF_SETS; set++) {
            const int64_t column = set * SUM_LANES + p * LANES;
            if (column >= rest) break;
            leaves[set] = add_factors(
                leaves[set],
                column + LANES > rest ? of_tail : row_factors(t, v, line, (position){row, last_link + column, LANES}));
        }
        UNROLL
        for (int set = 0; set < LEAF_SETS; set++) lanes->part[p] = add_pairs(lanes->part[p], leaves[set]);
    }
}

INLINE void add_span(const norm_tile *t, variant v, const line_terms *line, int64_t row, range span, lane_sums *lanes) {
    if (is_short(v)) {
        add_span_in_order(t, v, line, row, span, lanes, NULL);
    } else {
        add_span_by_leaves(t, v, line, row, span, lanes);
    }
}

// Blocks whose lanes have been folded down to one vector. The rest of the fold takes shuffles, so it waits until it can
// serve a vector's worth of blocks at once.
enum { MAX_FOLDED_BLOCKS = 16 };

typedef struct folded_blocks {
    vec x[MAX_FOLDED_BLOCKS], xy[MAX_FOLDED_BLOCKS];
} folded_blocks;

INLINE void fold_block(folded_blocks *to, int64_t index, lane_sums lanes, bool has_x) {
    UNROLL
    for (int half = LANE_PARTS / 2; half > 0; half /= 2) {
        UNROLL
        for (int p = 0; p < half; p++) lanes.part[p] = add_pairs(lanes.part[p], lanes.part[p + half]);
    }
    if (has_x) to->x[index] = lanes.part[0].x;
    to->xy[index] = lanes.part[0].xy;
}

// Sets the total of each row, from its `blocks` consecutive vectors. It may overwrite up to MAX_FOLDED_BLOCKS totals.
INLINE void total_rows(float *totals, const vec *folded, int rows, int blocks) {
    for (int first = 0, count = rows * blocks; first < count; first += LANES) {
        vec vectors[LANES];
        if (first + LANES <= count) {
            UNROLL
            EACH_LANE (lane) vectors[lane] = folded[first + lane];
        } else {
            UNROLL
            EACH_LANE (lane) vectors[lane] = folded[imin(first + lane, count - 1)];
        }
        vec_store(totals + first, sum_each(vectors));
    }
    for (int row = 0; blocks > 1 && row < rows; row++)
        totals[row] = sum_pairwise(totals + (int64_t)row * blocks, blocks);
}
