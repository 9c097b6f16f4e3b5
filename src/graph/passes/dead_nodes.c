#include "graph/passes.h"

void isobit_remove_dead_nodes(graph *g) {
    EACH_BUFFER (b, g) b->mark = b->is_pinned;
    int first_kept = g->node_count;
    for (int index = g->node_count - 1; index >= 0; index--) {
        const node *n = &g->nodes[index];
        if (!n->primitive) continue; // Another pass has removed it.
        bool is_live = is_control(n);
        EACH_RESULT (result, n) is_live |= buffer_of(*result)->mark;
        if (!is_live) continue;
        EACH_INPUT (input, n) buffer_of(*input)->mark = true;
        g->nodes[--first_kept] = *n;
    }
    g->node_count -= first_kept;
    if (g->node_count) memmove(g->nodes, g->nodes + first_kept, (size_t)g->node_count * sizeof(node));
}
