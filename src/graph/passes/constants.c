// An unrolled loop packs the same weights in every iteration. This keeps one of each constant.
#include "graph/passes.h"

void isobit_merge_constants(graph *g) {
    int64_t count = 1;
    EACH_NODE (n, g)
        EACH_INPUT (input, n) count += is_constant(*input);
    const uint64_t mask = ((uint64_t)4 << FLOOR_LOG2(count)) - 1;
    buffer **table = NEW(&g->memory, buffer *, (int64_t)mask + 1);
    EACH_NODE (n, g) {
        EACH_INPUT (input, n) {
            buffer *own = buffer_of(*input);
            if (own->is_variable) continue;
            uint64_t place = own->identity * 0x9E3779B97F4A7C15U >> 32 & mask;
            while (table[place] && (table[place]->identity != own->identity || table[place]->bytes != own->bytes))
                place = (place + 1) & mask;
            if (!table[place]) table[place] = own;
            input->data = table[place];
        }
    }
}
