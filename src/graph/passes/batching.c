// Turns a graph for one stream into one for many. Each variable gets a first axis for them. Most nodes can take that as
// one more of their own, so that a product reads its weights once for all the streams. Any other is repeated for each.
#include "graph/passes.h"
#include "graph/shapes.h"

// A buffer's `bytes` are still those of one stream.
static int64_t stream_stride(value x) {
    return is_present(x) && buffer_of(x)->is_batched ? buffer_of(x)->bytes / isobit_type_size(x.type) : 0;
}

static void add_axis(graph *g, value *x, int axis, int64_t streams) {
    if (is_present(*x)) *x = with_axis(g, *x, axis, streams, stream_stride(*x));
}

static bool batch_network(network_problem *p, int64_t streams) {
    if (stream_stride(p->packed) || p->x.shape[1] != 1 || (is_present(p->lengths) && stream_stride(p->lengths) != 1))
        return false;
    value *batched[] = {&p->y, &p->final_hidden, &p->final_cell, &p->x, &p->hidden, &p->cell};
    for (int i = 0; i < COUNT_OF(batched); i++)
        batched[i]->shape[1] = streams, batched[i]->strides[1] = stream_stride(*batched[i]);
    p->lengths.shape[0] = streams;
    return true;
}

// Returns false if the node cannot take the streams at once.
static bool batch_node(graph *g, node *n, int64_t streams) {
    const primitive *what = n->primitive;
    value *t = n->tensors;
    EACH_TENSOR (tensor, n)
        if (tensor->rank == ISOBIT_MAX_RANK) return false;
    if (what == &isobit_network_primitive) return batch_network((network_problem *)t, streams);
    if (what == &isobit_network_pack_primitive || what == &isobit_local_response_primitive) return false;
    if (what == &isobit_normalise_primitive) {
        normalise_problem *p = (normalise_problem *)t;
        if (p->kind == ISOBIT_GROUP_NORM || is_present(p->statistics) || stream_stride(p->weight) ||
            stream_stride(p->bias))
            return false;
        add_axis(g, &p->y, 0, streams);
        add_axis(g, &p->x, 0, streams);
        p->axis++;
    } else if (what == &isobit_window_primitive) {
        window_problem *p = (window_problem *)t;
        if (stream_stride(p->weights) || stream_stride(p->bias)) return false;
        add_axis(g, &p->y, 0, streams);
        add_axis(g, &p->x, 0, streams);
    } else if (what == &isobit_winograd_primitive) {
        winograd_problem *p = (winograd_problem *)t;
        if (stream_stride(p->packed) || is_present(p->first_output[0]) || is_present(p->first_output[1])) return false;
        add_axis(g, &p->y, 0, streams);
        add_axis(g, &p->x, 0, streams);
    } else if (what == &isobit_matmul_primitive && !stream_stride(((matmul_problem *)t)->packed)) {
        matmul_problem *p = (matmul_problem *)t;
        add_axis(g, &p->y, p->packed.rank - 1, streams);
        add_axis(g, &p->a, p->packed.rank - 1, streams);
    } else {
        EACH_TENSOR (tensor, n) add_axis(g, tensor, 0, streams);
    }
    n->operations = mul_sat(n->operations, streams);
    return true;
}

static void clone_for_each_stream(graph *g, const node *n, int64_t streams) {
    isobit_count_nodes(g, streams);
    for (int64_t stream = 0; stream < streams; stream++) {
        const node own = isobit_clone_node(g, n);
        EACH_TENSOR (tensor, &own) tensor->offset += stream * stream_stride(*tensor) * isobit_type_size(tensor->type);
        PUSH(&g->memory, g->nodes, g->node_count, own);
    }
}

void isobit_batch_streams(graph *g, int64_t streams) {
    isobit_remove_dead_nodes(g);
    EACH_BUFFER (b, g) {
        b->is_batched = b->is_variable && !b->is_common;
        if (b->is_batched) isobit_check_dims(g, DIMS(streams, b->bytes));
    }
    node *old = g->nodes;
    const int count = g->node_count;
    g->nodes = NULL;
    g->node_count = 0;
    for (int index = 0; index < count; index++) {
        node *n = &old[index];
        g->on_failure->node = n->name;
        g->on_failure->op_type = n->op_type;
        if (is_control(n) && !is_repeat(n))
            UNSUPPORTED(g, "computed data chooses a branch, which several streams cannot share");
        if (n->operations >= MAX_SIZE / streams / 2 || !batch_node(g, n, streams)) {
            clone_for_each_stream(g, n, streams);
        } else {
            PUSH(&g->memory, g->nodes, g->node_count, *n);
        }
    }
    g->on_failure->op_type = NULL;
    EACH_BUFFER (b, g) b->bytes *= b->is_batched ? streams : 1;
}
