// Planning a runner: settles the inputs' shapes, lowers the model, and compiles it.
//
// Lowering may find that it needs an input's value, or that a state has another shape than was guessed. It then starts
// again with that knowledge.
#include "core/memory.h"
#include "core/threads.h"
#include "cpu/elementwise/convert.h"
#include "onnx/operators.h"
#include "onnx/runner.h"

typedef struct input_plan {
    const isobit_tensor *given;
    isobit_type type;
    dims shape;
    bool is_guess;    // A state's shape, where the file leaves sizes open.
    uint64_t fixable; // Its bit among the inputs that can be fixed, or 0.
} input_plan;

typedef struct planner {
    failure *on_failure;
    isobit_runner *runner;
    const isobit_runner_options *options;
    bool binds;
    input_plan *inputs;
    uint64_t fixed;
    bool guessed_wrong;
    graph g;
    isobit_status status;
} planner;

static void take_feed(planner *p, const isobit_feed *feed) {
    int index;
    pass_on(p->on_failure, isobit_find_port(p->runner->model, false, feed->name, &index));
    const isobit_port *port = &p->runner->model->inputs[index];
    const isobit_tensor *x = &feed->tensor;
    const checker check = {&p->runner->context, x->data ? POINTERS : NO_POINTERS};
    pass_on(p->on_failure, isobit_check_arguments(&check, &(argument){port->name, x, READ, 0}, 1));
    CHECK(p, !p->inputs[index].given, "the input \"%s\" is given twice", port->name);
    if (port->type && x->type != port->type)
        isobit_refuse(p->on_failure, ISOBIT_BAD_TYPE, "the input \"%s\" is %s; expected %s", port->name,
                      isobit_type_name(x->type), isobit_type_name(port->type));
    bool fits = port->rank < 0 || port->rank == x->rank;
    for (int axis = 0; axis < port->rank; axis++) fits &= port->shape[axis] < 0 || port->shape[axis] == x->shape[axis];
    CHECK(p, fits, "the input \"%s\" has shape %s; expected %s, where -1 is any size", port->name, SHAPE_TEXT(*x),
          SHAPE_TEXT(*port));
    p->inputs[index] = (input_plan){x, x->type, .shape = dims_of(*x)};
}

// That of an axis with the same name among the given inputs, or −1.
static int64_t named_size(const planner *p, const char *name) {
    const isobit_model *model = p->runner->model;
    for (int index = 0; name && index < model->main->inputs.count; index++)
        for (int axis = 0; p->inputs[index].given && axis < model->inputs[index].rank; axis++)
            if (model->inputs[index].axis_names[axis] == name) return p->inputs[index].shape.at[axis];
    return -1;
}

static void take_declared_shape(planner *p, int index) {
    const isobit_port *port = &p->runner->model->inputs[index];
    input_plan *own = &p->inputs[index];
    const bool is_state = p->runner->inputs[index].carried_from >= 0;
    CHECK(p, port->type && port->rank >= 0,
          "the input \"%s\" is not given, and the file does not declare its type and rank", port->name);
    *own = (input_plan){.type = port->type, .shape.rank = port->rank};
    for (int axis = 0; axis < port->rank; axis++) {
        const int64_t size = port->shape[axis] >= 0 ? port->shape[axis] : named_size(p, port->axis_names[axis]);
        CHECK(p, size >= 0 || is_state, "the input \"%s\" is not given, and the file leaves its shape open: %s",
              port->name, SHAPE_TEXT(*port));
        own->shape.at[axis] = size < 0 ? 1 : size;
        own->is_guess |= size < 0;
    }
}

static void settle_inputs(void *work) {
    planner *p = work;
    isobit_runner *runner = p->runner;
    const int count = runner->model->main->inputs.count;
    p->inputs = NEW(&runner->steps.memory, input_plan, count);
    runner->inputs = NEW(&runner->steps.memory, runner_input, count);
    runner->outputs = NEW(&runner->steps.memory, isobit_tensor, runner->model->main->outputs.count);
    for (int index = 0; index < count; index++) runner->inputs[index].carried_from = -1;
    for (int i = 0; i < p->options->state_count; i++) {
        const isobit_carried_state *state = &p->options->states[i];
        int index;
        pass_on(p->on_failure, isobit_find_port(runner->model, false, state->input, &index));
        CHECK(p, runner->inputs[index].carried_from < 0, "the state \"%s\" is given twice", state->input);
        pass_on(p->on_failure,
                isobit_find_port(runner->model, true, state->output, &runner->inputs[index].carried_from));
    }
    for (int i = 0; i < p->options->input_count; i++) take_feed(p, &p->options->inputs[i]);
    uint64_t next_bit = 1;
    for (int index = 0; index < count; index++) {
        input_plan *own = &p->inputs[index];
        if (!own->given) take_declared_shape(p, index);
        const bool has_value = own->given && (own->given->data || is_empty(*own->given));
        if (!has_value || count_of(*own->given) > MAX_FIXED_ELEMENTS || runner->inputs[index].carried_from >= 0)
            continue;
        own->fixable = next_bit;
        next_bit <<= 1;
    }
}

static value new_pinned(graph *g, isobit_type type, dims shape) {
    const value x = isobit_new_value(g, type, shape);
    buffer_of(x)->is_variable = buffer_of(x)->is_pinned = true;
    return x;
}

