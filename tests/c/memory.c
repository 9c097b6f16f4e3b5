// Scratch: that it can be measured and fixed, and how it grows.
#include "allocations.h"
#include "tests.h"

#include <isobit/linear.h>
#include <stdlib.h>

typedef struct calls {
    norm_fixture *norm;
    lrn_fixture *lrn;
    network_fixture *network;
} calls;

static calls set_up_calls(fixture *t, int index) {
    network_config c = small_network(index % 4, 1 + index % 3 * 20, 1 + index % 2 * 9);
    c.options.layers = 1 + index % 2;
    c.options.precision = index % 3 == 2 ? ISOBIT_I8 : ISOBIT_F32;
    c.ragged = index > 5;
    c.backward = index % 3 == 1;
    return (calls){set_up_norm(t, (norm_config){index % 5, ISOBIT_BF16, SHAPE(3, 8, 64), index % ARRANGEMENTS,
                                                .groups = 2, .weight = true, .backward = true}),
                   set_up_lrn(t, (lrn_config){isobit_lrn_defaults(3), ISOBIT_F32, SHAPE(2, 7, 9), .spread = 1}),
                   set_up_network(t, c)};
}

static void make_calls(fixture *t, const calls *all) {
    CALL(t, run_norm(all->norm));
    CALL(t, run_norm_backward(all->norm));
    CALL(t, run_lrn(all->lrn));
    CALL(t, run_network(all->network));
    if (all->network->config.backward) CALL(t, run_network_backward(all->network));
}

static size_t measure(fixture *t, const calls *all) {
    size_t bytes;
    CALL(t, isobit_scratch_measure_begin(t->context));
    make_calls(t, all);
    CALL(t, isobit_scratch_measure_end(t->context, &bytes));
    return bytes;
}

static int allocations_of(fixture *t, const calls *all) {
    start_counting(0);
    make_calls(t, all);
    return stop_counting().made;
}

static void no_allocation(fixture *t, int index) {
    require_counting(t);
    replace_context(t, NULL);
    const calls all = set_up_calls(t, index);
    EXPECT(t, allocations_of(t, &all) > 0, "the first calls did not allocate, so the count is broken");
    EXPECT(t, allocations_of(t, &all) == 0, "calls allocated although the scratch had grown for them");
    replace_context(t, NULL);
    CALL(t, isobit_scratch_fix(t->context, NULL, measure(t, &all)));
    EXPECT(t, allocations_of(t, &all) == 0, "calls allocated although the scratch was reserved");
}

static void trimmed_scratch(fixture *t, int index) {
    require_counting(t);
    replace_context(t, NULL);
    const calls all = set_up_calls(t, index);
    const size_t bytes = measure(t, &all);
    make_calls(t, &all);
    CALL(t, isobit_scratch_trim(t->context, 1 << 30));
    EXPECT(t, allocations_of(t, &all) == 0, "scratch under the bound was released");
    CALL(t, isobit_scratch_trim(t->context, bytes - 1));
    EXPECT(t, allocations_of(t, &all) > 0, "scratch over the bound was kept");
    CALL(t, isobit_scratch_fix(t->context, NULL, bytes));
    CALL(t, isobit_scratch_trim(t->context, 0));
    EXPECT(t, allocations_of(t, &all) == 0, "fixed scratch was released");
}

static void fixed_scratch(fixture *t, int index) {
    replace_context(t, NULL);
    const calls all = set_up_calls(t, index);
    const uint64_t before = CHECKSUM(all.norm->y, all.network->out[SEQUENCE], all.network->out[HIDDEN]);
    const size_t bytes = measure(t, &all);
    CALL(t, isobit_scratch_fix(t->context, take_guarded(t, 1), 1));
    expect_error(t, run_norm(all.norm), ISOBIT_OUT_OF_MEMORY, "which is fixed at 1");
    expect_error(t, run_network(all.network), ISOBIT_OUT_OF_MEMORY, "which is fixed at 1");
    EXPECT(t, CHECKSUM(all.norm->y, all.network->out[SEQUENCE], all.network->out[HIDDEN]) == before,
           "a call wrote while it was measured or refused");
    CALL(t, isobit_scratch_fix(t->context, take_guarded(t, bytes), bytes));
    make_calls(t, &all);
    verify_norm(all.norm);
    verify_network(all.network);
}

