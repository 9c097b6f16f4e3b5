// If, Loop and Scan. A condition that planning knows picks its branch, and one on computed data becomes a skip over
// some steps. A loop is rolled if graph/loops.h can do so, and is otherwise unrolled.
#include "graph/loops.h"
#include "onnx/operators.h"

static const onnx_graph *subgraph(const invocation *op, const char *name, int inputs, int least_outputs) {
    const onnx_graph *body = isobit_required_attribute(op, name, GRAPH)->graph;
    CHECK(op, body->inputs.count == inputs && body->outputs.count >= least_outputs,
          "%s has %d inputs and %d outputs; expected %d and at least %d", name, body->inputs.count, body->outputs.count,
          inputs, least_outputs);
    return body;
}

static binding result_of(const invocation *op, const onnx_graph *body, int index) {
    const binding result = binding_at(op, body->outputs, index);
    CHECK(op, is_present(result.x), "nothing gives output %d of its subgraph", index);
    return result;
}

// Returns whether planning knows it, perhaps by fixing a setting such as a sample rate. Other inputs are data, however
// small. The graph notes those, to fix them after all if the branches cannot be planned otherwise.
static bool try_to_settle(graph *g, value condition) {
    if (is_constant(condition)) return true;
    const buffer *b = buffer_of(condition);
    if (b->is_computed) return false;
    g->branching_inputs |= b->fixable_inputs & ~g->settings;
    return !(b->fixable_inputs & ~g->settings);
}

static void skip_if(graph *g, value condition, bool when, int label) {
    isobit_expect_type(g, "the condition", condition, ISOBIT_BOOL);
    isobit_emit(g, &isobit_skip_primitive, &(skip_problem){as_scalar(g, condition), label, when}, 0);
}

static void place_label(graph *g, int label) {
    isobit_emit(g, &isobit_label_primitive, &(skip_problem){.label = label}, 0);
}

// Writes one of the values that an output may take.
static void assign(graph *g, binding *output, binding x) {
    if (!is_present(output->x)) {
        *output = (binding){isobit_new_like(g, x.x.type, dims_of(x.x), x.x), .declared_type = x.declared_type};
        buffer *b = buffer_of(output->x);
        b->is_variable = b->is_computed = b->is_overwritten = true;
    }
    if (x.x.type != output->x.type || !same_dims(dims_of(x.x), dims_of(output->x)))
        UNSUPPORTED(g, "computed data chooses between the shapes %s and %s", SHAPE_TEXT(output->x), SHAPE_TEXT(x.x));
    isobit_copy(g, output->x, x.x);
}

static value lower_if(graph *g, const invocation *op) {
    const value condition = input(op, 0);
    const int count = op->node->outputs.count;
    const bool settled = try_to_settle(g, condition);
    for (int taken = 1; taken >= 0; taken--) {
        if (settled && (isobit_known_integer(op, "the condition", condition) != 0) != taken) continue;
        const onnx_graph *branch = subgraph(op, taken ? "then_branch" : "else_branch", 0, count);
        const int label = settled ? 0 : g->labels++;
        if (!settled) skip_if(g, condition, !taken, label);
        isobit_lower_graph(op, branch);
        for (int i = 0; i < count && settled; i++) op->outputs[i] = result_of(op, branch, i);
        for (int i = 0; i < count && !settled; i++) assign(g, &op->outputs[i], result_of(op, branch, i));
        if (!settled) place_label(g, label);
    }
    return op->outputs[0].x;
}

static int64_t scan_option(const invocation *op, const char *name, int index) {
    const integers list = isobit_integers(op, name, NO_INPUT);
    CHECK(op, list.count == 0 || index < list.count, "%s has too few numbers", name);
    return list.count ? list.at[index] : 0;
}

