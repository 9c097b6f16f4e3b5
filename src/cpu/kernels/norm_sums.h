// The order of a norm's sum along a row, from a strip of leaves up to the total. docs/numerics.md specifies it.
#pragma once

#include "cpu/kernels/norm_steps.h"

// A block's SUM_LANES lanes.
enum { LANE_PARTS = SUM_LANES / LANES };

typedef struct lane_sums {
    sum_pair part[LANE_PARTS];
} lane_sums;

INLINE lane_sums zero_lanes(void) {
    lane_sums lanes;
    UNROLL
    for (int p = 0; p < LANE_PARTS; p++) lanes.part[p] = (sum_pair){vec_splat(0.0f), vec_splat(0.0f)};
    return lanes;
}

INLINE void add_leaves(lane_sums *lanes, strip_sums leaves) {
    EACH_PART (p)
        lanes->part[p % LANE_PARTS] =
            add_pairs(lanes->part[p % LANE_PARTS], (sum_pair){leaves.x.part[p], leaves.xy.part[p]});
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

// Sets the total of each row, from its `blocks` consecutive vectors. It may overwrite up to MAX_FOLDED_BLOCKS totals,
// and reads whole vectors' worth of blocks, which must hold some numbers.
INLINE void total_rows(float *totals, const vec *folded, int rows, int blocks) {
    for (int first = 0; first < rows * blocks; first += LANES) {
        vec vectors[LANES];
        UNROLL
        EACH_LANE (lane) vectors[lane] = folded[first + lane];
        vec_store(totals + first, sum_each(vectors));
    }
    for (int row = 0; blocks > 1 && row < rows; row++)
        totals[row] = sum_pairwise(totals + (int64_t)row * blocks, blocks);
}
