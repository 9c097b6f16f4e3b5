// What the passes share: the uses of each buffer, and carrying a view over from one buffer to another.
#pragma once

#include "core/overlap.h"
#include "graph/passes.h"
#include "graph/shapes.h"

// A tensor of a node.
typedef struct use {
    node *n;
    value *tensor;
    struct use *next;
} use;

// Lists each buffer's uses afresh.
void isobit_find_uses(graph *g);

// Records a tensor that a pass has changed. A use that no longer holds drops out by itself.
void isobit_add_use(graph *g, node *n, value *tensor);

// A pass leaves a buffer with more uses alone, which keeps it linear.
enum { MAX_USES = 24 };

typedef struct uses {
    int count; // −1 if there are too many.
    use at[MAX_USES];
} uses;

uses isobit_uses_of(buffer *b);

static inline bool is_write(const use *u) { return u->tensor < u->n->tensors + u->n->primitive->results; }
static inline bool is_a(const node *n, const primitive *what) { return n->primitive == what; }
static inline void remove_node(node *n) { n->primitive = NULL; }

// NULL unless exactly one tensor writes it.
node *isobit_sole_writer(const uses *all);

// Whether what `from` reads of x is still there when `to` has run, so that `to` could read it instead.
bool isobit_is_unmodified(value x, const node *from, const node *to);

// x is a view of some of the elements of `from`. This makes it the view of the same elements of `to`, which has from's
// shape. It fails if x is not within `from`, or if no strides can express that.
bool isobit_rebase(value *x, value from, value to);

static inline bool covers_buffer(value x) {
    return count_of(without_repeats(x)) * isobit_type_size(x.type) == buffer_of(x)->bytes &&
           count_of(x) == count_of(without_repeats(x)) && !isobit_overlaps_itself(&x);
}

// Kernels other than copies and maps rely on the axis that was dense.
static inline bool stays_dense(value before, value after) {
    for (int axis = 0; axis < before.rank; axis++)
        if (before.shape[axis] > 1 && before.strides[axis] == 1 && after.strides[axis] != 1) return false;
    return true;
}

// Its rows must be dense, and for a plain GEMM evenly spaced too.
static inline bool suits_as_residual(const node *n, value x) {
    flat_axis rows;
    flatten(&x, axes_from(0, x.rank - 1), &rows);
    return x.type == ISOBIT_F32 && (x.strides[x.rank - 1] == 1 || x.shape[x.rank - 1] == 1) &&
           (rows.levels == 1 || is_a(n, &isobit_winograd_primitive));
}