// With its steps first, in the order that they are taken.
static value scanned_input(const invocation *op, int carried, int index) {
    value x = input(op, carried + index);
    x = moved(x, isobit_axis(op, scan_option(op, "scan_input_axes", index), x.rank), 0);
    return scan_option(op, "scan_input_directions", index) ? reversed(x, 0) : x;
}

// What Loop and Scan share: states that are carried from one iteration to the next, and outputs that are stacked. They
// are the body's outputs, in that order. A Loop's first state is its condition.
typedef struct iteration {
    const invocation *op;
    const onnx_graph *body;
    bool is_scan;
    int states, stacked;
    value *values;
    isobit_type *declared_types; // Of the states.
} iteration;

static iteration start_iterating(const invocation *op, const onnx_graph *body, bool is_scan, int states) {
    const int stacked = (int)imax(op->node->outputs.count + !is_scan - states, 0);
    const iteration it = {op,
                          body,
                          is_scan,
                          states,
                          stacked,
                          NEW(&op->g->memory, value, states + stacked),
                          NEW(&op->g->memory, isobit_type, states)};
    for (int i = !is_scan; i < states; i++) {
        it.values[i] = input(op, !is_scan + i);
        it.declared_types[i] = binding_at(op, op->node->inputs, !is_scan + i).declared_type;
    }
    return it;
}

static void lower_iteration(void *work, value number, value *values) {
    const iteration *it = work;
    const invocation *op = it->op;
    const int *slots = it->body->inputs.at;
    if (!it->is_scan) bind_slot(op, *slots++, (binding){number, .declared_type = ISOBIT_I64});
    for (int i = 0; i < it->states; i++)
        bind_slot(op, slots[i], (binding){values[i], .declared_type = it->declared_types[i]});
    for (int i = it->states; it->is_scan && i < op->node->inputs.count; i++) {
        const value slice = isobit_take(op->g, scanned_input(op, it->states, i - it->states), 0, number);
        bind_slot(op, slots[i], (binding){slice, .declared_type = binding_at(op, op->node->inputs, i).declared_type});
    }
    isobit_lower_graph(op, it->body);
    for (int i = 0; i < it->states + it->stacked; i++) values[i] = result_of(op, it->body, i).x;
}

// The states are outputs too, but for a Loop's condition. A node may leave out its last outputs.
#define EACH_OUTPUT(i, it, end) for (int i = 0; i < imin((end) - !(it)->is_scan, (it)->op->node->outputs.count); i++)

static binding output_of(const iteration *it, int index) {
    index += !it->is_scan;
    return (binding){it->values[index],
                     .declared_type = index < it->states ? it->declared_types[index] : ISOBIT_ABSENT};
}

// Once computed data may end the loop, the outputs are kept up to date after every iteration.
static void assign_outputs(const iteration *it) {
    EACH_OUTPUT (i, it, it->states) assign(it->op->g, &it->op->outputs[i], output_of(it, i));
}

// Returns false if computed data ends the loop, whose outputs are then set.
static bool unroll(iteration *it, int64_t trips, bool is_conditional) {
    const invocation *op = it->op;
    graph *g = op->g;
    value **parts = NEW(&g->memory, value *, it->stacked);
    const int64_t outer_iterations = g->unrolled_iterations;
    if (!is_conditional) g->unrolled_iterations = mul_sat(outer_iterations, trips);
    if (g->unrolled_iterations > MAX_ITERATIONS)
        UNSUPPORTED(op, "it has more than the limit of %d iterations, with those of any loops around it",
                    MAX_ITERATIONS);
    int exit = -1;
    int64_t done = 0;
    for (; done < trips; done++) {
        if (is_conditional && !try_to_settle(g, it->values[0])) {
            if (it->stacked || trips > MAX_ITERATIONS)
                UNSUPPORTED(
                    op, "computed data ends the loop; expected it then to have a trip count, and no output that grows");
            if (exit < 0) exit = g->labels++;
            assign_outputs(it);
            skip_if(g, it->values[0], false, exit);
        } else if (is_conditional && !isobit_known_integer(op, "the condition", it->values[0])) {
            break;
        }
        lower_iteration(it, integer(g, done), it->values);
        for (int i = 0; i < it->stacked; i++) {
            int64_t count = done;
            PUSH(&g->memory, parts[i], count, unsqueezed(g, it->values[it->states + i], 0));
        }
    }
    g->unrolled_iterations = outer_iterations;
    if (done == 0 && it->stacked) UNSUPPORTED(op, "it has no iteration, so the shapes of its outputs are unknown");
    for (int i = 0; i < it->stacked; i++) it->values[it->states + i] = isobit_concat(g, parts[i], done, 0);
    if (exit < 0) return true;
    assign_outputs(it);
    place_label(g, exit);
    return false;
}

