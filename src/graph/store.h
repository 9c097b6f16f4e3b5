// The memory of constants that planning has computed, such as packed weights. A model's runners share the large ones.
#pragma once

#include "core/arena.h"

#include <stdatomic.h>

typedef struct stored_constant {
    struct stored_constant *next;
    uint64_t identity;
    int64_t bytes;
    int64_t users; // 0 unless it is in a store.
} stored_constant;

enum { STORE_BUCKETS = 1024 };

typedef struct constant_store {
    uint64_t hash_key;
    atomic_bool locked; // Only while a bucket is searched.
    stored_constant *buckets[STORE_BUCKETS];
} constant_store;

static inline char *data_of(stored_constant *constant) { return aligned(constant + 1); }

// It belongs to the caller alone. NULL if there is no memory.
stored_constant *isobit_create_constant(int64_t bytes);

// NULL if there is none. Otherwise the caller must release it.
stored_constant *isobit_find_constant(constant_store *store, uint64_t identity);

// Lets others find it. If another thread was first, this releases `own` and returns that thread's.
stored_constant *isobit_share_constant(constant_store *store, stored_constant *own, uint64_t identity);

void isobit_release_constant(constant_store *store, stored_constant *constant);
