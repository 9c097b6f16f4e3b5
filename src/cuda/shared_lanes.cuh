// The lanes of a sum block that lies in shared memory. `left` of its elements come at or after a lane's first.
#pragma once

#include "cuda/prelude.cuh"

#include "gpu/kernels/norm/line_sums.h"

// span_from(s) gives a function from i to the address of the element that is s + i after the lane's first. That is
// called for each of the span's terms in turn.
template <class Spans> INLINE sum_pair sum_lane(isobit_type type, int left, frame f, Spans span_from) {
    sum_pair lane = zero_sums();
    NO_UNROLL
    for (int span = 0; left > 0; left -= SUM_SPAN, span += SUM_SPAN) {
        auto address_of = span_from(span);
        raw_chunk terms[LANE_TERMS] = {};
        const auto add = [&](int depth, int present) {
            EACH_FROM (j, 0, depth * LANE_LEAVES) {
                const char *at = address_of(j * SUM_LANES);
                if (j * SUM_LANES < present) terms[j].word[0] = load_bits(at, size_of(type));
            }
            add_span(type, 1, depth, terms, present, &f, &lane);
        };
        left > SUM_SPAN - SUM_LANES ? add(LEAF_TERMS, SUM_SPAN)
        : left > LEAF_STRIDE        ? add(LEAF_TERMS, left)
                                    : add(1, left);
    }
    return lane;
}

INLINE sum_pair sum_dense_lane(isobit_type type, const char *first, int left, frame f) {
    return sum_lane(type, left, f, [=](int span) { return [=](int i) { return first + (span + i) * size_of(type); }; });
}

// A QUAD of lanes that are `threads` apart, and the first two levels of their fold. Four threads take a line of one
// span, or one takes a line of up to four elements. A warp stops at the end of its lines together.
template <int threads>
INLINE sum_pair sum_four_lanes(isobit_type type, const char *first, int left, int length, frame f) {
    sum_pair lanes[QUAD] = {};
    EACH_FROM (leaf, 0, LANE_LEAVES) {
        if (leaf && (threads == 1 || leaf * SUM_LANES >= length)) break;
        sum_pair leaves[QUAD] = {};
        EACH_FROM (term, 0, LEAF_TERMS) {
            if (term && (threads == 1 || leaf * SUM_LANES + term * LEAF_STRIDE >= length)) break;
            EACH_FROM (i, 0, QUAD) {
                const int position = leaf * SUM_LANES + term * LEAF_STRIDE + i * threads;
                uint32_t bits = 0;
                if (position < left) bits = load_bits(first + position * size_of(type), size_of(type));
                const float d = position < left ? in_frame(widen(type, bits), f) : 0.0f;
                leaves[i] = add_term(leaves[i], d, d);
            }
        }
        EACH_FROM (i, 0, QUAD) lanes[i] = leaf ? add_pairs(lanes[i], leaves[i]) : leaves[i];
    }
    return add_pairs(add_pairs(lanes[0], lanes[2]), add_pairs(lanes[1], lanes[3]));
}
