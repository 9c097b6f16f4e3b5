#include "graph/pool.h"
#include "core/os.h"

#include <inttypes.h>
#include <string.h>

// Blocks grow with the pool. Large ones get huge pages, and go back to the system when they are freed.
enum { BLOCK_BYTES = 32 << 10, LARGEST_BLOCK_BYTES = 8 << 20 };

typedef struct pool_block {
    struct pool_block *next;
    max_align_t data[];
} pool_block;

void isobit_pool_charge(pool *from, int64_t bytes) {
    if (bytes > from->limit - from->used || (uint64_t)bytes > SIZE_MAX / 2)
        isobit_refuse(from->on_failure, ISOBIT_OUT_OF_MEMORY,
                      "the model needs more than the limit of %" PRId64 " bytes", from->limit);
    from->used += bytes;
}

void *isobit_pool_take_raw(pool *from, int64_t bytes) {
    isobit_pool_charge(from, bytes);
    pool_block *block = isobit_os_allocate(NULL, sizeof *block + (size_t)bytes);
    if (!block)
        isobit_refuse(from->on_failure, ISOBIT_OUT_OF_MEMORY, "out of memory for %" PRId64 " bytes of a model", bytes);
    block->next = from->blocks;
    from->blocks = block;
    return block->data;
}

void *isobit_pool_take(pool *from, int64_t count, size_t size) {
    const int64_t bytes = round_up(mul_sat(count, (int64_t)size), _Alignof(max_align_t));
    if (bytes > BLOCK_BYTES / 4) return memset(isobit_pool_take_raw(from, bytes), 0, (size_t)bytes);
    if (!from->next || bytes > from->end - from->next) {
        const int64_t block = iclamp(from->in_blocks / 2, BLOCK_BYTES, LARGEST_BLOCK_BYTES);
        from->next = isobit_pool_take_raw(from, block);
        from->end = from->next + block;
        from->in_blocks += block;
    }
    from->next += bytes;
    return memset(from->next - bytes, 0, (size_t)bytes);
}

// The capacity is the next power of two.
void *isobit_pool_extend(pool *from, void *array, int64_t count, size_t size) {
    if (count & (count - 1)) return array;
    void *larger = isobit_pool_take(from, imax(2 * count, 1), size);
    return count ? memcpy(larger, array, (size_t)count * size) : larger;
}

void isobit_pool_release(pool *from) {
    for (pool_block *block = from->blocks, *next; block; block = next) {
        next = block->next;
        isobit_os_release(NULL, block);
    }
    *from = (pool){from->on_failure, .limit = from->limit};
}
