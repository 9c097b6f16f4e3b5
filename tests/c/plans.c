// Plans: that they give the bits of the plain call, keep what they need, and refuse what they must.
#include "allocations.h"
#include "plan_subjects.h"

typedef struct plans {
    isobit_plan *of[MAX_PASSES];
    int count;
} plans;

static plans plan_passes(fixture *t, const subject *s) {
    plans made = {.count = s->passes};
    for (int pass = 0; pass < s->passes; pass++) {
        CALL(t, plan_pass(s, pass, &made.of[pass]));
        add_cleanup(t, destroy_plan, made.of[pass]);
    }
    return made;
}

// The plans are left with nothing of the caller's to rely on.
static plans plan_with_placeholders(fixture *t, int index, bool large) {
    const subject *model = set_up_subject(t, index, large);
    use_placeholders(model);
    const plans made = plan_passes(t, model);
    overwrite_arguments(model);
    return made;
}

static void **buffers_of(fixture *t, const subject *s) {
    void **buffers = take_memory(t, s->array_count, sizeof *buffers);
    for (int i = 0; i < s->array_count; i++) buffers[i] = s->arrays[i]->host;
    return buffers;
}

// Exactly as much as the plan asks for, and so with any alignment, up against a page that faults.
static void *scratch_for(fixture *t, const isobit_plan *plan) {
    const size_t bytes = isobit_plan_scratch_size(plan);
    return memset(take_guarded(t, bytes), POISON, bytes);
}

static void run_plans(fixture *t, plans all, void *const *buffers, bool own_scratch) {
    for (int pass = 0; pass < all.count; pass++)
        CALL(t, isobit_plan_run(all.of[pass], buffers, own_scratch ? scratch_for(t, all.of[pass]) : NULL));
}

// Makes the plain calls on `plain`. The tape is left out, since its padding may hold anything.
static void expect_like_plain_calls(fixture *t, const subject *planned, const subject *plain) {
    for (int pass = 0; pass < plain->passes; pass++) CALL(t, run_pass(plain, pass));
    for (int i = 0; i < plain->array_count; i++)
        EXPECT(t,
               (plain->network && plain->arrays[i] == plain->network->tape) ||
                   memcmp(planned->arrays[i]->host, plain->arrays[i]->host, plain->arrays[i]->bytes) == 0,
               "after the plan, buffer %d differs from what the plain call left", i);
}

static const subject *with_scaled_x(fixture *t, const subject *s, double factor) {
    for (int64_t i = 0; i < s->arrays[0]->count; i++) s->arrays[0]->values[i] *= factor;
    store(t, s->arrays[0]);
    return s;
}

// One run has its own scratch, and one the context's. Each has new buffers, with other values in them.
static void expect_plans_to_work(fixture *t, plans all, int index, bool large) {
    for (int run = 0; run < 2; run++) {
        const subject *planned = with_scaled_x(t, set_up_subject(t, index, large), 0.5 + run);
        run_plans(t, all, buffers_of(t, planned), run == 0);
        expect_like_plain_calls(t, planned, with_scaled_x(t, set_up_subject(t, index, large), 0.5 + run));
    }
}

static void placeholders(fixture *t, int index) {
    expect_plans_to_work(t, plan_with_placeholders(t, index, false), index, false);
}

static void pointers(fixture *t, int index) {
    const subject *planned = set_up_subject(t, index, false);
    const plans all = plan_passes(t, planned);
    overwrite_arguments(planned);
    run_plans(t, all, NULL, one_in(t, 2));
    expect_like_plain_calls(t, planned, set_up_subject(t, index, false));
}

static void no_context(fixture *t, int index) {
    t->context = NULL;
    placeholders(t, index);
}

static void run_in_turn(void *user, int count, isobit_task task, void *work) {
    *(bool *)user |= count > 1;
    for (int index = 0; index < count; index++) task(work, index);
}

// The scratch was sized for the threads that the context had then.
static void other_threads(fixture *t, int index) {
    const bool fewer = index % 2;
    bool *was_split = take_memory(t, 1, sizeof *was_split);
    isobit_context_options options = isobit_context_defaults();
    options.threads = fewer ? 3 : 1;
    options.parallel_for = (isobit_parallel_for){run_in_turn, was_split};
    replace_context(t, &options);
    const plans all = plan_with_placeholders(t, index / 2, true);
    CALL(t, isobit_context_set_threads(t->context, fewer ? 1 : 4));
    expect_plans_to_work(t, all, index / 2, true);
    EXPECT(t, fewer || *was_split, "no call had enough work for two threads");
}

