// Memory that is taken piece by piece, up to a limit, and released all at once.
#pragma once

#include "core/integers.h"
#include "graph/failure.h"

#include <stddef.h>

typedef struct pool {
    failure *on_failure;
    int64_t limit, used, in_blocks;
    struct pool_block *blocks;
    char *next, *end;
} pool;

// Counts memory that the pool's owner holds elsewhere.
void isobit_pool_charge(pool *from, int64_t bytes);

// Zeroed, and aligned for any type.
void *isobit_pool_take(pool *from, int64_t count, size_t size);

// The same but not zeroed, for a large array that is about to be filled.
void *isobit_pool_take_raw(pool *from, int64_t bytes);

// Makes room for one more element in an array that has grown only through this function.
void *isobit_pool_extend(pool *from, void *array, int64_t count, size_t size);

void isobit_pool_release(pool *from);

#define NEW(from, type, count) ((type *)isobit_pool_take(from, count, sizeof(type)))
#define PUSH(from, array, count, ...) \
    ((array) = isobit_pool_extend(from, array, count, sizeof *(array)), (array)[(count)++] = (__VA_ARGS__))
