#include "graph/store.h"
#include "core/os.h"
#include "ops/primitives.h"

stored_constant *isobit_create_constant(int64_t bytes) {
    stored_constant *made = isobit_os_allocate(NULL, sizeof *made + (size_t)with_slack(bytes + OVERREAD_BYTES));
    if (!made) return NULL;
    *made = (stored_constant){.bytes = bytes};
    memset(data_of(made) + bytes, 0, OVERREAD_BYTES);
    return made;
}

// Locks the store, and returns the link to the constant or the bucket's last link.
static stored_constant **lock_and_find(constant_store *store, uint64_t identity) {
    while (atomic_exchange_explicit(&store->locked, true, memory_order_acquire)) continue;
    stored_constant **link = &store->buckets[identity % STORE_BUCKETS];
    while (*link && (*link)->identity != identity) link = &(*link)->next;
    return link;
}

static void unlock(constant_store *store) { atomic_store_explicit(&store->locked, false, memory_order_release); }

stored_constant *isobit_find_constant(constant_store *store, uint64_t identity) {
    stored_constant *found = *lock_and_find(store, identity);
    if (found) found->users++;
    unlock(store);
    return found;
}

stored_constant *isobit_share_constant(constant_store *store, stored_constant *own, uint64_t identity) {
    own->identity = identity;
    stored_constant **link = lock_and_find(store, identity), *shared = *link ? *link : own;
    *link = shared;
    shared->users++;
    unlock(store);
    if (shared != own) isobit_os_release(NULL, own);
    return shared;
}

void isobit_release_constant(constant_store *store, stored_constant *constant) {
    if (!constant) return;
    stored_constant **link = lock_and_find(store, constant->identity);
    const bool is_last = constant->users <= 1;
    if (constant->users-- == 1) *link = constant->next;
    unlock(store);
    if (!is_last) return;
    if (constant->bytes >= 1 << 20) isobit_os_discard(data_of(constant), (size_t)constant->bytes);
    isobit_os_release(NULL, constant);
}