// Measuring needs no data, so these tensors can be as large as we like.
static size_t norm_scratch(fixture *t, norm_kind kind, bool channels_last, int axis, int64_t factor) {
    norm_fixture *n = set_up_norm(t, (norm_config){kind, ISOBIT_F32, SHAPE(1, 64, 1, 256), .groups = 8,
                                                   .training = kind == BATCH, .weight = true, .backward = true});
    int64_t size[] = {128, 64, 256, 256};
    size[axis] *= factor;
    const int64_t last[] = {size[0], size[2], size[3], size[1]};
    n->x->view = n->y->view = n->gradients.x = n->gradients.y =
        channels_last ? isobit_move_axis(isobit_dense(NULL, ISOBIT_F32, 4, last), 3, 1)
                      : isobit_dense(NULL, ISOBIT_F32, 4, size);
    size_t bytes;
    CALL(t, isobit_scratch_measure_begin(t->context));
    CALL(t, run_norm(n));
    CALL(t, run_norm_backward(n));
    CALL(t, isobit_scratch_measure_end(t->context, &bytes));
    return bytes;
}

static void bounded_norm_scratch(fixture *t, int index) {
    const norm_kind kind = index / 4;
    const int axis = index & 2;
    const size_t some = norm_scratch(t, kind, index & 1, axis, 1), more = norm_scratch(t, kind, index & 1, axis, 10);
    EXPECT(t, more < 2 * some && more < 2 << 20, "%s norm needs %zu bytes, and %zu with axis %d ten times as long",
           norm_names[kind], some, more, axis);
}

static size_t network_scratch(fixture *t, const network_fixture *n, int64_t steps, int64_t batch) {
    const isobit_tensor x = isobit_dense(NULL, ISOBIT_F32, 3, (int64_t[]){steps, batch, 6});
    size_t bytes;
    CALL(t, isobit_scratch_measure_begin(t->context));
    CALL(t, isobit_network_run(t->context, n->network, NULL, &x, NULL));
    CALL(t, isobit_scratch_measure_end(t->context, &bytes));
    return bytes;
}

static void bounded_network_scratch(fixture *t, int index) {
    network_config c = small_network(ISOBIT_LSTM, 1, 1);
    c.options.layers = 1 + index;
    const network_fixture *n = set_up_network(t, c);
    const size_t some = network_scratch(t, n, 1000, 4), more = network_scratch(t, n, 1000000, 4);
    EXPECT(t, more == some, "a thousand steps need %zu bytes, and a million %zu", some, more);
    for (int64_t steps = 1; steps < 2000; steps *= 3)
        for (int64_t batch = 1; batch < 200; batch++)
            EXPECT(t,
                   network_scratch(t, n, steps, batch) <=
                       (size_t)imin((int64_t)network_scratch(t, n, steps, batch + 1),
                                    (int64_t)network_scratch(t, n, steps + 1, batch)),
                   "%d steps of %d sequences need more than a larger run", (int)steps, (int)batch);
}

static void bounded_linear_scratch(fixture *t, int long_axis) {
    const isobit_linear_options options =
        isobit_linear_defaults(random_array(t, ISOBIT_F32, SHAPE(64, 64), DENSE, 0, 1)->view);
    int64_t size[] = {2, 2, 64};
    size[long_axis] = 100000;
    const isobit_tensor x = isobit_dense(NULL, ISOBIT_F32, 3, size);
    isobit_linear *linear;
    size_t bytes;
    CALL(t, isobit_linear_create(t->context, &options, &linear));
    CALL(t, isobit_scratch_measure_begin(t->context));
    CALL(t, isobit_linear_run(t->context, linear, &x, &x));
    CALL(t, isobit_scratch_measure_end(t->context, &bytes));
    isobit_linear_destroy(linear);
    EXPECT(t, bytes < 1 << 20, "a long axis %d needs %zu bytes", long_axis, bytes);
}

static size_t gradient_scratch(fixture *t, int threads, int64_t rows, int64_t columns) {
    isobit_context_options options = isobit_context_defaults();
    options.threads = threads;
    replace_context(t, &options);
    const isobit_tensor x = isobit_matrix(NULL, ISOBIT_F32, rows, columns);
    isobit_norm_gradients gradients = isobit_norm_gradients_defaults();
    gradients.y = x;
    gradients.weight = isobit_vector(NULL, ISOBIT_F32, columns);
    size_t bytes;
    CALL(t, isobit_scratch_measure_begin(t->context));
    CALL(t, isobit_layer_norm_backward(t->context, NULL, &x, &gradients));
    CALL(t, isobit_scratch_measure_end(t->context, &bytes));
    return bytes;
}

