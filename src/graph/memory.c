// The memory planner. It goes through the nodes as an allocator would: a buffer takes the tightest hole that it fits at
// its first use, and leaves one after its last.
#include "graph/passes.h"

// Only so many are remembered, which keeps planning linear. The smallest is given up for a new one.
enum { MAX_HOLES = 64 };

typedef struct heap {
    range holes[MAX_HOLES];
    int count;
    int64_t top, peak;
} heap;

static int64_t footprint(const buffer *b) { return round_up(b->bytes, ARENA_ALIGNMENT); }

static int64_t take(heap *h, int64_t bytes) {
    range *best = NULL;
    for (range *hole = h->holes; hole < h->holes + h->count; hole++)
        if (hole->count >= bytes && (!best || hole->count < best->count)) best = hole;
    if (!best) {
        h->top = imin(h->top + bytes, MAX_SIZE);
        h->peak = imax(h->peak, h->top);
        return h->top - bytes;
    }
    const int64_t offset = best->first;
    *best = best->count > bytes ? (range){offset + bytes, best->count - bytes} : h->holes[--h->count];
    return offset;
}

static void give_back(heap *h, range freed) {
    for (int index = h->count - 1; index >= 0; index--) {
        const range hole = h->holes[index];
        if (hole.first + hole.count != freed.first && freed.first + freed.count != hole.first) continue;
        freed = (range){imin(hole.first, freed.first), hole.count + freed.count};
        h->holes[index] = h->holes[--h->count];
    }
    if (freed.first + freed.count == h->top) {
        h->top = freed.first;
    } else if (h->count < MAX_HOLES) {
        h->holes[h->count++] = freed;
    } else {
        range *smallest = h->holes;
        for (range *hole = h->holes; hole < h->holes + h->count; hole++)
            if (hole->count < smallest->count) smallest = hole;
        if (freed.count > smallest->count) *smallest = freed;
    }
}

int64_t isobit_plan_memory(graph *g) {
    enum { UNPLACED, PLACED, FREED };
    heap h = {.count = 0};
    EACH_BUFFER (b, g) {
        b->mark = b->is_variable && !b->is_pinned ? UNPLACED : FREED;
        if (b->is_pinned) b->offset = take(&h, footprint(b));
    }
    EACH_NODE (n, g)
        EACH_TENSOR (tensor, n) buffer_of(*tensor)->last_use = (int)(n - g->nodes);
    EACH_NODE (n, g) {
        EACH_TENSOR (tensor, n) {
            buffer *b = buffer_of(*tensor);
            if (b->mark == UNPLACED) b->offset = take(&h, footprint(b)), b->mark = PLACED;
        }
        EACH_TENSOR (tensor, n) {
            buffer *b = buffer_of(*tensor);
            if (b->mark != PLACED || b->last_use != n - g->nodes) continue;
            if (b->bytes) give_back(&h, (range){b->offset, footprint(b)});
            b->mark = FREED;
        }
    }
    return h.peak;
}
