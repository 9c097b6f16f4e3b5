// What model.h promises about real time, memory and refused calls.
#include "allocations.h"
#include "model/setup.h"
#include "onnx/model.h"
#include "tests.h"

#include <stdio.h>

#ifdef __linux__
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

static const isobit_type precisions[] = {ISOBIT_F32, ISOBIT_BF16, ISOBIT_F16, ISOBIT_I8};

written_model write_busy_model(fixture *t) {
    return write_model(t,
                       "function local.Gate (a) { b = Mul(a, Sigmoid(a)) } -> (b)"
                       "(x: f32[3, 8, 40], i: i64[70], h: f32[1, 3, 24], r: f32[1, 5, 5]) {"
                       " a = local.Gate(Conv(Conv(x, f32[8, 1, 3], group=8, pads=[1, 1]), f32[16, 8, 3], f32[16]))"
                       " b = LRN(LayerNormalization(MaxPool(a, kernel_shape=[2], strides=[2]), f32[19]), size=3)"
                       " c, next_h = GRU(Transpose(b, perm=[2, 0, 1]), f32[1, 72, 16]~0.3, f32[1, 72, 24]~0.3, _, _, h)"
                       " d = CumSum(Softmax(MatMul(Flatten(c, axis=3), f32[24, 90])), 0)"
                       " e = ScatterND(Gather(d, Mod(i, 2)), Unsqueeze(i, [1]), Gather(d, i), reduction=\"add\")"
                       " f = If(Less(ReduceMean(x, keepdims=0), 0.0), then_branch=() { g = Sin(e) } -> (g), "
                       "else_branch=() { g = Log(e) } -> (g))"
                       " y = TopK(f, [4]) z = RNN(Slice(x, [0], [5], [2]), r, r)"
                       "} -> (y, z, next_h)");
}

uint64_t hash_of_run(const isobit_model *model, isobit_runner *runner) {
    if (isobit_runner_run(runner) != ISOBIT_OK) return 0;
    uint64_t hash = 1;
    const isobit_port *port;
    for (int index = 0; (port = isobit_model_output(model, index)); index++)
        hash = hash_elements(hash, isobit_runner_output(runner, port->name));
    return hash;
}

static isobit_runner *new_runner(model_fixture *m) {
    isobit_runner *runner;
    CALL(m->t, isobit_runner_create(m->t->context, m->model, &m->options, &runner));
    add_cleanup(m->t, destroy_runner, runner);
    return runner;
}

// All that a real-time thread may call. It ends with a run that fails.
static bool stream_frames(const model_fixture *m, uint64_t expected) {
    const bool is_same = hash_of_run(m->model, m->runner) == expected;
    isobit_runner_reset(m->runner);
    const bool fed = isobit_runner_feed(m->runner, "x", &m->inputs[0]->view) == ISOBIT_OK;
    const bool is_same_again = hash_of_run(m->model, m->runner) == expected;
    *(int64_t *)isobit_runner_input(m->runner, "i")->data = 1000;
    return is_same && fed && is_same_again && isobit_runner_run(m->runner) == ISOBIT_BAD_ARGUMENT;
}

static void no_allocation(fixture *t, int index) {
    require_counting(t);
    replace_context(t, NULL);
    model_fixture *m = open_model(t, write_busy_model(t), precisions[index]);
    start_counting(0);
    m->runner = new_runner(m);
    EXPECT(t, stop_counting().made > 0, "planning did not allocate, so the count is broken");
    const uint64_t expected = hash_of_run(m->model, new_runner(m));
    start_counting(0);
    const bool is_right = stream_frames(m, expected);
    EXPECT(t, stop_counting().made == 0, "a run allocated");
    EXPECT(t, expected && is_right, "a run gave the wrong result");
}

#if defined(__linux__) && !defined(SANITIZED)
// From here on, any system call but exit_group ends the process, with SIGSYS.
static bool forbid_system_calls(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
    };
    return prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(rules), rules}) == 0;
}

enum { CANNOT_FORBID = 77 };