// The weights' gradients are a pairwise sum, which takes a copy for each chunk of rows and each level of its tree.
static void bounded_gradient_scratch(fixture *t, int index) {
    (void)index;
    const size_t wide = gradient_scratch(t, 2, 4096, 65536);
    EXPECT(t, wide < 9 << 20, "wide rows need %zu bytes", wide);
    for (int64_t columns = 32; columns < 10000; columns *= 3) {
        const size_t some = gradient_scratch(t, 1, 4096, columns), more = gradient_scratch(t, 1, 4096, 10 * columns);
        EXPECT(t, more <= 10 * some, "%d columns need %zu bytes, and ten times as many %zu", (int)columns, some, more);
    }
}

static void *refuse(void *user, size_t bytes) { return *(bool *)user ? NULL : malloc(bytes); }
static void release(void *user, void *memory) { (void)user, free(memory); }

static void failed_allocation(fixture *t, int index) {
    bool *refusing = take_memory(t, 1, sizeof *refusing);
    isobit_context_options options = isobit_context_defaults();
    options.allocator = (isobit_allocator){refuse, release, refusing};
    replace_context(t, &options);
    const calls all = set_up_calls(t, index);
    isobit_network *network;
    *refusing = true;
    expect_error(t, run_network(all.network), ISOBIT_OUT_OF_MEMORY, "bytes of scratch");
    expect_error(t, isobit_network_create(t->context, &all.network->config.options, &network), ISOBIT_OUT_OF_MEMORY,
                 "out of memory");
    *refusing = false;
    check_network(all.network);
}

// Makes the call again if memory ran out, which it may do only once.
#define RETRY(call)                                                                                                    \
    do {                                                                                                               \
        isobit_status status = call;                                                                                   \
        if (status == ISOBIT_OUT_OF_MEMORY && strstr(isobit_last_error(), "out of memory")) refusals++, status = call; \
        if (status != ISOBIT_OK) return -1;                                                                            \
    } while (0)

// Makes every kind of call that allocates. Returns how many calls were refused, or −1 if one went wrong.
static int allocate_everything(fixture *t, const calls *all) {
    int refusals = 0;
    network_fixture n = *all->network;
    const isobit_weights weights = describe_weights(&n, n.weights);
    const isobit_linear_options options = isobit_linear_defaults(weights.input);
    isobit_linear *linear;
    t->context = NULL;
    RETRY(run_norm(all->norm));
    RETRY(isobit_context_create(NULL, &t->context));
    RETRY(isobit_linear_create(t->context, &options, &linear));
    RETRY(isobit_network_create(t->context, &n.config.options, &n.network));
    RETRY(isobit_network_load(t->context, n.network, 0, 0, &weights));
    RETRY(run_lrn(all->lrn));
    RETRY(run_network(&n));
    RETRY(run_network_backward(&n));
    RETRY(isobit_scratch_fix(t->context, NULL, 1 << 20));
    RETRY(run_norm_backward(all->norm));
    isobit_linear_destroy(linear);
    isobit_network_destroy(n.network);
    isobit_context_destroy(t->context);
    return refusals;
}

static void each_allocation_fails(fixture *t, int index) {
    require_counting(t);
    const calls all = set_up_calls(t, 4 + index);
    int failing = 0;
    for (int refusals = 1; refusals;) {
        start_counting(++failing);
        refusals = allocate_everything(t, &all);
        const allocation_count count = stop_counting();
        EXPECT(t, refusals == (failing <= count.made) && count.live == 0,
               "when allocation %d of %d failed, %d calls were refused and %d blocks leaked", failing, count.made,
               refusals, count.live);
    }
    EXPECT(t, failing > 8, "there were only %d allocations, so the count is broken", failing - 1);
    verify_norm(all.norm);
    verify_network(all.network);
}

const test_case memory_tests[] = {
    {"no allocation with scratch in place", no_allocation, 12, false},
    {"trimmed scratch", trimmed_scratch, 1, false},
    {"each allocation fails in turn", each_allocation_fails, 1, false},
    {"memory - measured scratch is enough", fixed_scratch, 12, false},
    {"memory - a norm's scratch is bounded", bounded_norm_scratch, 4 * (BATCH + 1), false},
    {"memory - a network's scratch does not grow with time", bounded_network_scratch, 3, false},
    {"memory - a linear layer's scratch is bounded", bounded_linear_scratch, 2, false},
    {"memory - the scratch for weights' gradients is bounded", bounded_gradient_scratch, 1, false},
    {"memory - a context outlives a failed allocation", failed_allocation, 2, false},
    {0},
};