static binding bind_input(planner *p, int index) {
    graph *g = &p->g;
    const input_plan *own = &p->inputs[index];
    runner_input *to = &p->runner->inputs[index];
    value x = to->tensor = new_pinned(g, own->type, own->shape);
    buffer_of(x)->fixable_inputs = own->fixable;
    buffer_of(x)->is_computed = !own->fixable;
    if (own->fixable & p->fixed) {
        void *elements = NEW(&p->runner->steps.memory, int64_t, MAX_FIXED_ELEMENTS);
        const isobit_tensor copy = isobit_dense(elements, x.type, x.rank, x.shape);
        isobit_copy_tensor(&p->runner->context, &copy, own->given);
        x = isobit_literal(g, x.type, own->shape, to->fixed_value = elements);
    }
    return (binding){isobit_type_size(x.type) == 2 ? isobit_cast(g, x, ISOBIT_F32) : x, x.type};
}

static value bind_output(graph *g, const isobit_port *port, binding result) {
    CHECK(g, is_present(result.x), "nothing gives the output \"%s\"", port->name);
    const bool is_floating = port->type >= ISOBIT_F32 && port->type <= ISOBIT_F16;
    const value y = new_pinned(g, result.x.type == ISOBIT_F32 && is_floating ? port->type : result.declared_type,
                               dims_of(result.x));
    isobit_copy(g, y, result.x);
    return y;
}

static void carry_state(planner *p, int index) {
    const isobit_runner *runner = p->runner;
    const runner_input *state = &runner->inputs[index];
    const value next = runner->outputs[state->carried_from];
    input_plan *own = &p->inputs[index];
    const bool fits = next.type == own->type && same_dims(dims_of(next), own->shape);
    if (!fits && own->is_guess && next.rank == own->shape.rank) {
        own->shape = dims_of(next);
        own->is_guess = false;
        p->guessed_wrong = true;
        return;
    }
    CHECK(p, fits || p->guessed_wrong, "the state \"%s\" is %s %s, but the output \"%s\" is %s %s",
          runner->model->inputs[index].name, isobit_type_name(own->type), DIMS_TEXT(own->shape),
          runner->model->outputs[state->carried_from].name, isobit_type_name(next.type), SHAPE_TEXT(next));
    buffer_of(state->tensor)->is_overwritten = true;
    if (fits) isobit_copy(&p->g, state->tensor, next);
}

static void bind_memory(planner *p) {
    isobit_runner *runner = p->runner;
    void *memory = p->options->memory;
    if (!memory)
        pass_on(p->on_failure,
                isobit_allocate(&runner->context.allocator, "a runner", runner->bytes, &runner->owned_memory));
    if (memory && p->options->memory_bytes < (uint64_t)runner->bytes)
        isobit_refuse(p->on_failure, ISOBIT_OUT_OF_MEMORY,
                      "the runner needs %" PRId64 " bytes of memory, and was given %zu", runner->bytes,
                      p->options->memory_bytes);
    isobit_bind(&p->g, &runner->steps, aligned(memory ? memory : runner->owned_memory));
    for (int index = 0; index < runner->model->main->outputs.count; index++)
        runner->outputs[index].data = buffer_of(runner->outputs[index])->memory;
    for (int index = 0; index < runner->model->main->inputs.count; index++) {
        isobit_tensor *x = &runner->inputs[index].tensor;
        x->data = buffer_of(*x)->memory;
        if (p->inputs[index].given && p->inputs[index].given->data)
            isobit_copy_tensor(&runner->context, x, p->inputs[index].given);
    }
}

static void lower_and_compile(void *work) {
    planner *p = work;
    isobit_runner *runner = p->runner;
    graph *g = &p->g;
    const onnx_graph *main = runner->model->main;
    isobit_spend(g, 64 * (int64_t)runner->model->slots); // A file can have this start again once for each state.
    const invocation top = {g, p->on_failure, .slots = NEW(&g->memory, binding, runner->model->slots)};
    for (int index = 0; index < main->inputs.count; index++)
        bind_slot(&top, main->inputs.at[index], bind_input(p, index));
    isobit_lower_graph(&top, main);
    for (int index = 0; index < main->outputs.count; index++)
        runner->outputs[index] = bind_output(g, &runner->model->outputs[index], binding_at(&top, main->outputs, index));
    for (int index = 0; index < main->inputs.count; index++)
        if (runner->inputs[index].carried_from >= 0) carry_state(p, index);
    if (p->guessed_wrong) return;
    runner->bytes = with_slack(isobit_compile(g, &runner->steps));
    if (p->binds) bind_memory(p);
}

// Planning does floating-point arithmetic too, and so is a task.
static void plan_task(void *work, int index) {
    (void)index;
    planner *p = work;
    const isobit_model *model = p->runner->model;
    const pool empty = p->runner->steps.memory = (pool){p->on_failure, .limit = model->options.max_bytes};
    p->status = isobit_attempt(p->on_failure, settle_inputs, p);
    int64_t spent = 0;
    for (bool again = p->status == ISOBIT_OK; again;) {
        p->g = (graph){p->on_failure,
                       empty,
                       &p->runner->context,
                       model->store,
                       model->options.precision,
                       model->options.max_operations,
                       .planning_operations = spent};
        p->guessed_wrong = false;
        p->on_failure->op_type = NULL;
        p->status = isobit_attempt(p->on_failure, lower_and_compile, p);
        again = p->guessed_wrong || p->g.wanted_inputs & ~p->fixed;
        p->fixed |= p->g.wanted_inputs;
        spent = p->g.planning_operations;
        isobit_release_graph(&p->g);
    }
}

isobit_status isobit_plan_runner(isobit_runner *runner, const isobit_runner_options *options, bool binds) {
    failure on_failure = {.op_type = NULL};
    planner p = {&on_failure, runner, options, .binds = binds};
    isobit_run_tasks(&runner->context, 1, plan_task, &p);
    runner->steps.memory.on_failure = NULL;
    return p.status;
}
