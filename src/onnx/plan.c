// Planning a runner: lowers the model for its inputs' shapes, and compiles it.
//
// Lowering may find that it needs an input's value, or that a state has another shape than was guessed. It then starts
// again with that knowledge.
#include "core/memory.h"
#include "core/os.h"
#include "core/threads.h"
#include "cpu/primitives/copy.h"
#include "graph/passes.h"
#include "onnx/inputs.h"
#include "onnx/streaming.h"
#include "onnx/weights.h"

typedef struct planner {
    failure *on_failure;
    isobit_runner *runner;
    const isobit_runner_options *options;
    bool binds;
    input_plan *inputs;
    uint64_t fixed;
    bool guessed_wrong;
    streamer stream;
    graph g;
    isobit_status status;
} planner;

static void prepare(void *work) {
    planner *p = work;
    isobit_runner *runner = p->runner;
    p->inputs = isobit_resolve_inputs(runner, p->options);
    runner->outputs = NEW(&runner->steps.memory, isobit_tensor, runner->model->main->outputs.count);
    runner->delays = NEW(&runner->steps.memory, int64_t, runner->model->main->outputs.count);
}

static dims shape_in_pass(const planner *p, const input_plan *own) {
    const int axis = own->time_axis;
    return axis < 0 ? own->shape : with_size(own->shape, axis, mul_sat(own->shape.at[axis], stretch_of(&p->stream)));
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
    value x = to->tensor = new_pinned(g, own->type, shape_in_pass(p, own));
    buffer_of(x)->is_common = own->is_common;
    if (own->time_axis >= 0 && p->stream.pass != REAL_CHUNK) isobit_set_time(x, own->time_axis, 0);
    buffer_of(x)->fixable_inputs = own->fixable;
    buffer_of(x)->is_computed = !own->fixable;
    if (!is_floating(own->type) && count_of(x) == 1) g->settings |= own->fixable;
    if (own->fixable & p->fixed) {
        void *elements = NEW(&p->runner->steps.memory, int64_t, ISOBIT_MAX_FIXED_ELEMENTS);
        const isobit_tensor copy = isobit_dense(elements, x.type, x.rank, x.shape);
        isobit_copy_tensor(&p->runner->context, &copy, own->given);
        x = isobit_literal(g, x.type, own->shape, to->fixed_value = elements);
    }
    return widened_binding(g, x);
}

