// Integer arithmetic on sizes and indices.
#pragma once

#include "core/indexing.h"

#include <stdbool.h>
#include <stdint.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

// No tensor, and no block of memory, is larger. The headroom lets the code add a few sizes without checking.
#define MAX_SIZE ((int64_t)1 << 56)

static inline int64_t imin(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t imax(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t iclamp(int64_t value, int64_t low, int64_t high) { return imax(low, imin(value, high)); }
static inline int64_t iabs(int64_t value) { return value < 0 ? -value : value; }
static inline int64_t div_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t multiple) { return div_up(a, multiple) * multiple; }

// The least n for which 2^n is at least `value`.
static inline int ceil_log2(int64_t value) {
    int bits = 0;
    while ((int64_t)1 << bits < value) bits++;
    return bits;
}

// A product of sizes that saturates at MAX_SIZE instead of overflowing, so that one check at the end is enough.
static inline int64_t mul_sat(int64_t a, int64_t b) {
    int64_t product;
    return MULTIPLY_OVERFLOWS(a, b, &product) ? MAX_SIZE : imin(product, MAX_SIZE);
}

// Block `index` of [0, total), where every block but the last has `size` elements.
static inline range block_of(int64_t total, int64_t size, int64_t index) {
    const range block = {index * size, imin(size, total - index * size)};
    return block;
}

// Part `index` of [0, total), split into `parts` whose sizes differ by one at most.
static inline range split_evenly(int64_t total, int64_t parts, int64_t index) {
    const int64_t size = total / parts, spare = total % parts;
    const range part = {index * size + imin(index, spare), size + (index < spare)};
    return part;
}
