#include "graph/loops.h"
#include "core/overlap.h"
#include "graph/build.h"
#include "graph/passes.h"

typedef struct roller {
    graph *g;
    const loop_request *request;
    value *initial, *states, *next; // Each begins with the iteration's number. The values to stack follow `next`.
    int state_count, first_initialiser, first_node;
} roller;

enum { MOST_EXACT_LOWERINGS = 8 };

// Any refusal leads to unrolling, so no user sees this message.
#define UNROLL_UNLESS(r, condition) ((condition) ? (void)0 : UNSUPPORTED((r)->g, "the loop must be unrolled"))

#define EACH_BODY_NODE(n, r) \
    for (node *n = (r)->g->nodes + (r)->first_node; n < (r)->g->nodes + (r)->g->node_count; n++)

static bool depends_on_inputs(value x) { return buffer_of(x)->is_computed || buffer_of(x)->fixable_inputs; }

static bool is_same(value a, value b) { return a.data == b.data && isobit_same_view(&a, &b); }

static value new_state(graph *g, value initial) {
    const value state = isobit_new_like(g, initial.type, dims_of(initial), initial);
    buffer *b = buffer_of(state);
    b->is_variable = b->is_overwritten = b->varies = b->is_state = true;
    isobit_depend(state, initial);
    return state;
}

// Each state is taken to keep its initial value until the body shows otherwise, since exporters pass weights and sizes
// as states. Returns true if it has, or if a state depends on more inputs than was known, so that it must be redone.
static bool lower_body(roller *r) {
    graph *g = r->g;
    g->node_count = r->first_initialiser;
    for (int i = 0; i < r->state_count; i++)
        if (buffer_of(r->states[i])->is_state) isobit_copy(g, r->states[i], r->initial[i]);
    r->first_node = g->node_count;
    memcpy(r->next, r->states, (size_t)r->state_count * sizeof(value));
    r->request->lower_body(r->request->work, r->states[0], r->next + 1);
    r->next[0] = add(g, r->states[0], integer(g, 1));
    bool has_learned = false;
    for (int i = 0; i < r->state_count; i++) {
        const value next = r->next[i];
        value *state = &r->states[i];
        if (is_same(next, *state)) continue;
        UNROLL_UNLESS(r, next.type == state->type && same_dims(dims_of(next), dims_of(*state)));
        const buffer before = *buffer_of(*state);
        if (!before.is_state) *state = new_state(g, *state);
        isobit_depend(*state, next);
        has_learned |= !before.is_state || buffer_of(*state)->is_computed != before.is_computed ||
                       buffer_of(*state)->fixable_inputs != before.fixable_inputs;
    }
    return has_learned;
}

// Along a chain of states, such as a delay line, each lowering learns of only one more. This assumes the worst of all.
static void vary_all_states(roller *r) {
    const value all = isobit_new_value(r->g, ISOBIT_BOOL, (dims){0});
    for (int i = 1; i < r->state_count; i++) isobit_depend(all, r->states[i]);
    for (int i = 1; i < r->state_count; i++) {
        if (r->states[i].type != ISOBIT_F32) continue; // Counters and conditions must stay known.
        if (!buffer_of(r->states[i])->is_state) r->states[i] = new_state(r->g, r->states[i]);
        isobit_depend(r->states[i], all);
    }
}

// Unrolling makes each induction value a constant. Indices gain nothing by that, but weights are then packed once.
static void check_induction_values(const roller *r) {
    EACH_BODY_NODE (n, r) {
        UNROLL_UNLESS(r, !is_control(n));
        EACH_INPUT (input, n) {
            const bool is_index = input->type == ISOBIT_I64 || input->type == ISOBIT_I32 || input->type == ISOBIT_BOOL;
            UNROLL_UNLESS(r, is_index || is_constant(*input) || depends_on_inputs(*input) ||
                                 !depends_on_inputs(n->tensors[0]));
        }
    }
    for (int i = 0; i < r->request->stacked; i++) UNROLL_UNLESS(r, depends_on_inputs(r->next[r->state_count + i]));
}

// A next value may be a view of another state, so those are set aside before any state changes.
static void update_states(const roller *r) {
    graph *g = r->g;
    value *sources = NEW(&g->memory, value, r->state_count);
    for (int i = 0; i < r->state_count; i++) {
        const value next = sources[i] = r->next[i];
        if (is_same(next, r->states[i])) {
            sources[i] = NO_VALUE;
        } else if (buffer_of(next)->is_state) {
            isobit_copy(g, sources[i] = isobit_new_like(g, next.type, dims_of(next), next), next);
        }
    }
    for (int i = 0; i < r->state_count; i++)
        if (is_present(sources[i])) isobit_copy(g, r->states[i], sources[i]);
}

