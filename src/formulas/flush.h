// Flushing small values to zero. Subnormals are slow on many processors, and whatever a recurrence multiplies by less
// than 1 in every step would decay through them.
#pragma once

#include "core/compiler.h"
#include "formulas/vec.h"

#ifdef APPROXIMATE_GATES // Only on GPUs, where subnormals cost nothing.
FORMULA vec flush_below(vec x, vec threshold) { return (void)threshold, x; }
#else
FORMULA vec flush_below(vec x, vec threshold) { return vec_select(vec_abs(x) < threshold, vec_splat(0.0f), x); }
#endif

// For inputs and weights. They may have any scale, so every normal number counts.
#define SMALLEST_NORMAL 0x1p-126f
FORMULA vec flush_subnormal(vec x) { return flush_below(x, vec_splat(SMALLEST_NORMAL)); }
FORMULA vec flush_subnormal_if(bool wanted, vec x) {
    return flush_below(x, vec_splat(wanted ? SMALLEST_NORMAL : 0.0f));
}

// For gates and the state, whose scale is 1. A product of two values that survive this is never subnormal.
FORMULA vec flush_tiny(vec x) { return flush_below(x, vec_splat(0x1p-60f)); }

// Gradients have the scale of the loss. So each unit of each sequence keeps the largest that has reached it, up to 1,
// and flushes only what is tiny beside that peak.
FORMULA vec raise_peak(vec peak, vec gradient) {
    const vec size = at_most(vec_abs(gradient), 1.0f);
    return vec_select(size > peak, size, peak);
}

FORMULA vec gradient_threshold(vec peak) { return at_least(peak, 0x1p-66f) * 0x1p-60f; }
