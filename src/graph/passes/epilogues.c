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

// The parts of a problem that an epilogue changes. They are NULL if its primitive has none.
typedef struct epilogue {
    value *y, *residual;
    isobit_activation *activation;
} epilogue;

static epilogue epilogue_of(const node *n) {
    matmul_problem *product = (matmul_problem *)n->tensors;
    winograd_problem *convolution = (winograd_problem *)n->tensors;
    if (is_a(n, &isobit_matmul_primitive)) return (epilogue){&product->y, &product->residual, &product->activation};
    if (!is_a(n, &isobit_winograd_primitive)) return (epilogue){0};
    return (epilogue){&convolution->y, &convolution->residual, &convolution->activation};
}

// Returns false unless the map is activation(input `index` + residual), where either part may be missing.
static bool read_epilogue(graph *g, const map_problem *map, int index, const node *into) {
    const map_instruction *next = map->program.instructions, *end = next + map->program.count;
    const epilogue e = epilogue_of(into);
    const value sums = *e.y;
    int result = index;
    if (next->op == OP_ADD && next->a != next->b && (next->a == index || next->b == index)) {
        *e.residual = sums;
        if (!isobit_rebase(e.residual, map->x[index], map->x[next->a + next->b - index]) ||
            !suits_as_residual(into, *e.residual))
            return false;
        next++;
        result = MAP_INPUTS;
    }
    if (next < end && next->a == result && read_activation(g, map, *next, e.activation)) next++;
    return next == end && map->y.type == ISOBIT_F32 && isobit_rebase(e.y, map->x[index], map->y) &&
           stays_dense(sums, *e.y);
}

// The GEMM takes the map's place, where the residual is ready.
static void fold(graph *g, node *n, int index) {
    const map_problem *map = (const map_problem *)n->tensors;
    const value x = map->x[index];
    const uses all = isobit_uses_of(buffer_of(x));
    node *producer = isobit_sole_writer(&all);
    if (all.count != 2 || !producer || !epilogue_of(producer).y || buffer_of(x)->is_pinned || !covers_buffer(x)) return;
    if (producer->loop != n->loop) return;
    EACH_INPUT (input, producer)
        if (!isobit_is_unmodified(*input, producer, n)) return;
    node folded = isobit_clone_node(g, producer);
    const epilogue e = epilogue_of(&folded);
    if (e.y->type != ISOBIT_F32 || e.activation->kind != ISOBIT_IDENTITY || is_present(*e.residual)) return;
    if (!read_epilogue(g, map, index, &folded)) return;
    if (is_present(*e.residual) && e.residual->data == e.y->data && buffer_of(*e.y)->is_overwritten) return;

    memset(n->tensors, 0, n->primitive->problem_bytes); // Its uses no longer hold.
    *n = folded;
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
