#include "graph/program.h"
#include "core/os.h"
#include "graph/constants.h"
#include "graph/passes.h"

// Each step's plan, state and problem lie together, in the order of the steps.
static void plan_step(graph *g, program *p, const node *n, program_step *s) {
    const routine *how = n->primitive->routine;
    if (!s->plan) {
        isobit_plan *made = NEW(&p->memory, isobit_plan, 1);
        *made = (isobit_plan){g->context, .routine = how,
                              .state = isobit_pool_take(&p->memory, how != NULL, how ? how->state_bytes : 0)};
        made->problem = isobit_pool_take(&p->memory, 1, n->primitive->problem_bytes);
        *s = (program_step){how ? how->run : NULL, made, .trips = is_repeat(n) ? n->loop->trips : 0};
    }
    isobit_plan *plan = (isobit_plan *)s->plan;
    bind_problem((void *)plan->problem, n);
    g->on_failure->node = n->name;
    g->on_failure->op_type = n->op_type;
    if (how && how->plan) refuse_on_error(g->on_failure, how->plan(plan));
    g->on_failure->op_type = NULL;
    p->scratch_bytes = imax(p->scratch_bytes, plan->scratch_bytes);
}

static int label_of(const void *problem) { return ((const skip_problem *)problem)->label; }

static void optimise(graph *g) {
    static const struct {
        const char *name;
        void (*run)(graph *g);
    } passes[] = {{"constants", isobit_merge_constants}, {"copies", isobit_remove_copies},
                  {"gemms", isobit_merge_gemms},         {"maps", isobit_fuse_maps},
                  {"epilogues", isobit_fold_epilogues},  {"copies", isobit_remove_copies}};
    isobit_remove_dead_nodes(g);
    for (int i = 0; i < COUNT_OF(passes); i++)
        if (!skips_pass(g, passes[i].name)) passes[i].run(g);
    isobit_remove_dead_nodes(g);
}

int64_t isobit_compile(graph *g, program *p) {
    enum { STEP_COST = 256 }; // In operations, so that no iteration is free.
    optimise(g);
    p->count = 0; // It may have been compiled before, and refused.
    p->scratch_bytes = 0;
    p->store = g->store;
    p->tensor_bytes = isobit_plan_memory(g) + OVERREAD_BYTES;
    p->steps = NEW(&p->memory, program_step, g->node_count);
    p->descriptions = NEW(&p->memory, isobit_step, g->node_count);
    int *targets = NEW(&g->memory, int, g->labels);
    int64_t operations = 0;
    EACH_NODE (n, g) {
        if (n->primitive == &isobit_label_primitive) {
            targets[label_of(n->tensors)] = p->count;
            continue;
        }
        const int64_t trips = n->loop ? n->loop->trips : 1, own = mul_sat(n->operations, trips);
        operations = imin(operations + own + STEP_COST * (trips - 1), MAX_SIZE);
        if (operations > g->max_operations)
            UNSUPPORTED(g, "a run takes more than the limit of %" PRId64 " operations", g->max_operations);
        p->descriptions[p->count] =
            (isobit_step){n->name ? n->name : "", n->op_type ? n->op_type : "", n->primitive->name, own};
        plan_step(g, p, n, &p->steps[p->count]);
        if (is_repeat(n)) p->steps[p->count].target = p->count - (int)n->loop->nodes.count + 1;
        p->count++;
    }
    for (program_step *s = p->steps; s < p->steps + p->count; s++)
        if (!s->run && !s->trips) s->target = targets[label_of(s->plan->problem)];
    const int64_t bytes = p->tensor_bytes + p->scratch_bytes;
    isobit_pool_charge(&p->memory, bytes);
    return bytes;
}

void isobit_bind(graph *g, program *p, char *memory) {
    isobit_evaluate_needed(g);
    // This also maps the pages, which would otherwise fault in the first run.
    memset(memory, 0, (size_t)(p->tensor_bytes + p->scratch_bytes));
    p->scratch = memory + p->tensor_bytes;
    EACH_BUFFER (b, g) {
        if (b->is_variable) b->memory = memory + b->offset;
        if (b->storage) PUSH(&p->memory, p->constants, p->constant_count, b->storage);
        b->storage = NULL;
    }
    program_step *next = p->steps;
    EACH_NODE (n, g)
        if (n->primitive != &isobit_label_primitive) plan_step(g, p, n, next++);
}

static bool jumps(const program_step *s, int64_t *iteration) {
    if (s->trips) {
        *iteration = *iteration + 1 < s->trips ? *iteration + 1 : 0;
        return *iteration != 0;
    }
    const skip_problem *skip = s->plan->problem;
    return (*origin_of(&skip->condition) != 0) == skip->when;
}

isobit_status isobit_run_program(const program *p, double *seconds) {
    int64_t before = seconds ? isobit_os_nanoseconds() : 0, iteration = 0;
    for (int index = 0; index < p->count; index++) {
        const program_step *s = &p->steps[index];
        if (UNLIKELY(!s->run)) {
            if (jumps(s, &iteration)) index = s->target - 1;
            continue;
        }
        const isobit_status status = s->run(s->plan, p->scratch);
        if (UNLIKELY(status != ISOBIT_OK))
            return isobit_blame_node(status, p->descriptions[index].node, p->descriptions[index].op_type);
        if (!seconds) continue;
        const int64_t now = isobit_os_nanoseconds();
        seconds[index] += (double)(now - before) * 1e-9;
        before = now;
    }
    return ISOBIT_OK;
}

void isobit_release_program(program *p) {
    for (int index = 0; index < p->constant_count; index++) isobit_release_constant(p->store, p->constants[index]);
    isobit_pool_release(&p->memory);
}
