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

// A buffer that a loop shares with the nodes round it must last through all of the loop.
static void find_lifetimes(graph *g) {
    EACH_BUFFER (b, g) b->first_use = g->node_count;
    EACH_NODE (n, g) {
        if (is_repeat(n)) n->loop->nodes = (range){first_of_loop(g, n) - g->nodes, n + 1 - first_of_loop(g, n)};
        EACH_TENSOR (tensor, n) {
            buffer *b = buffer_of(*tensor);
            b->last_use = (int)(n - g->nodes);
            b->first_use = (int)imin(b->first_use, b->last_use);
        }
    }
    EACH_BUFFER (b, g) {
        if (b->first_use == g->node_count) continue;
        const repeat_problem *first = g->nodes[b->first_use].loop, *last = g->nodes[b->last_use].loop;
        if (first && first != last) b->first_use = (int)first->nodes.first;
        if (last && last != first) b->last_use = (int)(last->nodes.first + last->nodes.count - 1);
    }
}

int64_t isobit_plan_memory(graph *g) {
    heap h = {.count = 0};
    buffer **born = NEW(&g->memory, buffer *, g->node_count), **dying = NEW(&g->memory, buffer *, g->node_count);
    find_lifetimes(g);
    EACH_BUFFER (b, g) {
        if (b->is_pinned) b->offset = take(&h, footprint(b));
        if (b->is_pinned || !b->is_variable || !b->bytes || b->first_use == g->node_count) continue;
        b->next_born = born[b->first_use], born[b->first_use] = b;
        b->next_dying = dying[b->last_use], dying[b->last_use] = b;
    }
    for (int index = 0; index < g->node_count; index++) {
        for (buffer *b = born[index]; b; b = b->next_born) b->offset = take(&h, footprint(b));
        for (buffer *b = dying[index]; b; b = b->next_dying) give_back(&h, (range){b->offset, footprint(b)});
    }
    return h.peak;
}
