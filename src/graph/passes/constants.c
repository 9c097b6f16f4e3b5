// Keeps one of each constant. An unrolled loop, for one, packs the same weights in every iteration.
#include "graph/passes.h"

typedef struct constant_table {
    uint64_t mask;
    buffer **places;
} constant_table;

static void merge_inputs(const constant_table *table, const node *n) {
    EACH_INPUT (input, n) {
        buffer *own = buffer_of(*input), **place = NULL;
        if (own->is_variable) continue;
        for (uint64_t at = own->identity * 0x9E3779B97F4A7C15U >> 32;; at++) {
            place = &table->places[at & table->mask];
            if (!*place || ((*place)->identity == own->identity && (*place)->bytes == own->bytes)) break;
        }
        input->data = *place = *place ? *place : own;
    }
}

void isobit_merge_constants(graph *g) {
    int64_t count = 1;
    EACH_BUFFER (b, g) count += !b->is_variable;
    const int64_t size = (int64_t)4 << FLOOR_LOG2(count);
    const constant_table table = {(uint64_t)size - 1, NEW(&g->memory, buffer *, size)};
    EACH_NODE (n, g) merge_inputs(&table, n);
    EACH_BUFFER (b, g)
        for (const node *n = b->memory ? NULL : b->first_writer; n; n = n->next_writer) merge_inputs(&table, n);
}
