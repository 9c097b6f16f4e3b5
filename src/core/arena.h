// Carves aligned arrays out of one block of memory.
//
// An arena without memory only counts. So one function both sizes a block and lays it out, and the two cannot differ.
#pragma once

#include "core/integers.h"

#include <stddef.h>

// A cache line: arrays of different threads never share one.
enum { ARENA_ALIGNMENT = 64 };

typedef struct arena {
    char *memory;
    int64_t used;
} arena;

static inline void *arena_take(arena *from, int64_t count, int64_t element_size) {
    char *taken = from->memory ? from->memory + from->used : NULL;
    const int64_t bytes = (mul_sat(count, element_size) + ARENA_ALIGNMENT - 1) & -ARENA_ALIGNMENT;
    from->used = imin(from->used + bytes, MAX_SIZE);
    return taken;
}

// Where the next array will start.
static inline char *arena_position(arena *in) { return arena_take(in, 0, 0); }

#define TAKE(from, type, count) ((type *)arena_take(from, count, sizeof(type)))

// What to ask of an allocator that promises no alignment, so that `bytes` remain after `aligned`.
static inline int64_t with_slack(int64_t bytes) { return bytes ? bytes + ARENA_ALIGNMENT - 1 : 0; }

static inline char *aligned(void *memory) {
    return memory ? (char *)memory + (-(uintptr_t)memory & (ARENA_ALIGNMENT - 1)) : NULL;
}