// A stream follows its time axis through straight-line code only.
static void iterate(iteration *it, int64_t trips, bool is_conditional) {
    const loop_request request = {trips, is_conditional ? 0 : NO_CONDITION, it->states, it->stacked, lower_iteration,
                                  it};
    if ((!it->op->stream && isobit_roll_loop(it->op->g, &request, it->values)) || unroll(it, trips, is_conditional))
        EACH_OUTPUT (i, it, it->states + it->stacked) it->op->outputs[i] = output_of(it, i);
}

static value lower_loop(graph *g, const invocation *op) {
    const int carried = (int)imax(op->node->inputs.count - 2, 0);
    const onnx_graph *body = subgraph(op, "body", 2 + carried, 1 + (int)imax(carried, op->node->outputs.count));
    const int64_t trips =
        is_present(optional_input(op, 0)) ? isobit_known_integer(op, "the trip count", input(op, 0)) : INT64_MAX;
    const bool is_conditional = is_present(optional_input(op, 1));
    if (!is_conditional && trips > MAX_ITERATIONS)
        UNSUPPORTED(op, "it has more than the limit of %d iterations", MAX_ITERATIONS);
    iteration it = start_iterating(op, body, false, 1 + carried);
    it.values[0] = is_conditional ? input(op, 1) : isobit_scalar(g, ISOBIT_BOOL, 1);
    it.declared_types[0] = it.values[0].type;
    iterate(&it, trips, is_conditional);
    return op->outputs[0].x;
}

static value lower_scan(graph *g, const invocation *op) {
    const int64_t scanned = required_int(op, "num_scan_inputs");
    CHECK(g, scanned >= 1 && scanned <= op->node->inputs.count,
          "num_scan_inputs is %" PRId64 "; expected 1 to the number of inputs", scanned);
    const int carried = op->node->inputs.count - (int)scanned;
    const onnx_graph *body = subgraph(op, "body", op->node->inputs.count, (int)imax(carried, op->node->outputs.count));
    const int64_t steps = scanned_input(op, carried, 0).shape[0];
    for (int i = 1; i < scanned; i++)
        CHECK(g, scanned_input(op, carried, i).shape[0] == steps, "its inputs have %" PRId64 " and %" PRId64 " steps",
              steps, scanned_input(op, carried, i).shape[0]);
    iteration it = start_iterating(op, body, true, carried);
    iterate(&it, steps, false);
    for (int i = 0; i < it.stacked; i++) {
        value *y = &op->outputs[carried + i].x;
        if (scan_option(op, "scan_output_directions", i)) *y = reversed(*y, 0);
        *y = moved(*y, 0, isobit_axis(op, scan_option(op, "scan_output_axes", i), y->rank));
    }
    return op->outputs[0].x;
}

const onnx_operator isobit_onnx_control[] = {
    {"If", lower_if, 1, ANY_NUMBER, .attributes = "then_branch else_branch"},
    {"Loop", lower_loop, ANY_NUMBER, ANY_NUMBER, .attributes = "body"},
    {"Scan", lower_scan, ANY_NUMBER, ANY_NUMBER,
     "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
     .oldest_opset = 9},
    {0},
};
