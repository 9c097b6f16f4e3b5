// A pairwise sum of arrays that come one at a time. Like the bits of a counter, it keeps one partial sum for each power
// of two in the count so far.
#pragma once

#include "core/arena.h"
#include "cpu/kernels/matrix.h"
#include "cpu/kernels/statistics.h"

typedef struct pairwise_sum {
    const cpu_kernels *kernels;
    float *stack;  // [levels][2][width]
    int64_t width; // Of one of the two arrays.
    uint64_t count;
} pairwise_sum;

// Kernels may write a strip past the last element.
static inline int64_t sums_width(int64_t elements) { return round_up(elements, STRIP) + STRIP; }

static inline sum_arrays sums_at(float *pairs, int64_t width, int64_t index) {
    return (sum_arrays){pairs + 2 * index * width, pairs + (2 * index + 1) * width};
}

static inline pairwise_sum take_pairwise(const cpu_kernels *kernels, arena *memory, int64_t elements,
                                         int64_t max_terms) {
    const int64_t levels = FLOOR_LOG2(imax(max_terms, 1)) + 1, width = sums_width(elements);
    return (pairwise_sum){kernels, TAKE(memory, float, mul_sat(2 * levels, width)), width, 0};
}

// Where the caller puts the next term, before it calls add_term_pairwise.
static inline sum_arrays next_term(const pairwise_sum *sum) {
    return sums_at(sum->stack, sum->width, POPCOUNT(sum->count));
}

static inline void add_sums(const cpu_kernels *kernels, sum_arrays to, sum_arrays from, int64_t elements) {
    kernels->matrix->add((float_matrix){to.x, to.xy - to.x}, (float_matrix){from.x, from.xy - from.x}, 2, elements);
}

static inline void add_to_level_below(const pairwise_sum *sum, int level, int64_t elements) {
    add_sums(sum->kernels, sums_at(sum->stack, sum->width, level - 1), sums_at(sum->stack, sum->width, level),
             elements);
}

static inline void add_term_pairwise(pairwise_sum *sum, int64_t elements) {
    int level = POPCOUNT(sum->count);
    for (uint64_t carries = sum->count++; carries & 1; carries >>= 1) add_to_level_below(sum, level--, elements);
}

// Writes the total, and starts again.
static inline void finish_pairwise(pairwise_sum *sum, sum_arrays to, int64_t elements) {
    const size_t bytes = (size_t)elements * sizeof(float);
    for (int level = POPCOUNT(sum->count) - 1; level > 0; level--) add_to_level_below(sum, level, elements);
    if (sum->count == 0) memset(sum->stack, 0, 2 * (size_t)sum->width * sizeof(float));
    memcpy(to.x, sum->stack, bytes);
    memcpy(to.xy, sum->stack + sum->width, bytes);
    sum->count = 0;
}

// The same sum of `count` terms that are all at hand, as [count][2][width]. The total replaces the first.
static inline void sum_terms_pairwise(const cpu_kernels *kernels, float *terms, int64_t width, int64_t count,
                                      int64_t elements) {
    for (int64_t gap = 1; gap < count; gap *= 2)
        for (int64_t index = 0; index + gap < count; index += 2 * gap)
            add_sums(kernels, sums_at(terms, width, index), sums_at(terms, width, index + gap), elements);
}
