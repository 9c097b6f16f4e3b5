// The levels of a norm's sum along a line, in the order that docs/numerics.md specifies. Its blocks are called *sum
// blocks* here, to tell them from blocks of threads.
//
// No partial sum is ever −0, so adding +0 changes nothing. Absent terms can be skipped, and trees padded with zeros.
#pragma once

#include "gpu/jobs/norm.h"
#include "gpu/kernels/elements.h"

INLINE sum_pair zero_sums(void) {
    const sum_pair zero = {0.0f, 0.0f};
    return zero;
}

// Adds a span to `count` lanes at once. terms[j] has each lane's element j·SUM_LANES, if that is less than `left`. Only
// the first `depth` terms of each leaf are looked at. A branch for an absent term would draw its load down to it.
INLINE void add_span(isobit_type type, int count, int depth, const raw_chunk *terms, int left, const frame *frames,
                     sum_pair *lanes) {
    EACH_FROM (leaf, 0, LANE_LEAVES)
        EACH_FROM (e, 0, count) {
            sum_pair sum = zero_sums();
            EACH_FROM (term, 0, depth) {
                const int j = term * LANE_LEAVES + leaf;
                const float x = in_frame(widen(type, element_bits(type, terms[j], e)), frames[e]);
                const float d = j * SUM_LANES < left ? x : 0.0f;
                sum = add_term(sum, d, d);
            }
            lanes[e] = add_pairs(lanes[e], sum);
        }
}

// A sum block's total, from so many of its lanes.
INLINE sum_pair fold_lanes(const LOCAL sum_pair *lanes, int count) {
    sum_pair sums[SUM_LANES];
    EACH_FROM (lane, 0, SUM_LANES) sums[lane] = lane < count ? lanes[lane] : zero_sums();
    EACH_FROM (level, 1, 5)
        EACH_FROM (lane, 0, SUM_LANES / 2)
            if (lane < SUM_LANES >> level) sums[lane] = add_pairs(sums[lane], sums[lane + (SUM_LANES >> level)]);
    return sums[0];
}

// `count` is a constant power of two, up to 16. The terms are overwritten.
INLINE sum_pair add_pairwise(sum_pair *terms, int count) {
    EACH_FROM (level, 0, 4)
        EACH_FROM (i, 0, count / 2)
            if (i < count >> (level + 1)) terms[i] = add_pairs(terms[2 * i], terms[2 * i + 1]);
    return terms[0];
}

// Where a term of a group's tree lies among its sum blocks, or −1 if it is padding.
INLINE int block_of_term(group_tree tree, uint32_t term) {
    const uint32_t line = term >> tree.line_bits, block = term - (line << tree.line_bits);
    return line < tree.lines && block < tree.line_blocks ? (int)(line * tree.line_blocks + block) : -1;
}

// A group's first frame, given the chain over its samples.
INLINE frame first_frame(bool sampled, float samples) {
    const frame first = {1.0f, sampled ? -(samples / GUESS_SAMPLES) : 0.0f};
    return first;
}