// Returns the child's status. It holds the library's only lock, so a run that took it would wait until the alarm.
static int stream_in_child(const model_fixture *m, uint64_t expected, bool cheats) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        m->model->store->locked = true;
        if (!forbid_system_calls()) _exit(CANNOT_FORBID);
        if (cheats) (void)getppid();
        _exit(!stream_frames(m, expected));
    }
    int status = -1;
    EXPECT(m->t, child > 0 && waitpid(child, &status, 0) == child, "the child did not start");
    return status;
}

static void no_system_call(fixture *t, int index) {
    model_fixture *m = set_up_model(t, write_busy_model(t), precisions[index]);
    const uint64_t expected = hash_of_run(m->model, new_runner(m));
    const int cheated = stream_in_child(m, expected, true), status = stream_in_child(m, expected, false);
    if (WIFEXITED(cheated) && WEXITSTATUS(cheated) == CANNOT_FORBID) end_test(t, SKIPPED, "this system has no seccomp");
    EXPECT(t, WIFSIGNALED(cheated), "a system call went unnoticed, so the test is broken");
    EXPECT(t, expected && status == 0, "the child ended with %d", status);
}
#else
static void no_system_call(fixture *t, int index) { (void)index, end_test(t, SKIPPED, "this build has no seccomp"); }
#endif

static void *refuse_to_allocate(void *user, size_t bytes) { return (void)user, (void)bytes, NULL; }
static void release_nothing(void *user, void *memory) { (void)user, (void)memory; }

// The block ends at a guard page, and each index gives it another alignment.
static void callers_memory(fixture *t, int index) {
    model_fixture *m = set_up_model(t, write_busy_model(t), ISOBIT_F32);
    isobit_context_options options = isobit_context_defaults();
    options.allocator = (isobit_allocator){refuse_to_allocate, release_nothing, NULL};
    replace_context(t, &options);
    isobit_runner *runner = NULL;
    expect_error(t, isobit_runner_create(t->context, m->model, &m->options, &runner), ISOBIT_OUT_OF_MEMORY, "runner");

    size_t bytes;
    CALL(t, isobit_runner_size(t->context, m->model, &m->options, &bytes));
    const size_t spare = 7 * (size_t)index;
    char *memory = m->options.memory = memset(take_guarded(t, bytes + spare), POISON, bytes + spare);
    m->options.memory_bytes = bytes - 1;
    expect_error(t, isobit_runner_create(t->context, m->model, &m->options, &runner), ISOBIT_OUT_OF_MEMORY, "bytes");
    for (size_t i = 0; i < bytes; i++)
        EXPECT(t, !runner && (uint8_t)memory[i] == POISON, "a refused call wrote something");

    m->options.memory_bytes = bytes;
    runner = new_runner(m);
    const char *y = isobit_runner_output(runner, "y")->data;
    EXPECT(t, y >= memory && y < memory + bytes, "an output lies outside the caller's memory");
    for (int frame = 0; frame < 2; frame++)
        EXPECT(t, hash_of_run(m->model, runner) == hash_of_run(m->model, m->runner), "frame %d has other bits", frame);
    for (size_t i = 0; i < spare; i++)
        EXPECT(t, (uint8_t)memory[bytes + i] == POISON, "the runner wrote past its memory");
}

// Loads a model, from `path` unless that is NULL, and makes two runners, of which the second finds the first's weights.
static isobit_status load_and_plan(written_model file, const char *path, const model_fixture *like, uint64_t *hash) {
    isobit_model *model = NULL;
    isobit_runner *runners[2] = {NULL, NULL};
    isobit_status status = path ? isobit_model_load(path, &like->model->options, &model)
                                : isobit_model_load_bytes(file.bytes, file.size, &like->model->options, &model);
    for (int i = 0; i < 2 && status == ISOBIT_OK; i++)
        status = isobit_runner_create(NULL, model, &like->options, &runners[i]);
    *hash = runners[0] ? hash_of_run(model, runners[runners[1] != NULL]) : *hash;
    for (int i = 0; i < 2; i++) isobit_runner_destroy(runners[i]);
    isobit_model_destroy(model);
    return status;
}

