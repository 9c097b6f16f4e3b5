// Plans that are kept, and get their memory from each run.
#include "gpu_suites.h"

static training_plans *new_plans(fixture *t) {
    training_plans *plans = take_memory(t, 1, sizeof *plans);
    *plans = (training_plans){.fixture = t};
    return plans;
}

// Moves each tensor's memory to the run's buffers, and leaves an isobit_buffer in its place.
static void defer(training_plans *plans, isobit_tensor *const *tensors, int count) {
    for (int i = 0; i < count; i++) {
        if (tensors[i]->type == ISOBIT_ABSENT) continue;
        int index = 0;
        while (index < plans->buffer_count && plans->buffers[index] != tensors[i]->data) index++;
        plans->buffer_count += index == plans->buffer_count;
        plans->buffers[index] = tensors[i]->data;
        tensors[i]->data = isobit_buffer(index);
    }
}

#define DEFER(plans, ...) defer(plans, (isobit_tensor *[]){__VA_ARGS__}, COUNT_OF(((isobit_tensor *[]){__VA_ARGS__})))

static training_plans *keep(training_plans *plans) {
    add_cleanup(plans->fixture, destroy_plan, plans->forward);
    add_cleanup(plans->fixture, destroy_plan, plans->backward);
    plans->scratch = take_on_device(plans->fixture, isobit_plan_scratch_size(plans->backward));
    return plans;
}

training_plans *plan_norm_training(const norm_fixture *n) {
    static const isobit_norm_kind kinds[] = {ISOBIT_LAYER_NORM, ISOBIT_RMS_NORM, ISOBIT_GROUP_NORM,
                                             ISOBIT_INSTANCE_NORM, ISOBIT_BATCH_NORM};
    fixture *t = n->fixture;
    training_plans *plans = new_plans(t);
    isobit_tensor x = n->x->view, y = n->y->view;
    isobit_norm norm = n->norm;
    isobit_norm_gradients d = n->gradients;
    DEFER(plans, &x, &y, &norm.weight, &norm.bias, &norm.mean, &norm.variance, &norm.statistics);
    DEFER(plans, &d.x, &d.y, &d.weight, &d.bias);
    CALL(t, isobit_norm_plan(t->context, kinds[n->config.kind], &norm, &x, &y, &plans->forward));
    CALL(t, isobit_norm_backward_plan(t->context, kinds[n->config.kind], &norm, &x, &d, &plans->backward));
    return keep(plans);
}

// The weights' gradients keep their own memory, so these plans have both kinds.
training_plans *plan_network_training(const network_fixture *n) {
    fixture *t = n->fixture;
    training_plans *plans = new_plans(t);
    isobit_tensor x = n->in[SEQUENCE]->view, y = n->out[SEQUENCE]->view;
    isobit_run run = n->run;
    isobit_network_gradients d = n->gradients;
    DEFER(plans, &x, &y, &run.initial.hidden, &run.initial.cell, &run.final.hidden, &run.final.cell, &run.tape);
    DEFER(plans, &d.x, &d.y, &d.initial.hidden, &d.initial.cell, &d.final.hidden, &d.final.cell);
    CALL(t, isobit_network_plan(t->context, n->network, &run, &x, &y, &plans->forward));
    CALL(t, isobit_network_backward_plan(t->context, n->network, &run, &x, &d, &plans->backward));
    return keep(plans);
}

// Forward takes the context's scratch, and backward is given its own.
void run_plans(const void *plans) {
    const training_plans *p = plans;
    CALL(p->fixture, isobit_plan_run(p->forward, p->buffers, NULL));
    CALL(p->fixture, isobit_plan_run(p->backward, p->buffers, p->scratch));
}

void expect_unaligned_refused(fixture *t, void *buffer) {
    const isobit_tensor x = isobit_vector(isobit_buffer(0), ISOBIT_F32, 1024);
    isobit_plan *plan;
    CALL(t, isobit_norm_plan(t->context, ISOBIT_LAYER_NORM, NULL, &x, &x, &plan));
    add_cleanup(t, destroy_plan, plan);
    expect_error(t, isobit_plan_run(plan, &buffer, NULL), ISOBIT_BAD_ARGUMENT, "aligned to 16 bytes");
}

// The plans are made for one fixture, and then run on its buffers and on those of another like it.
static void norm_on_two_sets(fixture *t, int index) {
    norm_fixture *first = set_up_training(t, index), *second = set_up_norm(t, first->config);
    second->norm.unbiased = first->norm.unbiased;
    training_plans *plans = plan_norm_training(first);
    expect_unwritten(t, first->y);
    run_plans(plans);
    verify_norm(first);
    memcpy(plans->buffers, plan_norm_training(second)->buffers, sizeof plans->buffers);
    run_plans(plans);
    verify_norm(second);
}

// The wider layers take a launch or two for each step, which a plan lists once and repeats.
static void network(fixture *t, int index) {
    const isobit_cell cell = index % 2 ? ISOBIT_GRU_RESET_FIRST : ISOBIT_LSTM;
    network_config c = {isobit_network_defaults(cell, 5, index < 2 ? 9 : 530),
                        6,
                        index < 4 ? 3 : 40,
                        .bias = true,
                        .initial = true,
                        .ragged = index % 3 == 2,
                        .backward = true,
                        .sampled = index >= 4};
    c.options.layers = index < 2 ? 2 : 1;
    const network_fixture *n = set_up_network(t, c);
    const training_plans *plans = plan_network_training(n);
    for (int run = 0; run < 2; run++) run_plans(plans);
    verify_network(n);
}

const test_case gpu_plan_cases[] = {
    {"plan of a norm on two sets of buffers", norm_on_two_sets, TRAINING_RECIPES, false},
    {"plan of a network", network, 6, false},
    {0},
};
