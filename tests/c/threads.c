// Real threads. The conformance cases cut work into tasks, but run them one after another.
#include "core/backend.h"
#include "tests.h"

#include <pthread.h>
#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

enum { THREADS = 4 };

typedef struct errand {
    isobit_task task;
    void *work;
    int index;
} errand;

static void *run_errand(void *given) {
    const errand *own = given;
    own->task(own->work, own->index);
    return NULL;
}

// ThreadSanitizer understands these threads, as it does not OpenMP's.
static void run_on_threads(void *user, int count, isobit_task task, void *work) {
    pthread_t threads[THREADS];
    errand errands[THREADS];
    EXPECT(user, count <= THREADS, "%d tasks were asked of %d threads", count, THREADS);
    for (int i = 0; i < count; i++) {
        errands[i] = (errand){task, work, i};
        EXPECT(user, pthread_create(&threads[i], NULL, run_errand, &errands[i]) == 0, "a thread did not start");
    }
    while (count-- > 0) pthread_join(threads[count], NULL);
}

// Starting threads for each region loses time, and backing off would leave the later ones untested.
static void run_without_backoff(void *user, int count, isobit_task task, void *work) {
    const fixture *t = user;
    run_on_threads(user, count, task, work);
    t->context->backoff.credit = INT64_MAX / 2;
}

typedef struct shared_network {
    const network_fixture *of;
    array *y[THREADS];
    isobit_status status[THREADS];
} shared_network;

static void run_shared(void *work, int index) {
    shared_network *shared = work;
    const network_fixture *n = shared->of;
    for (int round = 0; round < 20 && shared->status[index] == ISOBIT_OK; round++)
        shared->status[index] =
            isobit_network_run(NULL, n->network, NULL, &n->in[SEQUENCE]->view, &shared->y[index]->view);
}

static void one_network(fixture *t, int index) {
    network_config c = small_network(ISOBIT_GRU, 30, 3);
    c.initial = false;
    c.options.precision = index ? ISOBIT_I8 : ISOBIT_F32;
    shared_network shared = {.of = check_network(set_up_network(t, c))};
    for (int i = 0; i < THREADS; i++) shared.y[i] = new_array(t, ISOBIT_F32, SHAPE(30, 3, 5), DENSE);
    run_on_threads(t, THREADS, run_shared, &shared);
    for (int i = 0; i < THREADS; i++) {
        EXPECT(t, shared.status[i] == ISOBIT_OK, "thread %d got status %d", i, shared.status[i]);
        EXPECT(t, CHECKSUM(shared.y[i]) == CHECKSUM(shared.of->out[SEQUENCE]), "thread %d got other bits", i);
    }
}

enum { ROUNDS = 8 };

typedef struct shared_model {
    const model_fixture *of;
    uint64_t hashes[THREADS][ROUNDS];
} shared_model;

// Runners come and go, so threads race to pack, share and release the weights.
static void plan_and_run(void *work, int index) {
    shared_model *shared = work;
    for (int round = 0; round < ROUNDS; round++) {
        isobit_runner *runner;
        if (isobit_runner_create(NULL, shared->of->model, &shared->of->options, &runner) != ISOBIT_OK) return;
        shared->hashes[index][round] = hash_of_run(shared->of->model, runner);
        isobit_runner_destroy(runner);
    }
}

static void one_model(fixture *t, int index) {
    shared_model shared = {.of = open_model(t, write_busy_model(t), index ? ISOBIT_I8 : ISOBIT_F32)};
    plan_and_run(&shared, 0);
    const uint64_t alone = shared.hashes[0][0];
    memset(shared.hashes, 0, sizeof shared.hashes);
    run_on_threads(t, THREADS, plan_and_run, &shared);
    for (int i = 0; i < THREADS * ROUNDS; i++)
        EXPECT(t, alone && shared.hashes[i / ROUNDS][i % ROUNDS] == alone, "thread %d got other bits", i / ROUNDS);
}

