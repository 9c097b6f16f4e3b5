// A whole network on a CPU: a plan for its first layer, and one for all the deeper ones.
#include "ops/recurrent/stack.h"
#include "core/backend.h"
#include "cpu/primitives/copy.h"
#include "cpu/recurrent/passes.h"

enum { CHUNK_ROWS = 1024 };

typedef struct stack_plan {
    layer_plan first, deeper;
} stack_plan;

typedef struct stack_job {
    stack_visitor visitor;
    const isobit_plan *plan;
    int64_t planned_steps; // The most of any chunk so far.
} stack_job;

static layer_plan *plan_of(const stack_job *job, const layer_problem *layer) {
    const stack_problem *problem = job->plan->problem;
    stack_plan *plans = job->plan->state;
    return layer->spec == &problem->network->first ? &plans->first : &plans->deeper;
}

// Of the first and the last chunk, the longer one's plan serves all.
static isobit_status plan_layer(stack_visitor *visitor, const layer_problem *layer) {
    stack_job *job = (stack_job *)visitor;
    const stack_problem *problem = job->plan->problem;
    if (layer->steps < job->planned_steps) return ISOBIT_OK;
    job->planned_steps = layer->steps;
    *plan_of(job, layer) = (problem->backward ? isobit_plan_backward : isobit_plan_forward)(job->plan->context, layer);
    return ISOBIT_OK;
}

static isobit_status plan_conversion(stack_visitor *visitor, const convert_problem *problem) {
    (void)visitor, (void)problem;
    return ISOBIT_OK;
}

static int64_t scratch_of(const layer_plan *plan) { return mul_sat(plan->task_bytes, task_count(plan)); }

static isobit_status plan_stack(isobit_plan *plan) {
    stack_plan *plans = plan->state;
    stack_job job = {{plan_layer, plan_conversion, CHUNK_ROWS, .skips_repeats = true}, plan, 0};
    plans->deeper = (layer_plan){0};
    TRY(isobit_private_visit_stack(plan->problem, &job.visitor));
    plan->scratch_bytes = job.visitor.scratch.used + imax(scratch_of(&plans->first), scratch_of(&plans->deeper));
    return ISOBIT_OK;
}

static isobit_status run_layer(stack_visitor *visitor, const layer_problem *layer) {
    const stack_job *job = (const stack_job *)visitor;
    const stack_problem *problem = job->plan->problem;
    (problem->backward ? isobit_run_backward : isobit_run_forward)(job->plan->context, layer, plan_of(job, layer),
                                                                   arena_position(&visitor->scratch));
    return ISOBIT_OK;
}

static isobit_status run_conversion(stack_visitor *visitor, const convert_problem *problem) {
    isobit_copy_tensor(((const stack_job *)visitor)->plan->context, &problem->y, &problem->x);
    return ISOBIT_OK;
}

static isobit_status run_stack(const isobit_plan *plan, char *scratch) {
    stack_job job = {{run_layer, run_conversion, CHUNK_ROWS, .scratch = {scratch, 0}}, plan, 0};
    return isobit_private_visit_stack(plan->problem, &job.visitor);
}

const routine isobit_cpu_stack = {&isobit_stack_operation, sizeof(stack_plan), plan_stack, .run = run_stack};
const routine isobit_cpu_stack_backward = {&isobit_stack_backward_operation, sizeof(stack_plan), plan_stack,
                                           .run = run_stack};
