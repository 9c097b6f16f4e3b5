// Measuring a group's statistics as formulas/statistics.h describes, and summing across a block.
#pragma once

#include "gpu/jobs/norm.h"
#include "gpu/kernels/elements.h"

typedef struct measurement {
    frame frame;
    sum_pair means; // In that frame.
    int passes;
} measurement;

// means_of without its division. In a single-pass kernel every thread finalises the statistics, for only a few chunks.
INLINE sum_pair on_chip_means(sum_pair sums, float inverse_count, bool centred) {
    const sum_pair means = {centred ? sums.x * inverse_count : 0.0f, sums.xy * inverse_count};
    return means;
}

INLINE measurement first_measurement(sum_pair means) {
    const measurement first = {{1.0f, 0.0f}, means, 0};
    return first;
}

// Returns whether there is a better frame than the one that gave m->means, and if so moves to it.
INLINE bool improve_frame(measurement *m, epsilon eps) {
    if (++m->passes >= MAX_MEASUREMENTS || !is_doubtful(m->means, eps)) return false;
    const frame before = m->frame;
    m->frame = better_frame(before, m->means, eps);
    return frames_differ(before, m->frame);
}

INLINE statistics statistics_from(measurement m, epsilon eps) { return finalise(m.frame, m.means, eps); }

INLINE moments moments_from(measurement m, epsilon eps, float count) {
    const statistics s = statistics_from(m, eps);
    const moments found = {s.mean, s.remainder, deviation_of(m.frame, m.means), count};
    return found;
}

// An all-reduce adds pairs, or else finds the largest of the magnitudes that are their first members.
INLINE sum_pair combined(sum_pair a, sum_pair b, bool largest) {
    const sum_pair larger = {larger_size(a.x, b.x), 0.0f};
    return largest ? larger : add_pairs(a, b);
}

enum { TREE_RADIX = 8 };

// sums[slot] becomes the sum of sums[slot + i·width] for i < count, in a fixed tree. The whole block calls this, and
// count is a power of two.
INLINE void tree_sum(LOCAL sum_pair *sums, int width, int count) {
    block_barrier();
    while (count > 1) {
        const int kept = max(count / TREE_RADIX, 1), slot = thread_index();
        if (slot < kept * width) {
            sum_pair total = sums[slot];
            EACH_FROM (i, 1, TREE_RADIX)
                if (i < count) total = add_pairs(total, sums[slot + i * kept * width]);
            sums[slot] = total;
        }
        block_barrier();
        count = kept;
    }
}
