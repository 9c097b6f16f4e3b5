// Files that are damaged, hostile or merely odd. Each must be refused with its reason, or else run.
#include "tests.h"

#include <stdio.h>

static isobit_status load_plan_and_run(fixture *t, written_model file) {
    isobit_model_options options = isobit_model_defaults();
    options.max_bytes = 1 << 26;
    options.max_operations = (int64_t)1 << 32;
    isobit_model *model = NULL;
    isobit_runner *runner = NULL;
    const void *guarded = memcpy(take_guarded(t, file.size), file.bytes, file.size);
    isobit_status status = isobit_model_load_bytes(guarded, file.size, &options, &model);
    if (status == ISOBIT_OK) status = isobit_runner_create(t->context, model, NULL, &runner);
    const isobit_port *port;
    for (int index = 0; runner && (port = isobit_model_input(model, index)); index++)
        isobit_runner_input(runner, port->name);
    if (status == ISOBIT_OK) status = isobit_runner_run(runner);
    isobit_runner_destroy(runner);
    isobit_model_destroy(model);
    return status;
}

static void expect_refusal(fixture *t, isobit_status status, const char *words) {
    EXPECT(t, status != ISOBIT_OK, "it ran; expected \"%s\"", words);
    expect_error(t, status, status, words);
}

// The inputs start as zeros. A file without words must run.
static const struct {
    const char *text, *words;
} files[] = {
    {"(x: f32[2]) { y = Relu(z) z = Relu(y) } -> (y)", "no cycle"},
    {"(x: f32[2]) { y = Relu(x) y = Relu(x) } -> (y)", "defined twice"},
    {"function f.F (a) { b = f.G(a) } -> (b) function f.G (a) { b = f.F(a) } -> (b) (x: f32[2]) { y = f.F(x) } -> (y)",
     "calls itself"},
    {"(x: f32[2]) { y = NonZero(Relu(x, colour=1)) z = Cast(x, to=11) } -> (y)",
     "attribute colour of Relu; operator NonZero; element type double"},
    {"(x: f32[length]) { y = Relu(x) } -> (y)", "leaves its shape open"},
    {"(x: f32[4611686018427387904, 4]) { y = Relu(x) } -> (y)", "2^40"},
    {"(x: f32[1]) { y = Exp(Expand(x, [1048576, 1048576])) } -> (y)", "limit"},
    {"() { y = ReduceSum(ConstantOfShape([1048576, 1048576])) } -> (y)", "planning takes more"},
    {"(x: f32[1]) { y = Loop(_, _, x, body=(i, c, v) {} -> (c, v)) } -> (y)", "limit of 1048576 iterations"},
    {"(x: f32[1099511627776, 0]) { y = Scan(x, num_scan_inputs=1, body=(v) {} -> (v)) } -> (y)",
     "limit of 1048576 iterations"},
    {"(x: f32[4]) { y = Gather(x, [4]) } -> (y)", "an index is 4"},
    {"(x: f32[4], i: i64[1, 1]) { y = ScatterND(x, Sub(i, 5), [1.0]) } -> (y)", "an index is -5"},
    {"(x: f32[4]) { y = Pad(x, [9223372036854775807, 9223372036854775807]) } -> (y)", "2^40"},
    {"(x: f32[4]) { y = Slice(x, [-9223372036854775808], [9223372036854775807], [0], [-9223372036854775808]) } -> (y)",
     NULL},
    {"(x: i64[1]) { y = Div(Add(x, -9223372036854775808), -1) } -> (y)", NULL},
    {"(x: f32[3, 1, 2], n: i32[1]) { y = RNN(x, f32[1, 2, 2], f32[1, 2, 2], _, Add(n, i32[]{4})) } -> (y)", "length"},

    // A folded node that needs no scratch, and a batch of products without a bias.
    {"() { y = ReduceSum(f32[3, 4], [1]) } -> (y)", NULL},
    {"(a: f32[3, 2, 4], b: f32[3, 4, 5]) { y = MatMul(a, b) } -> (y)", NULL},
};

static void odd_file(fixture *t, int index) {
    const isobit_status status = load_plan_and_run(t, write_model(t, "%s", files[index].text));
    if (files[index].words) expect_refusal(t, status, files[index].words);
    if (!files[index].words) CALL(t, status);
}

static void deep_nesting(fixture *t, int index) {
    const int depth = index ? 40 : 20;
    char *text = "() { y = Identity(1.0) } -> (y)";
    for (int level = 0; level < depth; level++) {
        char *outer = take_memory(t, 1, strlen(text) + 100);
        (void)snprintf(outer, strlen(text) + 100, "() { y = If(bool[]{1}, then_branch=%s) } -> (y)", text);
        text = outer;
    }
    const isobit_status status = load_plan_and_run(t, write_model(t, "%s", text));
    if (index) expect_refusal(t, status, "nest more than 32");
    if (!index) CALL(t, status);
}

// Each function calls the next twice, so a short file has 2^30 nodes.
static void exponential_calls(fixture *t, int index) {
    (void)index;
    char text[4096] = "function f.F30 (a) {} -> (a)";
    for (int level = 0; level < 30; level++)
        (void)snprintf(text + strlen(text), sizeof text - strlen(text),
                       " function f.F%d (a) { b = f.F%d(f.F%d(a)) } -> (b)", level, level + 1, level + 1);
    expect_refusal(t, load_plan_and_run(t, write_model(t, "%s (x: f32[1]) { y = f.F0(x) } -> (y)", text)),
                   "more than 1048576 nodes");
}

static void cut_files(fixture *t, int index) {
    (void)index;
    written_model file =
        write_model(t, "(x: f32[1, 2, 5]) { y = Conv(x, f32[3, 2, 2], [1.0, 2.0, 3.0], pads=[1, 1]) } -> (y)");
    CALL(t, load_plan_and_run(t, file));
    while (--file.size) expect_refusal(t, load_plan_and_run(t, file), "cut short");
    expect_refusal(t, load_plan_and_run(t, file), "empty");
}

static void other_formats(fixture *t, int index) {
    static const char *const formats[][2] = {{"version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
                                             {"PK\3\4", "zip"},
                                             {"<!DOCTYPE html>", "HTML"},
                                             {"RIFF", "not an ONNX model"}};
    expect_refusal(
        t, load_plan_and_run(t, (written_model){(uint8_t *)formats[index][0], .size = strlen(formats[index][0])}),
        formats[index][1]);
}

const test_case model_file_tests[] = {
    {"model files - odd and hostile", odd_file, COUNT_OF(files), false},
    {"model files - deep nesting", deep_nesting, 2, false},
    {"model files - exponential calls", exponential_calls, 1, false},
    {"model files - cut short", cut_files, 1, false},
    {"model files - other formats", other_formats, 4, false},
    {0},
};
