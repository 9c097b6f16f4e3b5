// Measuring a group's statistics as formulas/statistics.h describes.
#pragma once

#include "gpu/kernels/norm/line_sums.h"

typedef struct measurement {
    frame frame;
    sum_pair means; // In that frame.
    int passes;
} measurement;

INLINE measurement start_measurement(frame first) {
    const measurement m = {first, {0.0f, 0.0f}, 0};
    return m;
}

// Returns whether there is a better frame than the one that gave m->means, and if so moves to it.
INLINE bool improve_frame(measurement *m, epsilon eps) {
    if (++m->passes >= MAX_MEASUREMENTS || !is_doubtful(m->means, eps)) return false;
    const frame before = m->frame;
    m->frame = better_frame(before, m->means, eps);
    return frames_differ(before, m->frame);
}

INLINE statistics statistics_from(measurement m, epsilon eps) { return finalise(m.frame, m.means, eps); }

// means_of for a backward pass, which has no use for an exact division.
INLINE sum_pair gradient_means(sum_pair sums, float inverse_count, bool centred) {
    const sum_pair means = {centred ? sums.x * inverse_count : 0.0f, sums.xy * inverse_count};
    return means;
}

// An all-reduce adds pairs, or else finds the largest of the magnitudes that are their first members.
INLINE sum_pair combined(sum_pair a, sum_pair b, bool largest) {
    const sum_pair larger = {larger_size(a.x, b.x), 0.0f};
    return largest ? larger : add_pairs(a, b);
}

enum { TREE_RADIX = 8 };

// The sum of `count` terms that are `apart`. Only the first TREE_RADIX are taken.
INLINE sum_pair sum_of_node(const LOCAL sum_pair *first, uint32_t count, uint32_t apart) {
    sum_pair total = first[0];
    EACH_FROM (i, 1, TREE_RADIX)
        if (i < count) total = add_pairs(total, first[i * apart]);
    return total;
}

// sums[slot] becomes the sum of sums[slot + i·width] for i < count, in a fixed tree. The whole block calls this, and
// count is a power of two.
INLINE void tree_sum(LOCAL sum_pair *sums, int width, int count) {
    block_barrier();
    while (count > 1) {
        const int kept = max(count / TREE_RADIX, 1), slot = thread_index();
        if (slot < kept * width) sums[slot] = sum_of_node(sums + slot, count, kept * width);
        block_barrier();
        count = kept;
    }
}