static void run_induction_nodes(graph *g, int first, int end) {
    enum { NODE_COST = 1024 };
    isobit_charge_planning(g, end - first);
    for (const node *n = g->nodes + first; n < g->nodes + end; n++) {
        if (depends_on_inputs(n->tensors[0])) continue;
        isobit_charge_planning(g, NODE_COST);
        isobit_run_while_planning(g, n);
    }
}

static value final_value(graph *g, value state) {
    if (is_constant(state) || depends_on_inputs(state)) return state;
    state.data = isobit_literal(g, state.type, DIMS(count_of(state)), buffer_of(state)->memory).data;
    return state;
}

static bool is_true(graph *g, value state) {
    return *(is_constant(state) ? (const char *)isobit_elements(g, state, ISOBIT_BOOL, "it")
                                : buffer_of(state)->memory);
}

// This leaves the induction states with their final values.
static int64_t count_trips(const roller *r) {
    graph *g = r->g;
    const int body_end = g->node_count, condition = r->request->condition;
    const value going = condition == NO_CONDITION ? NO_VALUE : r->states[1 + condition];
    UNROLL_UNLESS(r, !is_present(going) ||
                         (going.type == ISOBIT_BOOL && count_of(going) == 1 && !depends_on_inputs(going)));
    update_states(r);
    run_induction_nodes(g, r->first_initialiser, r->first_node);
    int64_t trips = 0;
    for (; trips < r->request->max_trips && (!is_present(going) || is_true(g, going)); trips++) {
        UNROLL_UNLESS(r, trips < MAX_ITERATIONS);
        run_induction_nodes(g, r->first_node, g->node_count);
    }
    UNROLL_UNLESS(r, trips > 0);
    g->node_count = body_end;
    return trips;
}

static value stacked(graph *g, value x, value iteration, int64_t trips) {
    const value all = isobit_new_value(g, x.type, joined(g, DIMS(trips), dims_of(x)));
    isobit_scatter(g, OP_IDENTITY, moved(all, 0, x.rank), x, iteration);
    return all;
}

static void roll(void *work) {
    roller *r = work;
    graph *g = r->g;
    const int count = r->state_count + r->request->stacked;
    r->initial[0] = integer(g, 0);
    r->states = memcpy(NEW(&g->memory, value, r->state_count), r->initial, (size_t)r->state_count * sizeof(value));
    r->states[0] = new_state(g, r->initial[0]);
    r->next = NEW(&g->memory, value, count);
    for (int lowerings = 1; lower_body(r); lowerings++)
        if (lowerings == MOST_EXACT_LOWERINGS) vary_all_states(r);
    check_induction_values(r);

    const int64_t trips = count_trips(r);
    for (int i = r->state_count; i < count; i++) r->next[i] = stacked(g, r->next[i], r->states[0], trips);
    update_states(r);
    if (!skips_pass(g, "invariants")) r->first_node = isobit_hoist_from_loop(g, r->first_node, trips);
    EMIT(g, repeat, 0, .trips = trips);
    EACH_BODY_NODE (n, r) n->loop = (repeat_problem *)g->nodes[g->node_count - 1].tensors;

    for (int i = 0; i < r->state_count; i++) r->next[i] = final_value(g, r->states[i]);
    for (int i = 0; i < count; i++) buffer_of(r->next[i])->varies = buffer_of(r->next[i])->is_state = false;
}

bool isobit_roll_loop(graph *g, const loop_request *request, value *values) {
    if (g->is_in_loop || skips_pass(g, "loops") || request->max_trips < 1) return false;
    if (request->condition == NO_CONDITION && request->max_trips > MAX_ITERATIONS) return false;
    const graph before = *g;
    roller r = {g, request, NEW(&g->memory, value, 1 + request->states), .state_count = 1 + request->states,
                g->node_count};
    memcpy(r.initial + 1, values, (size_t)request->states * sizeof(value));
    g->is_in_loop = true;
    const bool is_rolled = isobit_succeeds(g->on_failure, roll, &r);
    g->is_in_loop = false;
    if (is_rolled) {
        memcpy(values, r.next + 1, (size_t)(request->states + request->stacked) * sizeof(value));
    } else {
        g->node_count = before.node_count;
        g->emitted = before.emitted;
        g->labels = before.labels;
        g->wanted_inputs = before.wanted_inputs;
        g->unrolled_iterations = before.unrolled_iterations;
    }
    return is_rolled;
}
