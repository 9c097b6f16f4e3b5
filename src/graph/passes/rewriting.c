#include "graph/passes/rewriting.h"

void isobit_add_use(graph *g, node *n, value *tensor) {
    buffer *b = buffer_of(*tensor);
    use *added = NEW(&g->memory, use, 1);
    *added = (use){n, tensor, b->uses};
    b->uses = added;
}

void isobit_find_uses(graph *g) {
    isobit_remove_dead_nodes(g);
    EACH_BUFFER (b, g) b->uses = NULL;
    EACH_NODE (n, g)
        EACH_TENSOR (tensor, n) isobit_add_use(g, n, tensor);
}

uses isobit_uses_of(buffer *b) {
    uses all;
    all.count = 0;
    for (use **link = &b->uses, *u; (u = *link);) {
        bool holds = u->n->primitive && is_present(*u->tensor) && buffer_of(*u->tensor) == b;
        for (int i = 0; i < all.count; i++) holds &= all.at[i].tensor != u->tensor;
        if (holds && all.count == MAX_USES) return (uses){.count = -1};
        if (holds) all.at[all.count++] = *u;
        if (holds) link = &u->next;
        if (!holds) *link = u->next;
    }
    return all;
}

node *isobit_sole_writer(const uses *all) {
    node *writer = NULL;
    for (int i = 0; i < all->count; i++) {
        if (!is_write(&all->at[i])) continue;
        if (writer) return NULL;
        writer = all->at[i].n;
    }
    return writer;
}

bool isobit_is_unmodified(value x, const node *from, const node *to) {
    if (!is_present(x) || !buffer_of(x)->is_overwritten) return true;
    if (from->loop != to->loop) return false;
    const uses all = isobit_uses_of(buffer_of(x));
    for (int i = 0; i < all.count; i++)
        if (is_write(&all.at[i]) && all.at[i].n > from && all.at[i].n <= to) return false;
    return all.count >= 0;
}

// An offset into `from` is a mixed-radix number, with a digit for each axis: in a dense [3, 4], offset 6 is (1, 2). x
// can be re-expressed with strides if no step along its axes carries from one digit into the next.
typedef struct digit {
    int64_t extent, from, to; // The strides.
    int64_t lowest, highest;  // That x reaches.
} digit;

typedef struct mixed_radix {
    int count;
    digit digits[ISOBIT_MAX_RANK]; // From the most significant.
} mixed_radix;

static mixed_radix radix_of(value from, value to) {
    mixed_radix system = {0};
    int order[ISOBIT_MAX_RANK];
    axes_in_memory_order(&from, order);
    for (int place = 0; place < from.rank; place++) {
        const int axis = order[place];
        digit next = {from.shape[axis], from.strides[axis], .to = to.strides[axis]};
        if (next.extent == 1) continue;
        const digit *outer = system.count ? &system.digits[system.count - 1] : NULL;
        if (outer && outer->from == next.extent * next.from && outer->to == next.extent * next.to)
            next.extent *= outer->extent, system.count--;
        system.digits[system.count++] = next;
    }
    return system;
}

// Follows `steps` moves by this distance, which may not be negative. Sets the distance that stands for it.
static bool follow(mixed_radix *system, int64_t *distance, int64_t steps, bool is_start) {
    int64_t rest = *distance;
    *distance = 0;
    for (digit *d = system->digits; d < system->digits + system->count; d++) {
        const int64_t count = rest / d->from;
        rest -= count * d->from;
        if (steps < 0 || is_start) d->lowest += count * steps;
        if (steps > 0) d->highest += count * steps;
        if (d->lowest < 0 || d->highest >= d->extent) return false;
        *distance += count * d->to;
    }
    return rest == 0;
}

bool isobit_rebase(value *x, value from, value to) {
    for (int axis = 0; axis < from.rank; axis++)
        if (from.strides[axis] < 0) from = reversed(from, axis), to = reversed(to, axis);
    mixed_radix system = radix_of(from, to);
    int64_t start = (x->offset - from.offset) / isobit_type_size(from.type);
    if (start < 0 || is_empty(*x) || !follow(&system, &start, 1, true)) return false;
    value y = *x;
    for (int axis = 0; axis < y.rank; axis++) {
        const int64_t sign = y.strides[axis] < 0 ? -1 : 1;
        int64_t stride = y.shape[axis] > 1 ? sign * y.strides[axis] : 0;
        if (!follow(&system, &stride, sign * (y.shape[axis] - 1), false)) return false;
        y.strides[axis] = sign * stride;
    }
    y.data = to.data;
    y.type = to.type;
    y.offset = to.offset + start * isobit_type_size(to.type);
    *x = y;
    return true;
}