// Large enough for threads to take panels, parts of one panel, sequences, directions or parts of one product.
static uint64_t run_large(fixture *t, int index) {
    const norm_config norms[] = {
        {LAYER, ISOBIT_F32, SHAPE(300, 256), .weight = true, .backward = true},
        {GROUP, ISOBIT_BF16, SHAPE(1, 8, 100, 100), .groups = 1, .weight = true, .backward = true},
        {BATCH, ISOBIT_F32, SHAPE(4, 40, 25, 25), CHANNELS_LAST, .training = true, .weight = true, .backward = true},
    };
    network_config c = {isobit_network_defaults(ISOBIT_LSTM, 32, index == 1 ? 256 : 64),
                        8,
                        index == 1 ? 1 : 32,
                        .ragged = index == 2,
                        .backward = true,
                        .sampled = true};
    c.options.direction = index == 2 ? ISOBIT_BOTH_JOINED : ISOBIT_FORWARD;
    t->random = t->hash = 0;
    check_norm(set_up_norm(t, norms[index]));
    check_lrn(set_up_lrn(t, (lrn_config){isobit_lrn_defaults(5), ISOBIT_F32, SHAPE(2, 32, 30, 30), .spread = 4}));
    check_network(set_up_network(t, c));
    run_model(
        set_up_model(t,
                     write_model(t, "(x: f32[1, 32, 4000]) { a = Conv(Conv(x, f32[32, 1, 5], group=32), f32[32, 32, 1])"
                                    " y, z = TopK(CumSum(Softmax(Erf(a)), 1), [3]) } -> (y, z)"),
                     ISOBIT_F32));
    return t->hash;
}

static void same_bits(fixture *t, int index, bool own_threads) {
    isobit_context_options options = isobit_context_defaults();
    replace_context(t, &options);
    const uint64_t alone = run_large(t, index);
    options.threads = THREADS;
    if (own_threads) options.parallel_for = (isobit_parallel_for){run_without_backoff, t};
    replace_context(t, &options);
    EXPECT(t, run_large(t, index) == alone, "problem %d has other bits on %d threads", index, THREADS);
}

static void own_threads(fixture *t, int index) { same_bits(t, index, true); }
static void openmp_threads(fixture *t, int index) { same_bits(t, index, false); }

// While it backs off, the context has fewer threads than tasks.
static void fewer_threads(fixture *t, int index) {
    const uint64_t alone = run_large(t, index);
    CALL(t, isobit_context_set_threads(t->context, 5));
    t->context->backoff = (backoff){.pause_end = INT64_MAX, .threads = 2};
    EXPECT(t, run_large(t, index) == alone, "problem %d has other bits", index);
}

#ifdef _WIN32
static void after_fork(fixture *t, int index) { (void)index, end_test(t, SKIPPED, "Windows has no fork"); }
#else
static void after_fork(fixture *t, int index) {
    CALL(t, isobit_context_set_threads(t->context, 2));
    const norm_fixture *n =
        check_norm(set_up_norm(t, (norm_config){LAYER, ISOBIT_F32, SHAPE(300, 256), .axis = index}));
    const uint64_t expected = CHECKSUM(n->y);
    const pid_t child = fork();
    if (child == 0) {
        alarm(60); // A child that waits for its parent's threads would never end.
        memset(n->y->host, 0, n->y->bytes);
        _exit(run_norm(n) != ISOBIT_OK || CHECKSUM(n->y) != expected || isobit_usable_threads() != 1);
    }
    int status = -1;
    EXPECT(t, child > 0 && waitpid(child, &status, 0) == child && status == 0, "the child ended with %d", status);
}
#endif

const test_case thread_tests[] = {
    {"pthreads - one network from many", one_network, 2, false},
    {"pthreads - one model from many", one_model, 2, false},
    {"pthreads - the same bits as one", own_threads, 3, false},
    {"OpenMP - the same bits as one", openmp_threads, 3, false},
    {"OpenMP - the same bits after backing off", fewer_threads, 3, false},
    {"OpenMP - a forked child", after_fork, 1, false},
    {0},
};
