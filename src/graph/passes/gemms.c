// Merges the GEMMs of an unrolled loop. Iterations that multiply evenly spaced parts of one buffer by the same
// weights become one GEMM, which reads those weights once.
#include "graph/passes/rewriting.h"

static matmul_problem *problem_of(const node *n) { return (matmul_problem *)n->tensors; }

static bool same_layout(const value *a, const value *b) {
    return same_dims(dims_of(*a), dims_of(*b)) &&
           memcmp(a->strides, b->strides, (size_t)a->rank * sizeof a->strides[0]) == 0;
}

static bool can_move(const node *n) {
    const matmul_problem *p = problem_of(n);
    const buffer *y = buffer_of(p->y);
    return p->packed.rank == 1 && p->a.rank < ISOBIT_MAX_RANK && !y->is_pinned && !y->is_overwritten &&
           !buffer_of(p->a)->is_overwritten && covers_buffer(p->y);
}

// Whether `earlier` could do the work of `later` too. A buffer's mark is the node that completes it.
static bool can_join(const graph *g, const node *earlier, const node *later) {
    const matmul_problem *p = problem_of(earlier), *q = problem_of(later);
    return can_move(earlier) && can_move(later) && earlier->loop == later->loop && p->a.data == q->a.data &&
           buffer_of(p->a)->last_writer_index < earlier - g->nodes && same_layout(&p->a, &q->a) &&
           same_layout(&p->y, &q->y) && p->y.offset == q->y.offset;
}

static int64_t step_before(const use *u) { return problem_of(u->n)->a.offset - problem_of(u->next->n)->a.offset; }

// The list runs from the last product to the first.
static void join(graph *g, const use *last, int64_t count) {
    const int64_t step = step_before(last), bytes = buffer_of(problem_of(last->n)->y)->bytes;
    const value results = isobit_new_value(g, ISOBIT_U8, DIMS(count, bytes));
    isobit_depend(results, problem_of(last->n)->y);
    const use *u = last;
    for (int64_t index = count - 1;; index--, u = u->next) {
        for (const use *other = buffer_of(problem_of(u->n)->y)->uses; other; other = other->next) {
            other->tensor->data = results.data;
            other->tensor->offset += index * bytes;
        }
        if (index == 0) break;
        remove_node(u->n);
    }
    buffer_of(results)->last_writer_index = (int)(u->n - g->nodes);
    matmul_problem *p = problem_of(u->n);
    p->y = with_axis(g, p->y, 0, count, bytes / isobit_type_size(p->y.type));
    p->a = with_axis(g, p->a, 0, count, step / isobit_type_size(p->a.type));
    u->n->operations = mul_sat(u->n->operations, count);
}

static bool is_weight_of_product(const use *u) {
    return u && is_a(u->n, &isobit_matmul_primitive) && u->tensor == &problem_of(u->n)->packed;
}

// Joins the longest series that ends with this use of some weights, and returns the use before the series.
static const use *join_series(graph *g, const use *last) {
    const use *first = last;
    int64_t count = 1;
    while (is_weight_of_product(first) && is_weight_of_product(first->next) && can_join(g, first->next->n, first->n) &&
           step_before(first) == step_before(last))
        first = first->next, count++;
    if (count > 1) join(g, last, count);
    return first->next;
}

void isobit_merge_gemms(graph *g) {
    if (g->labels) return; // The first product might be skipped.
    isobit_find_uses(g);
    EACH_BUFFER (b, g) b->last_writer_index = -1;
    EACH_NODE (n, g)
        EACH_RESULT (result, n) buffer_of(*result)->last_writer_index = (int)(n - g->nodes);
    EACH_BUFFER (weights, g)
        for (const use *u = weights->is_variable ? NULL : weights->uses; u;) u = join_series(g, u);
}