// It can be streamed along its last axis, and is large enough for its weights to stay in its file.
static written_model write_sequence_model(fixture *t) {
    return write_model(t, "(x: f32[1, 8, 6]) { a = Transpose(Conv(x, f32[16, 8, 3], pads=[2, 0]), perm=[2, 0, 1])"
                          " y = MatMul(LSTM(a, f32[1, 1024, 16]~0.1, f32[1, 1024, 256]~0.1), f32[256, 40]) } -> (y)");
}

static written_model write_looping_model(fixture *t) {
    return write_model(t, "(x: f32[5, 3, 4]) { _, y = Loop(5, _, f32[3, 9]{0}, body=(step, going, h) {"
                          " next = Tanh(Add(MatMul(Gather(x, step), f32[4, 9]), MatMul(h, f32[9, 9])))"
                          " } -> (going, next, next)) } -> (y)");
}

static const struct {
    written_model (*write)(fixture *t);
    isobit_type precision;
    const char *path;
    int streams, time_axes;
} ways_to_plan[] = {
    {write_busy_model, .precision = ISOBIT_F32},
    {write_busy_model, .precision = ISOBIT_I8},
    {write_looping_model, .precision = ISOBIT_F32},
    {write_sequence_model, ISOBIT_F16, .path = "failed_allocations.onnx"},
    {write_sequence_model, ISOBIT_F32, .streams = 3},
    {write_sequence_model, ISOBIT_F32, .time_axes = 1},
};

static void remove_file(void *path) { (void)remove(path); }

static void failed_allocations(fixture *t, int index) {
    require_counting(t);
    const written_model file = ways_to_plan[index].write(t);
    const char *path = ways_to_plan[index].path;
    if (path) save_model(file, path), add_cleanup(t, remove_file, (void *)path);
    model_fixture *m = open_model(t, file, ways_to_plan[index].precision);
    m->options.time_axes = &(isobit_time_axis){"x", 2};
    m->options.time_axis_count = ways_to_plan[index].time_axes;
    m->options.streams = ways_to_plan[index].streams;
    if (m->options.streams) m->feeds[0].tensor = random_array(t, ISOBIT_F32, SHAPE(3, 1, 8, 6), DENSE, 0, 1)->view;

    const uint64_t expected = hash_of_run(m->model, new_runner(m));
    for (int failing = 1;; failing++) {
        uint64_t hash = expected;
        start_counting(failing);
        const isobit_status status = load_and_plan(file, path, m, &hash);
        const allocation_count count = stop_counting();
        EXPECT(t, count.live == 0, "%d blocks leaked when allocation %d failed", count.live, failing);
        EXPECT(t, hash == expected, "a runner had other bits when allocation %d failed", failing);
        if (count.made < failing) {
            EXPECT(t, status == ISOBIT_OK && failing > 10, "only %d allocations were made", count.made);
            return;
        }
        expect_error(t, status, ISOBIT_OUT_OF_MEMORY, "out of memory");
    }
}

// Runners of different lengths share them too, and they outlive the runner that packed them.
static void shared_weights(fixture *t, int index) {
    require_counting(t);
    replace_context(t, NULL);
    const written_model file = write_model(t, "(x: f32[steps, 1, 512]) { y = MatMul(LSTM(x, f32[1, 1024, 512]~0.1, "
                                              "f32[1, 1024, 256]~0.1), f32[256, 2048]) } -> (y)");
    const int64_t smallest = 1024 * 256 * isobit_type_size(precisions[index]);
    isobit_model_options options = isobit_model_defaults();
    options.precision = precisions[index];
    isobit_model *model;
    CALL(t, isobit_model_load_bytes(file.bytes, file.size, &options, &model));
    add_cleanup(t, destroy_model, model);

    const array *x = random_array(t, ISOBIT_F32, SHAPE(2, 1, 512), DENSE, 0, 1);
    isobit_feed feed = {"x", x->view};
    isobit_runner_options shapes = isobit_runner_defaults();
    shapes.inputs = &feed;
    shapes.input_count = 1;
    isobit_runner *runners[2];
    for (int i = 0; i < 2; i++) {
        feed.tensor.shape[0] = 1 + i;
        start_counting(0);
        CALL(t, isobit_runner_create(t->context, model, &shapes, &runners[i]));
        const int64_t largest = stop_counting().largest;
        EXPECT(t, (largest < smallest) == (i == 1), "runner %d's largest allocation was %lld bytes", i,
               (long long)largest);
    }
    add_cleanup(t, destroy_runner, runners[1]);
    CALL(t, isobit_runner_run(runners[0]));
    const size_t bytes = 2048 * sizeof(float);
    const void *first = memcpy(take_memory(t, 1, bytes), isobit_runner_output(runners[0], "y")->data, bytes);
    isobit_runner_destroy(runners[0]);
    CALL(t, isobit_runner_run(runners[1]));
    EXPECT(t, memcmp(first, isobit_runner_output(runners[1], "y")->data, bytes) == 0, "the first step has other bits");
}