static void new_weights(fixture *t, int cell) {
    const network_fixture *n = set_up_network(t, small_network(cell, 3, 2));
    isobit_plan *plan;
    CALL(t, plan_network(n, &plan));
    add_cleanup(t, destroy_plan, plan);
    fill(t, n->weights->of[RECURRENT_MATRIX], VALUES(0.25, -0.5, 0.125));
    load_weights(n);
    CALL(t, isobit_plan_run(plan, NULL, NULL));
    verify_network(n);
}

static void no_allocation(fixture *t, int index) {
    require_counting(t);
    replace_context(t, NULL);
    if (index / OPERATORS % 2) t->context = NULL;
    const plans all = plan_with_placeholders(t, index, false);
    void **buffers = buffers_of(t, set_up_subject(t, index, false));
    for (int pass = 0; pass < all.count; pass++) {
        void *scratch = scratch_for(t, all.of[pass]);
        start_counting(0);
        const isobit_status status = isobit_plan_run(all.of[pass], buffers, scratch);
        const int made = stop_counting().made;
        EXPECT(t, status == ISOBIT_OK && made == 0, "a run gave status %d, and made %d allocations", status, made);
    }
}

static void fail_each_allocation(fixture *t, const subject *s, int pass) {
    for (int failing = 1;; failing++) {
        isobit_plan *plan = NULL;
        start_counting(failing);
        const isobit_status status = plan_pass(s, pass, &plan);
        const bool given = plan;
        isobit_plan_destroy(plan);
        const allocation_count count = stop_counting();
        EXPECT(t, count.live == 0, "when allocation %d failed, %d blocks leaked", failing, count.live);
        EXPECT(t, given == (failing > count.made) && count.made > 0,
               "when allocation %d of %d failed, there was %s plan", failing, count.made, given ? "a" : "no");
        if (given) return;
        expect_error(t, status, ISOBIT_OUT_OF_MEMORY, "out of memory");
    }
}

static void each_allocation_fails(fixture *t, int index) {
    require_counting(t);
    const subject *s = set_up_subject(t, index, false);
    use_placeholders(s);
    for (int pass = 0; pass < s->passes; pass++) fail_each_allocation(t, s, pass);
}

static void misuse(fixture *t, int index) {
    const subject *s = set_up_subject(t, index, false);
    const uint64_t before = checksum(s->arrays, s->array_count);
    use_placeholders(s);
    const plans all = plan_passes(t, s);
    void **buffers = buffers_of(t, s);
    buffers[0] = NULL;
    expect_error(t, isobit_plan_run(all.of[0], buffers, NULL), ISOBIT_BAD_ARGUMENT, "buffers[0] is NULL");
    expect_error(t, isobit_plan_run(all.of[0], NULL, NULL), ISOBIT_BAD_ARGUMENT, "is NULL; expected memory");
    expect_error(t, isobit_plan_run(NULL, buffers, NULL), ISOBIT_BAD_ARGUMENT, "plan is NULL");
    for (int pass = 0; pass < s->passes; pass++) {
        expect_error(t, run_pass(s, pass), ISOBIT_BAD_ARGUMENT, "isobit_buffer");
        expect_error(t, plan_pass(s, pass, NULL), ISOBIT_BAD_ARGUMENT, "plan is NULL");
    }

    isobit_plan *plan;
    s->arrays[0]->view.data = isobit_buffer(ISOBIT_MAX_BUFFERS);
    expect_error(t, plan_pass(s, 0, &plan), ISOBIT_BAD_ARGUMENT, "x has a null pointer");
    EXPECT(t, checksum(s->arrays, s->array_count) == before, "planning, or a call that was refused, wrote");
}

// x and y may share a buffer if they lie apart in it. The result is then the one that separate buffers give.
static void one_buffer(fixture *t, int index) {
    (void)index;
    const lrn_fixture *n =
        check_lrn(set_up_lrn(t, (lrn_config){isobit_lrn_defaults(3), ISOBIT_F32, SHAPE(2, 7), .spread = 1}));
    const size_t bytes = n->x->bytes;
    isobit_plan *plan;
    n->x->view.data = n->result->view.data = isobit_buffer(0);
    n->result->view.offset = (int64_t)(bytes - sizeof(float));
    expect_error(t, plan_lrn(n, &plan), ISOBIT_BAD_ARGUMENT, "overlap");

    n->result->view.offset = (int64_t)bytes;
    CALL(t, plan_lrn(n, &plan));
    add_cleanup(t, destroy_plan, plan);
    char *buffer = memcpy(take_guarded(t, 2 * bytes), n->x->host, bytes);
    CALL(t, isobit_plan_run(plan, (void *[]){buffer}, NULL));
    EXPECT(t, memcmp(buffer + bytes, n->result->host, bytes) == 0, "y differs from what the plain call left");
}