static value bind_output(graph *g, const isobit_port *port, binding result) {
    CHECK(g, is_present(result.x), "nothing gives the output \"%s\"", port->name);
    const value y =
        new_pinned(g, result.x.type == ISOBIT_F32 && is_floating(port->type) ? port->type : result.declared_type,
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

// From a value of the graph to a tensor in the runner's memory.
static void bind_tensor(planner *p, isobit_tensor *x) {
    const buffer *b = buffer_of(*x);
    const dims streams = p->runner->streams && !b->is_common ? DIMS(p->runner->streams) : (dims){0};
    const dims shape = joined(&p->g, streams, dims_of(*x));
    *x = isobit_dense(b->memory, x->type, shape.rank, shape.at);
}

static void bind_memory(planner *p) {
    isobit_runner *runner = p->runner;
    pool *kept = &runner->steps.memory;
    void *memory = p->options->memory;
    release_memory(runner); // That of an earlier try.
    if (!memory)
        refuse_on_error(p->on_failure,
                        isobit_allocate(&runner->context.allocator, "a runner", runner->bytes, &runner->owned_memory));
    if (memory && p->options->memory_bytes < (uint64_t)runner->bytes)
        isobit_refuse(p->on_failure, ISOBIT_OUT_OF_MEMORY,
                      "the runner needs %" PRId64 " bytes of memory, and was given %zu", runner->bytes,
                      p->options->memory_bytes);
    isobit_drop_snapshots(runner->model);
    isobit_bind(&p->g, &runner->steps, aligned(memory ? memory : runner->owned_memory));
    for (int index = 0; index < runner->model->main->outputs.count; index++) bind_tensor(p, &runner->outputs[index]);
    for (int index = 0; index < runner->model->main->inputs.count; index++) {
        isobit_tensor *x = &runner->inputs[index].tensor;
        bind_tensor(p, x);
        const isobit_tensor *given = p->inputs[index].given;
        const bool has_value = given && given->data, is_state = runner->inputs[index].carried_from >= 0;
        if (has_value) isobit_copy_tensor(&runner->context, x, given);
        if (is_state) PUSH(kept, runner->states, runner->state_count, *x);
        runner->inputs[index].is_supplied = has_value || is_state || is_empty(*x);
    }
    for (int i = 0; i < p->stream.carried_count; i++) {
        PUSH(kept, runner->states, runner->state_count, p->stream.carried[i].state);
        bind_tensor(p, &runner->states[runner->state_count - 1]);
    }
}

// That of the first input which runs through time, or 0.
static int64_t chunk_length(const planner *p) {
    for (const input_plan *own = p->inputs; own < p->inputs + p->runner->model->main->inputs.count; own++)
        if (own->time_axis >= 0) return shape_in_pass(p, own).at[own->time_axis];
    return 0;
}

static void lower(planner *p) {
    isobit_runner *runner = p->runner;
    graph *g = &p->g;
    isobit_charge_planning(g,
                           64 * (int64_t)runner->model->slots); // A file can have this start again once for each state.
    const onnx_graph *main = runner->model->main;
    const invocation top = {g, p->on_failure, .slots = NEW(&g->memory, binding, runner->model->slots),
                            .stream = chunk_length(p) ? &p->stream : NULL};
    if (top.stream) isobit_start_chunk(top.stream, g, runner->model, chunk_length(p));
    for (int index = 0; index < main->inputs.count; index++)
        bind_slot(&top, main->inputs.at[index], bind_input(p, index));
    isobit_lower_graph(&top, main);
    for (int index = 0; index < main->outputs.count; index++) {
        binding result = binding_at(&top, main->outputs, index);
        if (top.stream) result.x = isobit_streamed_output(&top, main, index, result.x);
        if (top.stream) runner->delays[index] = imax(p->stream.outputs[index].delay, 0);
        runner->outputs[index] = bind_output(g, &runner->model->outputs[index], result);
    }
    for (int index = 0; index < main->inputs.count; index++)
        if (runner->inputs[index].carried_from >= 0) carry_state(p, index);
    if (top.stream) isobit_finish_chunk(top.stream, g);
}

static void lower_and_compile(void *work) {
    planner *p = work;
    lower(p);
    if (p->guessed_wrong || p->stream.pass != REAL_CHUNK) return;
    if (p->runner->streams) isobit_batch_streams(&p->g, p->runner->streams);
    p->runner->bytes = with_slack(isobit_compile(&p->g, &p->runner->steps));
    if (p->binds) bind_memory(p);
}

// Planning does floating-point arithmetic too, and so is a task.
static void plan_task(void *work, int index) {
    (void)index;
    planner *p = work;
    const isobit_model *model = p->runner->model;
    const pool empty = p->runner->steps.memory = (pool){p->on_failure, .limit = model->options.max_bytes};
    pool timings = empty;
    const streaming_pass first_pass = p->options->time_axis_count ? FIRST_PROBE : REAL_CHUNK;
    p->stream = (streamer){&timings, .pass = first_pass};
    p->status = isobit_catch_refusal(p->on_failure, prepare, p);
    for (bool again = p->status == ISOBIT_OK; again;) {
        p->g = (graph){p->on_failure,
                       empty,
                       &p->runner->context,
                       model->store,
                       model->options.precision,
                       model->options.max_operations,
                       isobit_private_environment("ISOBIT_SKIP_PASSES"),
                       .unrolled_iterations = 1,
                       .planning_operations = p->g.planning_operations};
        p->guessed_wrong = false;
        p->on_failure->op_type = NULL;
        p->status = isobit_catch_refusal(p->on_failure, lower_and_compile, p);
        if (p->status != ISOBIT_OK && p->status != ISOBIT_OUT_OF_MEMORY && !p->g.wanted_inputs)
            p->g.wanted_inputs = p->g.branching_inputs;
        const bool has_learned = p->guessed_wrong || p->g.wanted_inputs & ~p->fixed;
        again = has_learned || (p->status == ISOBIT_OK && p->stream.pass != REAL_CHUNK);
        p->stream.pass = has_learned || !again ? first_pass : p->stream.pass + 1;
        p->fixed |= p->g.wanted_inputs;
        isobit_release_graph(&p->g);
    }
    isobit_pool_release(&timings);
    p->stream.memory = NULL;
}

isobit_status isobit_plan_runner(isobit_runner *runner, const isobit_runner_options *options, bool binds) {
    failure on_failure = {.op_type = NULL};
    planner p = {&on_failure, runner, options, .binds = binds};
    isobit_run_tasks(&runner->context, 1, plan_task, &p);
    runner->steps.memory.on_failure = NULL;
    return p.status;
}
