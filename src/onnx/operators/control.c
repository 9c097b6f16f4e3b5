// If, Loop and Scan. A condition that planning knows picks its branch, and loops are unrolled, so their bodies fold and
// fuse like any other nodes. A condition on computed data becomes a skip over some steps.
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

// Whether planning can know it, perhaps by fixing a setting such as a sample rate.
static bool is_settled(value condition) { return is_constant(condition) || !buffer_of(condition)->is_computed; }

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
    const bool settled = is_settled(condition);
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

// What Loop and Scan share: values that are carried from one iteration to the next, and outputs that are stacked.
typedef struct iteration {
    const onnx_graph *body;
    int first_input, first_output; // Of the carried values, among the body's.
    int carried_count, stacked_count;
    binding *carried;
    value **stacked; // For each such output, its value in each iteration.
    int64_t done;
} iteration;

static iteration start_iterating(const invocation *op, const onnx_graph *body, int first_input, int first_output,
                                 int carried) {
    iteration it = {body, first_input, first_output, carried,
                    .stacked_count = (int)imax(op->node->outputs.count - carried, 0)};
    it.carried = NEW(&op->g->memory, binding, carried);
    it.stacked = NEW(&op->g->memory, value *, it.stacked_count);
    for (int i = 0; i < carried; i++)
        it.carried[i] = (binding){input(op, first_input + i),
                                  .declared_type = binding_at(op, op->node->inputs, first_input + i).declared_type};
    return it;
}

static void iterate(const invocation *op, iteration *it) {
    for (int i = 0; i < it->carried_count; i++) bind_slot(op, it->body->inputs.at[it->first_input + i], it->carried[i]);
    isobit_lower_graph(op, it->body);
    for (int i = 0; i < it->carried_count; i++) it->carried[i] = result_of(op, it->body, it->first_output + i);
    for (int i = 0; i < it->stacked_count; i++) {
        int64_t count = it->done;
        PUSH(&op->g->memory, it->stacked[i], count,
             unsqueezed(op->g, result_of(op, it->body, it->first_output + it->carried_count + i).x, 0));
    }
    it->done++;
}

static int carried_outputs(const invocation *op, const iteration *it) {
    return (int)imin(it->carried_count, op->node->outputs.count);
}

static void finish_iterating(const invocation *op, const iteration *it) {
    if (it->done == 0 && it->stacked_count)
        UNSUPPORTED(op, "it has no iteration, so the shapes of its outputs are unknown");
    for (int i = 0; i < carried_outputs(op, it); i++) op->outputs[i] = it->carried[i];
    for (int i = 0; i < it->stacked_count; i++)
        op->outputs[it->carried_count + i].x = isobit_concat(op->g, it->stacked[i], it->done, 0);
}

static value lower_loop(graph *g, const invocation *op) {
    const int carried = (int)imax(op->node->inputs.count - 2, 0);
    const onnx_graph *body = subgraph(op, "body", 2 + carried, 1 + (int)imax(carried, op->node->outputs.count));
    const int64_t trips =
        is_present(optional_input(op, 0)) ? isobit_known_integer(op, "the trip count", input(op, 0)) : INT64_MAX;
    const bool is_conditional = is_present(optional_input(op, 1));
    value condition = is_conditional ? input(op, 1) : isobit_scalar(g, ISOBIT_BOOL, 1);
    if (!is_conditional && trips > MAX_NODES) UNSUPPORTED(op, "it has more than the limit of %d iterations", MAX_NODES);
    iteration it = start_iterating(op, body, 2, 1, carried);
    int exit = -1; // Once computed data may end the loop, the outputs are kept up to date after every iteration.
    while (it.done < trips) {
        if (is_conditional && is_settled(condition) && !isobit_known_integer(op, "the condition", condition)) break;
        if (is_conditional && !is_settled(condition)) {
            if (it.stacked_count || trips > MAX_NODES)
                UNSUPPORTED(
                    op, "computed data ends the loop; expected it then to have a trip count, and no output that grows");
            if (exit < 0) exit = g->labels++;
            for (int i = 0; i < carried_outputs(op, &it); i++) assign(g, &op->outputs[i], it.carried[i]);
            skip_if(g, condition, false, exit);
        }
        bind_slot(op, body->inputs.at[0], (binding){integer(g, it.done), .declared_type = ISOBIT_I64});
        bind_slot(op, body->inputs.at[1], (binding){condition, .declared_type = condition.type});
        iterate(op, &it);
        condition = result_of(op, body, 0).x;
    }
    if (exit < 0) finish_iterating(op, &it);
    for (int i = 0; exit >= 0 && i < carried_outputs(op, &it); i++) assign(g, &op->outputs[i], it.carried[i]);
    if (exit >= 0) place_label(g, exit);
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

static value lower_scan(graph *g, const invocation *op) {
    const int64_t scanned = required_int(op, "num_scan_inputs");
    CHECK(g, scanned >= 1 && scanned <= op->node->inputs.count,
          "num_scan_inputs is %" PRId64 "; expected 1 to the number of inputs", scanned);
    const int carried = op->node->inputs.count - (int)scanned;
    const onnx_graph *body = subgraph(op, "body", op->node->inputs.count, (int)imax(carried, op->node->outputs.count));
    const int64_t steps = scanned_input(op, carried, 0).shape[0];
    iteration it = start_iterating(op, body, 0, 0, carried);
    while (it.done < steps) {
        for (int i = 0; i < scanned; i++) {
            const value x = scanned_input(op, carried, i);
            CHECK(g, x.shape[0] == steps, "its inputs have %" PRId64 " and %" PRId64 " steps", steps, x.shape[0]);
            bind_slot(op, body->inputs.at[carried + i],
                      (binding){selected(x, 0, it.done),
                                .declared_type = binding_at(op, op->node->inputs, carried + i).declared_type});
        }
        iterate(op, &it);
    }
    finish_iterating(op, &it);
    for (int i = 0; i < it.stacked_count; i++) {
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