static void while_measuring(fixture *t, int index) {
    const subject *s = set_up_subject(t, index, false);
    const uint64_t before = checksum(s->arrays, s->array_count);
    const plans all = plan_passes(t, s);
    size_t bytes;
    CALL(t, isobit_scratch_measure_begin(t->context));
    CALL(t, isobit_plan_run(all.of[0], NULL, NULL));
    CALL(t, isobit_scratch_measure_end(t->context, &bytes));
    EXPECT(t, bytes == isobit_plan_scratch_size(all.of[0]), "the measure is %zu bytes", bytes);
    EXPECT(t, checksum(s->arrays, s->array_count) == before, "the plan ran");
}

static void count_threads(void *user, int count, isobit_task task, void *work) {
    *(int *)user = count;
    run_in_turn(&(bool){false}, count, task, work);
}

static void fewer_threads(fixture *t, int index) {
    (void)index;
    int threads = 0;
    isobit_context_options options = isobit_context_defaults();
    options.threads = 8;
    options.parallel_for = (isobit_parallel_for){count_threads, &threads};
    replace_context(t, &options);
    const isobit_tensor x = random_array(t, ISOBIT_F32, SHAPE(512, 512), DENSE, 0, 1)->view;
    isobit_plan *plan;
    CALL(t, isobit_norm_plan(t->context, ISOBIT_LAYER_NORM, NULL, &x, &x, &plan));
    add_cleanup(t, destroy_plan, plan);
    CALL(t, isobit_context_set_threads(t->context, 2));
    CALL(t, isobit_plan_run(plan, NULL, NULL));
    EXPECT(t, threads == 2, "the plan used %d threads", threads);
}

static void empty_batch(fixture *t, int index) {
    (void)index;
    float dweight[] = {1, 1};
    const isobit_tensor x = isobit_matrix(isobit_buffer(0), ISOBIT_F32, 0, 2);
    isobit_norm_gradients gradients = isobit_norm_gradients_defaults();
    gradients.y = x;
    gradients.weight = isobit_vector(dweight, ISOBIT_F32, 2);
    isobit_plan *plan;
    CALL(t, isobit_norm_backward_plan(t->context, ISOBIT_LAYER_NORM, NULL, &x, &gradients, &plan));
    add_cleanup(t, destroy_plan, plan);
    CALL(t, isobit_plan_run(plan, (void *[]){NULL}, NULL));
    EXPECT(t, dweight[0] == 0 && dweight[1] == 0, "the gradient was not cleared");
}

static void lengths_in_a_buffer(fixture *t, int index) {
    (void)index;
    const network_fixture *n = set_up_network(t, small_network(ISOBIT_GRU, 2, 1));
    isobit_run run = isobit_run_defaults();
    run.lengths = isobit_buffer(2);
    const isobit_tensor x = random_array(t, ISOBIT_F32, SHAPE(2, 1, n->config.options.inputs), DENSE, 0, 1)->view;
    isobit_plan *plan;
    expect_error(t, isobit_network_plan(t->context, n->network, &run, &x, NULL, &plan), ISOBIT_BAD_ARGUMENT,
                 "lengths is an isobit_buffer");
}

const test_case plan_tests[] = {
    {"plans - with placeholders", placeholders, 30 * OPERATORS, false},
    {"plans - with pointers", pointers, 10 * OPERATORS, false},
    {"plans - without a context", no_context, 5 * OPERATORS, false},
    {"plans - after the thread count has changed", other_threads, 2 * 5 * OPERATORS, false},
    {"plans - after the weights have changed", new_weights, 4, false},
    {"plans - no allocation with scratch given", no_allocation, 10 * OPERATORS, false},
    {"plans - each allocation fails in turn", each_allocation_fails, 5 * OPERATORS, false},
    {"plans - misuse", misuse, 2 * OPERATORS, false},
    {"plans - two tensors in one buffer", one_buffer, 1, false},
    {"plans - while scratch is measured", while_measuring, OPERATORS, false},
    {"plans - after the threads were cut", fewer_threads, 1, false},
    {"plans - an empty batch needs no buffer", empty_batch, 1, false},
    {"plans - lengths cannot be a buffer", lengths_in_a_buffer, 1, false},
    {0},
};