#define REFUSED(call, words) expect_error(t, call, ISOBIT_BAD_ARGUMENT, words)

static void refused_loads(fixture *t, int index) {
    (void)index;
    const written_model file = write_busy_model(t);
    isobit_model *model = NULL;
    REFUSED(isobit_model_load(NULL, NULL, &model), "path is NULL");
    REFUSED(isobit_model_load("no such file.onnx", NULL, &model), "no such file.onnx");
    REFUSED(isobit_model_load(".", NULL, &model), "regular file");
    REFUSED(isobit_model_load_bytes(NULL, 1, NULL, &model), "bytes is NULL");
    REFUSED(isobit_model_load_bytes(file.bytes, file.size, NULL, NULL), "model is NULL");
    isobit_model_options options[4];
    for (int i = 0; i < COUNT_OF(options); i++) options[i] = isobit_model_defaults();
    options[0].size = 0;
    options[1].max_operations = 0;
    options[2].max_bytes = 1000;
    options[3].precision = ISOBIT_I64;
    REFUSED(isobit_model_load_bytes(file.bytes, file.size, &options[0], &model), "size");
    REFUSED(isobit_model_load_bytes(file.bytes, file.size, &options[1], &model), "max_operations");
    expect_error(t, isobit_model_load_bytes(file.bytes, file.size, &options[2], &model), ISOBIT_OUT_OF_MEMORY,
                 "limit of 1000 bytes");
    expect_error(t, isobit_model_load_bytes(file.bytes, file.size, &options[3], &model), ISOBIT_BAD_TYPE, "precision");
    EXPECT(t, !model, "a refused call wrote a model");
    EXPECT(t, !isobit_model_input(NULL, 0) && !isobit_model_output(NULL, 0) && !isobit_model_unsupported(NULL, 0),
           "no model has ports");
    isobit_model_destroy(NULL);
}

static void expect_no_runner(model_fixture *m, isobit_runner_options options, isobit_status status, const char *words) {
    isobit_runner *runner = NULL;
    size_t bytes = 1;
    expect_error(m->t, isobit_runner_create(NULL, m->model, &options, &runner), status, words);
    expect_error(m->t, isobit_runner_size(NULL, m->model, &options, &bytes), status, words);
    EXPECT(m->t, !runner && bytes == 1, "a refused call wrote something");
}

