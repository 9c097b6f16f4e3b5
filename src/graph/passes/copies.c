// Removes copies. Readers go to a copy's source, producers write straight to its destination, or the two become one.
#include "graph/passes/rewriting.h"

static const copy_problem *plain_copy(const node *n) {
    const copy_problem *p = (const copy_problem *)n->tensors;
    return is_a(n, &isobit_copy_primitive) && p->x.type == p->y.type ? p : NULL;
}

// Whether a node can take this view in place of its tensor. A transposing copy is worth keeping for several nodes.
static bool suits(const node *n, const value *tensor, value view, bool is_alone) {
    if (is_a(n, &isobit_matmul_primitive) && tensor == &((const matmul_problem *)n->tensors)->residual)
        return suits_as_residual(n, view);
    return stays_dense(*tensor, view) ||
           (is_alone && (is_a(n, &isobit_copy_primitive) || is_a(n, &isobit_map_primitive)));
}

// Has a node read from the source of the copy that wrote its input. That copy may then be dead.
static void read_through(graph *g, node *reader, value *input) {
    if (g->labels && buffer_of(*input)->is_overwritten) return; // The latest copy to it may be skipped.
    const uses all = isobit_uses_of(buffer_of(*input));
    for (const use *u = all.at; u < all.at + all.count; u++) {
        const copy_problem *copy = is_write(u) && u->n < reader ? plain_copy(u->n) : NULL;
        value source = *input;
        if (!copy || !isobit_rebase(&source, copy->y, copy->x)) continue;
        if (!suits(reader, input, source, all.count == 2 && count_of(*input) <= count_of(copy->y))) continue;
        if (!isobit_is_unmodified(*input, u->n, reader) || !isobit_is_unmodified(source, u->n, reader)) continue;
        *input = source;
        isobit_add_use(g, reader, input);
        return;
    }
}

// Moves all of a buffer, which `from` covers, to the place of `to`, and so does away with the copy between the two.
static bool relocate(graph *g, node *copy, const uses *all, value from, value to) {
    value moved_to[MAX_USES];
    for (int i = 0; i < all->count; i++) {
        const use *u = &all->at[i];
        moved_to[i] = *u->tensor;
        if (u->n == copy) continue;
        if (!isobit_rebase(&moved_to[i], from, to) || !suits(u->n, u->tensor, moved_to[i], all->count == 2))
            return false;
    }
    buffer_of(to)->is_overwritten |= buffer_of(from)->is_overwritten;
    remove_node(copy);
    for (int i = 0; i < all->count; i++) {
        if (all->at[i].n == copy) continue;
        *all->at[i].tensor = moved_to[i];
        isobit_add_use(g, all->at[i].n, all->at[i].tensor);
    }
    return true;
}

static bool can_move(value x) { return !is_constant(x) && !buffer_of(x)->is_pinned && covers_buffer(x); }

typedef struct lifetime {
    const node *first, *last, *last_write;
} lifetime;

static lifetime lifetime_of(const uses *all, const node *copy) {
    lifetime life = {copy, copy, copy};
    for (const use *u = all->at; u < all->at + all->count; u++) {
        if (u->n < life.first) life.first = u->n;
        if (u->n > life.last) life.last = u->n;
        if (u->n > life.last_write && is_write(u)) life.last_write = u->n;
    }
    return life;
}

// Whether this use copies a loop's state to where it will be changed, and `back` then copies it back.
static bool starts_round_trip(const use *u, const copy_problem *back) {
    const copy_problem *out = plain_copy(u->n);
    value state = out ? out->y : NO_VALUE;
    return out && u->n->loop && out->y.data == back->x.data && isobit_rebase(&state, back->x, back->y) &&
           state.data == out->x.data && isobit_same_view(&state, &out->x);
}

// Has the source's producers write to the destination. Where each element is written once, that is free for them.
static bool write_through(graph *g, node *n, const copy_problem *copy) {
    if (!can_move(copy->x) || copy->x.data == copy->y.data) return false;
    const uses source = isobit_uses_of(buffer_of(copy->x));
    const lifetime life = lifetime_of(&source, n);
    if (source.count < 0 || life.last_write > n) return false;
    node *copy_in = NULL;
    if (buffer_of(copy->y)->is_overwritten) {
        if (buffer_of(copy->y)->is_pinned) return false; // A stream's state changes only once no step can fail.
        const uses target = isobit_uses_of(buffer_of(copy->y));
        if (target.count < 0 || life.last > n || life.first->loop != n->loop || g->labels) return false;
        for (const use *u = target.at; u < target.at + target.count; u++) {
            if (u->n < life.first || u->n >= n) continue;
            if (u->n != life.first || !starts_round_trip(u, copy)) return false;
            copy_in = u->n;
        }
    }
    if (!relocate(g, n, &source, copy->x, copy->y)) return false;
    if (copy_in) remove_node(copy_in);
    return true;
}

// A copy that is made to be overwritten, as for a scatter, can be its source if nothing needs that afterwards.
static void update_in_place(graph *g, node *n, const copy_problem *copy) {
    const buffer *original = buffer_of(copy->x);
    if (!can_move(copy->y) || !buffer_of(copy->y)->is_overwritten || !original->is_variable || original->is_pinned)
        return;
    if (original == copy->y.data || isobit_overlaps_itself(&copy->x) || g->labels) return;
    const uses source = isobit_uses_of(buffer_of(copy->x)), target = isobit_uses_of(buffer_of(copy->y));
    const lifetime life = lifetime_of(&source, n);
    if (source.count >= 0 && target.count >= 0 && life.last == n && life.first->loop == n->loop &&
        lifetime_of(&target, n).first == n)
        relocate(g, n, &target, copy->y, copy->x);
}

void isobit_remove_copies(graph *g) {
    isobit_find_uses(g);
    EACH_NODE (n, g)
        EACH_INPUT (input, n)
            if (!is_constant(*input)) read_through(g, n, input);
    isobit_find_uses(g);
    EACH_NODE (n, g) {
        const copy_problem *copy = plain_copy(n);
        if (copy && !write_through(g, n, copy)) update_in_place(g, n, copy);
    }
}
