#include "bench/job.h"

static double flops_of(const network_fixture *n) {
    const network_config *c = &n->config;
    const isobit_network_options *o = &c->options;
    int64_t rows = n->lengths ? 0 : c->steps * c->batch;
    for (int64_t row = 0; n->lengths && row < c->batch; row++) rows += n->lengths[row];
    const int64_t weights = directions_of(o) * o->units * gates_of(o->cell) * (o->inputs + o->units);
    return 2 * (double)(rows * weights) * (c->backward ? 3 : 1);
}

static void make_plans(fixture *t, job *j) {
    isobit_plan **plan = j->plans;
    CALL(t, j->norm     ? (j->of->norm.backward ? plan_norm_backward : plan_norm)(j->norm, plan)
            : j->lrn    ? plan_lrn(j->lrn, plan)
            : j->linear ? plan_linear(j->linear, plan)
                        : plan_network(j->network, plan));
    add_cleanup(t, destroy_plan, *plan);
    size_t bytes = isobit_plan_scratch_size(*plan);
    if (j->network && j->of->network.backward) {
        CALL(t, plan_network_backward(j->network, ++plan));
        add_cleanup(t, destroy_plan, *plan);
        bytes = (size_t)imax((int64_t)bytes, (int64_t)isobit_plan_scratch_size(*plan));
    }
    j->scratch = take_on_device(t, bytes);
}

job set_up_job(fixture *t, const workload *of) {
    job made = {.of = of};
    if (of->family == NORM) {
        made.norm = set_up_norm(t, of->norm);
        made.copied_bytes = (double)made.norm->x->bytes * (of->norm.backward ? 1.5 : 1);
    } else if (of->family == LRN) {
        made.lrn = set_up_lrn(t, of->lrn);
        made.copied_bytes = (double)made.lrn->x->bytes * (of->lrn.backward ? 1.5 : 1);
    } else if (of->family == LINEAR) {
        made.linear = set_up_linear(t, of->linear);
        made.flops = 2 * (double)(made.linear->x->count * of->linear.outputs);
    } else if (of->family == BF16_MATH) {
        made.bf16 = set_up_bf16(t, of->bf16);
        const double read = (double)made.bf16->operands[0]->bytes * isobit_bf16_function_operands(of->bf16.function);
        made.copied_bytes = (read + (double)made.bf16->result->bytes) / 2;
    } else {
        made.network = set_up_network(t, of->network);
        made.flops = flops_of(made.network);
    }
    if (of->planned) make_plans(t, &made);
    return made;
}

// That a plan gives the bits of the plain call is tested elsewhere.
void check_job(fixture *t, const job *prepared) {
    if (prepared->norm) check_norm(prepared->norm);
    if (prepared->lrn) check_lrn(prepared->lrn);
    if (prepared->bf16) check_bf16(prepared->bf16);
    if (prepared->linear) check_linear(prepared->linear);
    if (prepared->network) check_network(prepared->network);
    for (int i = 0; i < COUNT_OF(prepared->plans) && prepared->plans[i]; i++)
        CALL(t, isobit_plan_run(prepared->plans[i], NULL, prepared->scratch));
}

// check_job has seen these calls succeed.
void run_job(void *prepared) {
    const job *j = prepared;
    for (int i = 0; i < COUNT_OF(j->plans) && j->plans[i]; i++) isobit_plan_run(j->plans[i], NULL, j->scratch);
    if (j->plans[0]) return;
    if (j->norm) (j->of->norm.backward ? run_norm_backward : run_norm)(j->norm);
    if (j->lrn) run_lrn(j->lrn);
    if (j->linear) run_linear(j->linear);
    if (j->bf16) run_bf16(j->bf16);
    if (j->network) run_network(j->network);
    if (j->network && j->of->network.backward) run_network_backward(j->network);
}
