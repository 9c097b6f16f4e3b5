// From f32 sums to statistics that hold for any mean and magnitude.
//
// One pass sums d = x·scale + shift and d². Its first frame suits ordinary data. If the sums cancelled, overflowed or
// underflowed, they point to a better frame, and the pass is repeated.
#pragma once

#include "gpu/jobs/norm.h"

enum { MAX_PASSES = 6 }; // Rescaling once and re-centring thrice is enough for any finite input.

typedef struct measurement {
    float scale, shift; // The frame.
    sum_pair means;     // Of d and d².
    int passes;
} measurement;

typedef struct statistics {
    float mean, remainder, rstd;
} statistics;

INLINE measurement first_measurement(sum_pair means) {
    const measurement first = {1.0f, 0.0f, means, 0};
    return first;
}

INLINE void add_term(sum_pair *sums, float value, float other) {
    sums->x += value;
    sums->xy = vec_fma(value, other, sums->xy);
}

INLINE sum_pair add_pairs(sum_pair a, sum_pair b) {
    const sum_pair sum = {a.x + b.x, a.xy + b.xy};
    return sum;
}

INLINE float inverse_count(float count) { return count > 0.0f ? 1.0f / count : 0.0f; }

INLINE sum_pair means_of(sum_pair sums, float inverse, bool centred) {
    const sum_pair means = {centred ? sums.x * inverse : 0.0f, sums.xy * inverse};
    return means;
}

INLINE bool overflows(sum_pair means) { return !(means.xy < INFINITY); }
INLINE bool is_tiny_square(sum_pair means) { return means.xy < 0x1p-100f; }

// E[d²] − E[d]² would lose over two bits.
INLINE bool cancels(sum_pair means) { return means.x * means.x > 0.75f * means.xy; }

INLINE bool is_doubtful(sum_pair means) { return overflows(means) | is_tiny_square(means) | cancels(means); }

// Returns whether there is a better frame than the one that gave m->means, and if so moves to it.
INLINE bool improve_frame(measurement *m, epsilon eps) {
    const sum_pair means = m->means;
    if (++m->passes >= MAX_PASSES || !is_doubtful(means)) return false;

    // Squares that are subnormal have lost bits. That matters if there is a mean to find, or no eps to hide the loss.
    const bool underflowed =
        is_tiny_square(means) && (means.x != 0.0f || eps.value < 0x1p-60f) && vec_abs(m->shift) < 0x1p-20f;
    if (m->scale == 1.0f && (overflows(means) || underflowed)) {
        m->scale = overflows(means) ? 0x1p-80f : 0x1p60f;
        m->shift = isfinite(m->shift) ? m->shift * m->scale : 0.0f;
        return true;
    }
    const float centring = m->shift - means.x;
    if (overflows(means) || !cancels(means) || centring == m->shift) return false;
    m->shift = centring;
    return true;
}

INLINE float scaled_variance(sum_pair means) { return at_least(vec_fma(-means.x, means.x, means.xy), 0.0f); }

INLINE moments moments_from(measurement m, float count) {
    const float unscale = m.scale == 1.0f ? 1.0f : m.scale < 1.0f ? 0x1p80f : 0x1p-60f;
    // Knuth's two-sum: the rounded sum, and exactly what the rounding lost.
    const float mean = m.means.x - m.shift, plain_part = mean + m.shift, shift_part = plain_part - mean;
    const float remainder = (m.means.x - plain_part) - (m.shift - shift_part);
    const moments found = {mean * unscale, remainder * unscale, vec_sqrt(scaled_variance(m.means)) * unscale, count};
    return found;
}

INLINE statistics statistics_from(measurement m, epsilon eps) {
    const moments exact = moments_from(m, 0.0f);
    const statistics found = {exact.mean, exact.remainder,
                              m.scale == 1.0f ? rsqrt(scaled_variance(m.means) + eps.value)
                                              : 1.0f / hypot(exact.deviation, eps.root)};
    return found;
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