static void refused_runners(fixture *t, int index) {
    (void)index;
    model_fixture *m = open_model(t, write_busy_model(t), ISOBIT_F32);
    isobit_runner *runner;
    REFUSED(isobit_runner_create(NULL, NULL, NULL, &runner), "model is NULL");
    REFUSED(isobit_runner_create(NULL, m->model, NULL, NULL), "runner is NULL");
    REFUSED(isobit_runner_size(NULL, m->model, NULL, NULL), "bytes is NULL");

    const isobit_tensor x = m->inputs[0]->view, bytes = isobit_dense(NULL, ISOBIT_U8, x.rank, x.shape);
    const struct {
        isobit_feed feeds[2];
        isobit_carried_state states[2];
        const char *words;
    } wrong[] = {
        {{{"audio", x}}, .words = "no input \"audio\"; it has \"x\", \"i\""},
        {{{"x", x}, {"x", x}}, .words = "given twice"},
        {{{"x", isobit_move_axis(x, 0, 1)}}, .words = "has shape"},
        {{{"x", isobit_move_axis(x, 0, 9)}}, .words = "rank"},
        {{{"x", bytes}}, .words = "is uint8; expected f32"},
        {.states = {{"h", "hidden"}}, "no output \"hidden\""},
        {.states = {{"h", NULL}}, "name is NULL"},
        {.states = {{"h", "y"}}, "the state \"h\" is f32"},
        {.states = {{"h", "next_h"}, {"h", "next_h"}}, "given twice"},
    };
    for (int i = 0; i < COUNT_OF(wrong); i++) {
        isobit_runner_options options = isobit_runner_defaults();
        options.inputs = wrong[i].feeds;
        options.states = wrong[i].states;
        options.input_count = !!wrong[i].feeds[0].name + !!wrong[i].feeds[1].name;
        options.state_count = !!wrong[i].states[0].input + !!wrong[i].states[1].input;
        expect_no_runner(m, options, wrong[i].feeds[0].tensor.type == ISOBIT_U8 ? ISOBIT_BAD_TYPE : ISOBIT_BAD_ARGUMENT,
                         wrong[i].words);
    }
    expect_no_runner(m, (isobit_runner_options){sizeof m->options, .input_count = 1}, ISOBIT_BAD_ARGUMENT,
                     "input_count");
    expect_no_runner(m, (isobit_runner_options){sizeof m->options, .state_count = -1}, ISOBIT_BAD_ARGUMENT,
                     "state_count");
    expect_no_runner(m, (isobit_runner_options){0}, ISOBIT_BAD_ARGUMENT, "size");

    m->options.state_count = 0;
    REFUSED(isobit_runner_run(new_runner(m)), "nothing has been given for the input \"h\"");
}

static void refused_runs(fixture *t, int index) {
    (void)index;
    model_fixture *m =
        run_model(set_up_model(t,
                               write_model(t, "(i: i64[70], n: i64[1], h: f32[80]) { next_h = Add(h, 1.0) y = "
                                              "Gather(next_h, Div(i, Sub(i, 9))) z = Tile(i, n) } -> (y, z, next_h)"),
                               ISOBIT_F32));
    isobit_runner *runner = m->runner;
    REFUSED(isobit_runner_run(NULL), "runner is NULL");
    REFUSED(isobit_runner_profile(runner, NULL), "seconds is NULL");
    REFUSED(isobit_runner_feed(runner, "j", &m->inputs[0]->view), "no input \"j\"");
    REFUSED(isobit_runner_feed(runner, "i", &m->inputs[1]->view), "shape");
    REFUSED(isobit_runner_feed(runner, "i", NULL), "i");
    EXPECT(t,
           !isobit_runner_input(runner, "y") && !isobit_runner_output(runner, "i") && !isobit_runner_input(NULL, "i") &&
               !isobit_runner_step(runner, -1),
           "something that does not exist was found");
    EXPECT(t, isobit_runner_is_fixed(runner, "n") && !isobit_runner_is_fixed(runner, "i"),
           "expected only n to be fixed");

    int64_t *i = isobit_runner_input(runner, "i")->data, *n = isobit_runner_input(runner, "n")->data;
    i[69] = 9;
    REFUSED(isobit_runner_run(runner), "divided by zero");
    i[69] = 0;
    ++*n;
    REFUSED(isobit_runner_run(runner), "\"n\" has changed");
    expect_values(t, "the state after two runs that passed", run_model(m)->outputs[2], 0, VALUES(2));
    isobit_runner_reset(NULL);
    isobit_runner_destroy(NULL);
}

const test_case model_tests[] = {
    {"model runs - no allocation", no_allocation, 4, false},
    {"model runs - no lock or system call", no_system_call, 4, false},
    {"model memory - the caller's", callers_memory, 4, false},
    {"model memory - each allocation failing", failed_allocations, COUNT_OF(ways_to_plan), false},
    {"model memory - shared weights", shared_weights, 4, false},
    {"model refusals - loading", refused_loads, 1, false},
    {"model refusals - planning", refused_runners, 1, false},
    {"model refusals - running", refused_runs, 1, false},
    {0},
};
