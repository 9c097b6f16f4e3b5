// Plans a network layer by layer, each on the persistent path or the general one. The two read each other's tapes.
#include "ops/recurrent/stack.h"
#include "gpu/copy.h"
#include "gpu/recurrent/pass.h"
#include "gpu/routines.h"

enum { CHUNK_ROWS = 1 << 14 };

// Each visit is one part of the plan.
typedef struct stack_planner {
    stack_visitor visitor;
    gpu_plan *plan;
    const stack_problem *problem;
    int64_t layer_bytes; // The most scratch that any one layer takes.
} stack_planner;

// Layers run one after another, so each starts its scratch at the same place.
static void restart_scratch(stack_planner *s) {
    s->layer_bytes = imax(s->layer_bytes, s->plan->scratch.used);
    s->plan->scratch = (arena){arena_position(&s->visitor.scratch), 0};
}

static isobit_status visit_layer(stack_visitor *visitor, const layer_problem *given) {
    stack_planner *s = (stack_planner *)visitor;
    gpu_plan *plan = s->plan;
    const bool backward = s->problem->backward;
    plan->part++;
    restart_scratch(s);
    if (given->unpacked) return isobit_gpu_plan_unpacked(plan, given, backward);

    layer_problem layer = *given;
    for (int side = 0; side < 2; side++)
        layer.weights[side] = packed_address(plan, &s->problem->network->weights, given->weights[side]);
    bool persistent = false;
    if (plan->driver->plan_persistent && !plan->independent)
        TRY(plan->driver->plan_persistent(plan, &layer, backward, &persistent));
    restart_scratch(s);
    if (persistent) return isobit_gpu_reserve_general_path(plan, &layer, backward); // See run_anywhere in routines.c.
    return backward ? isobit_gpu_plan_backward(plan, &layer) : isobit_gpu_plan_forward(plan, &layer);
}

static isobit_status visit_conversion(stack_visitor *visitor, const convert_problem *problem) {
    gpu_plan *plan = ((stack_planner *)visitor)->plan;
    plan->part++;
    return isobit_gpu_convert(plan, &problem->x, &problem->y);
}

isobit_status isobit_gpu_plan_stack(gpu_plan *plan, const stack_problem *problem) {
    stack_problem p = *problem;
    isobit_tensor *const tensors[] = {&p.x,
                                      &p.y,
                                      &p.run.initial.hidden,
                                      &p.run.initial.cell,
                                      &p.run.final.hidden,
                                      &p.run.final.cell,
                                      &p.run.tape,
                                      &p.run.attention};
    for (int i = 0; i < COUNT_OF(tensors); i++) *tensors[i] = bound(plan, tensors[i]);
    if (p.backward) p.dx = bound(plan, &p.dx), p.dattention = bound(plan, &p.dattention);

    stack_planner s = {{visit_layer, visit_conversion, CHUNK_ROWS, .scratch = plan->scratch}, plan, &p, 0};
    TRY(isobit_private_visit_stack(&p, &s.visitor));
    restart_scratch(&s);
    plan->scratch.used = s.visitor.scratch.used + s.layer_bytes;
    return ISOBIT_OK;
}
