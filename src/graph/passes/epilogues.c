// Folds a residual and an activation into the GEMM before them, which applies them while its results are in cache.
#include "graph/build.h"
#include "graph/passes/rewriting.h"

// Those that the GEMM computes with the same formula as a map.
static bool read_activation(graph *g, const map_problem *map, map_instruction next, isobit_activation *f) {
    switch (next.op) {
    case OP_RELU: return f->kind = ISOBIT_RELU, true;
    case OP_SIGMOID: return f->kind = ISOBIT_SIGMOID, true;
    case OP_SILU: return f->kind = ISOBIT_SILU, true;
    case OP_GELU: return f->kind = ISOBIT_GELU, true;
    case OP_PRELU:
        if (next.b >= MAP_INPUTS || !is_constant(map->x[next.b]) || count_of(without_repeats(map->x[next.b])) != 1)
            return false;
        *f = (isobit_activation){
            ISOBIT_LEAKY_RELU,
            *(const float *)isobit_elements(g, without_repeats(map->x[next.b]), ISOBIT_F32, "a slope"), 0};
        return true;
    default: return false;
    }
}

// Returns false unless the map is activation(input `index` + residual), where either part may be missing.
static bool read_epilogue(graph *g, const map_problem *map, int index, matmul_problem *p) {
    const map_instruction *next = map->program.instructions, *end = next + map->program.count;
    const value sums = p->y;
    int result = index;
    if (next->op == OP_ADD && next->a != next->b && (next->a == index || next->b == index)) {
        p->residual = sums;
        if (!isobit_rebase(&p->residual, map->x[index], map->x[next->a + next->b - index]) || !is_matrix(p->residual))
            return false;
        next++;
        result = MAP_INPUTS;
    }
    if (next < end && (next->a != result || !read_activation(g, map, *next++, &p->activation))) return false;
    return next == end && map->y.type == ISOBIT_F32 && isobit_rebase(&p->y, map->x[index], map->y) &&
           stays_dense(sums, p->y);
}

// The GEMM takes the map's place, where the residual is ready.
static void fold(graph *g, node *n, int index) {
    const map_problem *map = (const map_problem *)n->tensors;
    const value x = map->x[index];
    const uses all = isobit_uses_of(buffer_of(x));
    node *producer = isobit_sole_writer(&all);
    if (all.count != 2 || !producer || !is_a(producer, &isobit_matmul_primitive) || buffer_of(x)->is_pinned ||
        !covers_buffer(x))
        return;
    matmul_problem p = *(const matmul_problem *)producer->tensors;
    if (p.y.type != ISOBIT_F32 || p.activation.kind != ISOBIT_IDENTITY || is_present(p.residual)) return;
    if (!isobit_lasts(p.a, producer, n) || !read_epilogue(g, map, index, &p)) return;
    if (is_present(p.residual) && p.residual.data == p.y.data && buffer_of(p.y)->is_overwritten) return;

    memset(n->tensors, 0, n->primitive->problem_bytes); // Its uses no longer hold.
    *n = *producer;
    n->tensors = memcpy(NEW(&g->memory, matmul_problem, 1), &p, sizeof p);
    remove_node(producer);
    EACH_TENSOR (tensor, n) isobit_add_use(g, n, tensor);
}

void isobit_fold_epilogues(graph *g) {
    isobit_find_uses(g);
    EACH_NODE (n, g)
        for (int index = 0; is_a(n, &isobit_map_primitive) && index < ((const map_problem *)n->tensors)->program.inputs;
             index++)
            fold(g, n, index);
}
