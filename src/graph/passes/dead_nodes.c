#include "graph/passes.h"

static bool has_live_result(const node *n) {
    if (!n->primitive) return false; // Another pass has removed it.
    EACH_RESULT (result, n)
        if (buffer_of(*result)->is_live) return true;
    return false;
}

// Returns whether any of them was not live before.
static bool mark_inputs(const node *n) {
    bool has_changed = false;
    EACH_INPUT (input, n) {
        has_changed |= !buffer_of(*input)->is_live;
        buffer_of(*input)->is_live = true;
    }
    return has_changed;
}

// A state that is read early in the body is written late in it, so this repeats until it finds nothing more. Returns
// whether any node is live.
static bool mark_loop(graph *g, node *repeat) {
    const node *first = first_of_loop(g, repeat);
    bool is_live = false;
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        isobit_charge_planning(g, 64 * (repeat - first));
        for (const node *after = repeat; after > first; after--)
            if (has_live_result(after - 1)) has_changed |= mark_inputs(after - 1), is_live = true;
    }
    return is_live;
}

void isobit_remove_dead_nodes(graph *g) {
    EACH_BUFFER (b, g) b->is_live = b->is_pinned;
    int first_kept = g->node_count;
    for (int index = g->node_count - 1; index >= 0; index--) {
        node *n = &g->nodes[index];
        if (!(is_repeat(n) ? mark_loop(g, n) : has_live_result(n) || (n->primitive && is_control(n)))) continue;
        mark_inputs(n);
        g->nodes[--first_kept] = *n;
    }
    g->node_count -= first_kept;
    if (g->node_count) memmove(g->nodes, g->nodes + first_kept, (size_t)g->node_count * sizeof(node));
}
