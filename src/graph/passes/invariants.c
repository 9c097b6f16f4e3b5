// Hoists work out of a rolled loop: the nodes that do the same in every iteration, and the products of what each
// iteration gathers from one tensor. Those become one GEMM on the whole tensor, which reads their weights once.
#include "graph/build.h"
#include "graph/passes/rewriting.h"

static bool varies(value x) { return is_present(x) && buffer_of(x)->varies; }

// The gather that gives this buffer, if it takes one slice of a tensor that is not much longer than the loop.
static const gather_problem *slice_of_sequence(value a, int64_t trips) {
    const use *writer = buffer_of(a)->uses;
    const gather_problem *p = writer ? (const gather_problem *)writer->tensor : NULL;
    if (!p || varies(p->x) || is_constant(p->x) || count_of(without_repeats(p->index)) != 1) return NULL;
    return p->x.shape[p->y.rank] > 0 && p->x.shape[p->y.rank] <= 2 * trips ? p : NULL;
}

// Emits the product for the whole sequence, and turns the node into a gather from that.
static void hoist_product(graph *g, node *n, int64_t trips) {
    const matmul_problem p = *(const matmul_problem *)n->tensors;
    const gather_problem *slice = slice_of_sequence(p.a, trips);
    if (!slice || varies(p.packed) || p.packed.rank > 1 || p.a.rank == ISOBIT_MAX_RANK || !covers_buffer(p.y)) return;
    const int axis = slice->y.rank;
    const int64_t length = slice->x.shape[axis];
    matmul_problem whole = p;
    if (!isobit_rebase(&whole.a, slice->y, selected(slice->x, axis, 0))) return;
    whole.a = with_axis(g, whole.a, 0, length, slice->x.strides[axis]);
    whole.y.data = isobit_new_value(g, p.y.type, DIMS(length, count_of(p.y))).data;
    whole.y = with_axis(g, whole.y, 0, length, count_of(p.y));
    isobit_emit(g, n->primitive, &whole, mul_sat(n->operations, length));
    g->nodes[g->node_count - 1].name = n->name;
    g->nodes[g->node_count - 1].op_type = n->op_type;

    const value index = isobit_reshaped(g, without_repeats(slice->index), (dims){0});
    gather_problem part = {p.y, moved(whole.y, 0, p.y.rank), isobit_broadcast(g, index, dims_of(p.y))};
    *n = isobit_clone_node(
        g, &(node){&isobit_gather_primitive, &part.y, n->name, n->op_type, .operations = count_of(p.y)});
}

int isobit_hoist_from_loop(graph *g, int first, int64_t trips) {
    const int count = g->node_count - first;
    node *body = memcpy(NEW(&g->memory, node, count), g->nodes + first, (size_t)count * sizeof(node));
    g->node_count = first;
    for (node *n = body; n < body + count; n++) {
        if (is_a(n, &isobit_matmul_primitive)) hoist_product(g, n, trips);
        if (!varies(n->tensors[0])) {
            PUSH(&g->memory, g->nodes, g->node_count, *n);
        } else if (is_a(n, &isobit_gather_primitive)) {
            isobit_add_use(g, n, n->tensors); // The buffer's only one, until the passes list them all.
        }
    }
    first = g->node_count;
    for (node *n = body; n < body + count; n++)
        if (varies(n->tensors[0])) PUSH(&g->memory, g->nodes, g->node_count, *n);
    return first;
}
