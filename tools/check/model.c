// Whole models of one operator or a few, against float64.
#include "fixture/model.h"
#include "check/check.h"

static const isobit_type precisions[] = {ISOBIT_F32, ISOBIT_BF16, ISOBIT_F16, ISOBIT_I8};

// In relative norm. The reference has the weights as they were before they were rounded.
static double tolerance_of(isobit_type precision) {
    return precision == ISOBIT_F32 ? 2e-6 : precision == ISOBIT_F16 ? 1e-3 : precision == ISOBIT_BF16 ? 8e-3 : 3e-2;
}

static void expect_count(fixture *t, const array *y, int64_t count) {
    EXPECT(t, y->count == count, "the output has %lld elements; expected %lld", (long long)y->count, (long long)count);
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

// Each has its text, how far its operands reach as a power of two, and its value.
#define EACH_FUNCTION(X)                                                         \
    X("Identity(a)", 8, a)                                                       \
    X("Add(a, b)", 8, a + b)                                                     \
    X("Sub(a, b)", 8, a - b)                                                     \
    X("Mul(a, b)", 8, (a * b))                                                   \
    X("Div(a, b)", 8, a / b)                                                     \
    X("Min(a, b)", 8, isnan(a + b) ? NAN : fmin(a, b))                           \
    X("Max(a, b)", 8, isnan(a + b) ? NAN : fmax(a, b))                           \
    X("Pow(Abs(a), b)", 3, pow(fabs(a), b))                                      \
    X("Pow(a, Round(b))", 2, pow(a, rint(b)))                                    \
    X("Mod(a, b, fmod=1)", 8, fmod(a, b))                                        \
    X("Cast(Less(a, b), to=1)", 1, a < b)                                        \
    X("Cast(LessOrEqual(Round(a), Round(b)), to=1)", 2, rint(a) <= rint(b))      \
    X("Where(Equal(Floor(a), Floor(b)), a, b)", 1, floor(a) == floor(b) ? a : b) \
    X("Neg(a)", 8, -a)                                                           \
    X("Sqrt(a)", 40, sqrt(a))                                                    \
    X("Ceil(a)", 26, ceil(a))                                                    \
    X("Round(a)", 26, rint(a))                                                   \
    X("Exp(a)", 6, exp(a))                                                       \
    X("Elu(a)", 4, a < 0 ? expm1(a) : a)                                         \
    X("Log(a)", 60, log(a))                                                      \
    X("Softplus(a)", 6, fmax(a, 0) + log1p(exp(-fabs(a))))                       \
    X("Sin(a)", 40, sin(a))                                                      \
    X("Cos(a)", 40, cos(a))                                                      \
    X("Atan(a)", 12, atan(a))                                                    \
    X("Erf(a)", 3, erf(a))                                                       \
    X("Sigmoid(a)", 5, sigmoid(a))                                               \
    X("Tanh(a)", 4, tanh(a))                                                     \
    X("Relu(a)", 8, a < 0 ? 0 : a)                                               \
    X("PRelu(a, b)", 8, a < 0 ? a * b : a)                                       \
    X("Swish(a)", 5, (a * sigmoid(a)))                                           \
    X("Gelu(a)", 3, a / 2 * erfc(-a / sqrt(2)))                                  \
    X("HardSigmoid(a, alpha=0.25)", 3, isnan(a) ? a : fmin(fmax(a / 4 + 0.5, 0), 1))

#define FUNCTION_ROW(text, reach, value) {text, reach},
#define FUNCTION_VALUE(text, reach, value) (value),

static const struct {
    const char *text;
    int reach;
} functions[] = {EACH_FUNCTION(FUNCTION_ROW)};

static double function_value(int which, double a, double b) { return (double[]){EACH_FUNCTION(FUNCTION_VALUE)}[which]; }

static void elementwise(fixture *t, int index) {
    static const double special[] = {0.0, -0.0, 1, -1, INFINITY, NAN, 0x1p-140};
    const int length = COUNT_OF(special) + draw(t, 20, index % 8 ? 80 : 600);
    model_fixture *m = set_up_model(
        t, write_model(t, "opset 24 (a: f32[%d], b: f32[%d]) { y = %s } -> (y)", length, length, functions[index].text),
        ISOBIT_F32);
    double *a = m->inputs[0]->values, *b = m->inputs[1]->values, *expected = take_doubles(t, length),
           *scales = take_doubles(t, length);
    for (int i = 0; i < length; i++) {
        a[i] = i < COUNT_OF(special) ? special[i] : ldexp(a[i], draw(t, -2, functions[index].reach));
        b[i] = ldexp(b[i], draw(t, -2, functions[index].reach));
    }
    run_model(m);
    if (!needs_reference(t)) return;
    for (int i = 0; i < length; i++) {
        expected[i] = function_value(index, a[i], b[i]);
        scales[i] = fmax(fabs(expected[i]), 0.1);
    }
    expect_count(t, m->outputs[0], length);
    expect_each(t, "y", m->outputs[0], expected, scales, 2e-6);
}

// The last few are large enough to be cut into tasks.
static void products(fixture *t, int index) {
    const isobit_type precision = precisions[index % 4];
    const int m = index < 12 ? draw(t, 1, 15) : 41, k = draw(t, index < 12 ? 8 : 90, 130),
              n = draw(t, index < 12 ? 8 : 60, 70);
    const written_model file =
        write_model(t, "(x: f32[%d, %d]) { y = Tanh(Add(MatMul(x, f32[%d, %d]~0.1), f32[%d])) } -> (y)", m, k, k, n, n);
    const model_fixture *model = run_model(set_up_model(t, file, precision));
    if (!needs_reference(t)) return;
    double *expected = take_doubles(t, m * n);
    for (int i = 0; i < m * n; i++) {
        double sum = file.weights[1][i % n];
        for (int j = 0; j < k; j++) sum += model->inputs[0]->values[i / n * k + j] * file.weights[0][j * n + i % n];
        expected[i] = tanh(sum);
    }
    expect_count(t, model->outputs[0], m * n);
    expect_overall(t, "y", model->outputs[0], expected, 0, tolerance_of(precision));
}

// Along one axis. A convolution reads the long side and writes the short one, and its transpose does the opposite.
typedef struct window {
    int taps, stride, dilation, before, after, long_side, short_side;
} window;

static window draw_window(fixture *t, int most) {
    window w = {.taps = draw(t, 1, 4)};
    w.stride = draw(t, 1, 3);
    w.dilation = draw(t, 1, 2);
    w.before = draw(t, 0, (w.taps - 1) / w.dilation / 2);
    w.after = draw(t, 0, (w.taps - 1) / w.dilation / 2);
    w.short_side = draw(t, 2, most);
    w.long_side = (w.short_side - 1) * w.stride + (w.taps - 1) * w.dilation + 1 - w.before - w.after;
    return w;
}

// The place in the long sides that a tap of this window meets, or −1 in the padding. All three are row-major.
static int place_of(window h, window w, int output, int tap) {
    const int row = output / w.short_side * h.stride + tap / w.taps * h.dilation - h.before;
    const int column = output % w.short_side * w.stride + tap % w.taps * w.dilation - w.before;
    return row < 0 || row >= h.long_side || column < 0 || column >= w.long_side ? -1 : row * w.long_side + column;
}

#define WINDOW_TEXT "kernel_shape=[%d, %d], strides=[%d, %d], dilations=[%d, %d], pads=[%d, %d, %d, %d]"
#define WINDOW_VALUES(h, w) \
    (h).taps, (w).taps, (h).stride, (w).stride, (h).dilation, (w).dilation, (h).before, (w).before, (h).after, (w).after

// The channels of each side are those of one group.
static void check_convolution(fixture *t, isobit_type precision, bool transposed, int groups, int longs, int shorts,
                              window h, window w) {
    const int taps = h.taps * w.taps, long_area = h.long_side * w.long_side, short_area = h.short_side * w.short_side;
    const int outputs = groups * (transposed ? longs : shorts), area = transposed ? long_area : short_area;
    const written_model file = write_model(
        t, "(x: f32[1, %d, %d, %d]) { y = Conv%s(x, f32[%d, %d, %d, %d], f32[%d], group=%d, " WINDOW_TEXT ") } -> (y)",
        groups * (transposed ? shorts : longs), transposed ? h.short_side : h.long_side,
        transposed ? w.short_side : w.long_side, transposed ? "Transpose" : "", groups * shorts, longs, h.taps, w.taps,
        outputs, groups, WINDOW_VALUES(h, w));
    const model_fixture *m = run_model(set_up_model(t, file, precision));
    if (!needs_reference(t)) return;
    double *expected = take_doubles(t, outputs * area);
    for (int i = 0; i < outputs * area; i++) expected[i] = file.weights[1][i / area];
    for (int i = 0; i < groups * shorts * longs * taps; i++) {
        const int short_channel = i / taps / longs, long_channel = short_channel / shorts * longs + i / taps % longs;
        for (int output = 0; output < short_area; output++) {
            const int place = place_of(h, w, output, i % taps);
            const int in_long = long_channel * long_area + place, in_short = short_channel * short_area + output;
            if (place >= 0)
                expected[transposed ? in_long : in_short] +=
                    file.weights[0][i] * m->inputs[0]->values[transposed ? in_short : in_long];
        }
    }
    expect_count(t, m->outputs[0], outputs * area);
    expect_overall(t, "y", m->outputs[0], expected, 0, tolerance_of(precision));
}

// Dense, grouped or depthwise, and each of those transposed.
static void convolutions(fixture *t, int index) {
    const bool depthwise = index / 2 % 3 == 2;
    const int groups = depthwise ? draw(t, 2, 19) : 1 + index / 2 % 3;
    const int longs = depthwise ? 1 : draw(t, 1, 9), shorts = depthwise ? 1 : draw(t, 1, 18);
    const window h = draw_window(t, 3), w = draw_window(t, 9);
    check_convolution(t, precisions[index / 6 % 4], index % 2, groups, longs, shorts, h, w);
}

static window draw_three_taps(fixture *t, int most) {
    window w = {3, 1, 1, .before = draw(t, 0, 1)};
    w.after = draw(t, 0, 1);
    w.short_side = draw(t, 1, most);
    w.long_side = w.short_side + 2 - w.before - w.after;
    return w;
}

// These take Winograd's transform. The last have several blocks of tiles.
static void wide_convolutions(fixture *t, int index) {
    const int longs = draw(t, 16, 19), shorts = draw(t, 16, 35);
    const window h = draw_three_taps(t, index < 4 ? 4 : 23), w = draw_three_taps(t, index < 4 ? 7 : 27);
    check_convolution(t, ISOBIT_F32, false, 1, longs, shorts, h, w);
}

static void pools(fixture *t, int index) {
    const int channels = draw(t, 1, 35);
    const window h = draw_window(t, 3), w = draw_window(t, 9);
    const int area = h.short_side * w.short_side;
    const written_model file =
        write_model(t, "(x: f32[1, %d, %d, %d]) { y = %sPool(x, " WINDOW_TEXT ") } -> (y)", channels, h.long_side,
                    w.long_side, index % 2 ? "Max" : "Average", WINDOW_VALUES(h, w));
    const model_fixture *m = run_model(set_up_model(t, file, ISOBIT_F32));
    double *expected = take_doubles(t, channels * area);
    for (int i = 0; i < channels * area; i++) {
        double sum = 0, count = 0, largest = -INFINITY;
        for (int tap = 0; tap < h.taps * w.taps; tap++) {
            const int place = place_of(h, w, i % area, tap);
            if (place < 0) continue;
            const double x = m->inputs[0]->values[i / area * h.long_side * w.long_side + place];
            sum += x, count++, largest = fmax(largest, x);
        }
        expected[i] = index % 2 ? largest : sum / count;
    }
    expect_count(t, m->outputs[0], channels * area);
    expect_each(t, "y", m->outputs[0], expected, NULL, index % 2 ? 0 : 1e-6);
}

// Along the middle axis of three. Some lines are longer than one block of the order of sums.
static void reductions(fixture *t, int index) {
    enum { MEAN, LARGEST, LEAST, PLACE, SOFTMAX, RUNNING_SUM, RESULTS };
    const int length = draw(t, 1, index < 8 ? 70 : 2500), outer = draw(t, 1, index < 8 ? 5 : 2);
    const int inner = index % 2 ? draw(t, 2, index < 8 ? 19 : 2) : 1;
    const written_model file = write_model(t,
                                           "(x: f32[%d, %d, %d]) { a = ReduceMean(x, [1]) b = ReduceMax(x, [1]) c = "
                                           "ReduceMin(x, [1]) d = ArgMax(x, axis=1)"
                                           " e = Softmax(x, axis=1) f = CumSum(x, 1) } -> (a, b, c, d, e, f)",
                                           outer, length, inner);
    const model_fixture *m = run_model(set_up_model(t, file, ISOBIT_F32));
    if (!needs_reference(t)) return;
    const double *x = m->inputs[0]->values;
    double *expected[RESULTS];
    for (int i = 0; i < RESULTS; i++) expected[i] = take_doubles(t, outer * length * inner);
    for (int line = 0; line < outer * inner; line++) {
        const int first = line / inner * length * inner + line % inner, end = first + length * inner;
        double sum = 0, powers = 0, least = INFINITY;
        int best = first;
        for (int i = first; i < end; i += inner) {
            expected[RUNNING_SUM][i] = sum += x[i];
            powers += exp(x[i]);
            least = fmin(least, x[i]);
            if (x[i] > x[best]) best = i;
        }
        for (int i = first; i < end; i += inner) expected[SOFTMAX][i] = exp(x[i]) / powers;
        const int place = (best - first) / inner;
        expected[MEAN][line] = sum / length;
        expected[LARGEST][line] = x[best];
        expected[LEAST][line] = least;
        expected[PLACE][line] = place;
    }
    const double tolerances[RESULTS] = {[MEAN] = 2e-7, [SOFTMAX] = 2e-6 / length, [RUNNING_SUM] = 2e-7 * length};
    for (int i = 0; i < RESULTS; i++) {
        expect_count(t, m->outputs[i], outer * inner * (i < SOFTMAX ? 1 : length));
        expect_each(t, isobit_model_output(m->model, i)->name, m->outputs[i], expected[i], NULL, tolerances[i]);
    }
}

// The data chooses a branch, and ends a loop that doubles x until its largest size reaches 1.
static void control_flow(fixture *t, int index) {
    const int length = draw(t, 65, 99); // A smaller input would be fixed.
    const written_model file = write_model(
        t,
        "(x: f32[%d], flag: bool[]) {"
        " y = If(Less(Gather(x, 0), 0.0), then_branch=() { a = Neg(x) } -> (a), else_branch=() { a = Mul(x, 4.0) } -> "
        "(a))"
        " z = Loop(6, Less(ReduceMax(Abs(x), keepdims=0), 1.0), x, body=(i, going, v) {"
        "  w = Add(v, v) more = Less(ReduceMax(Abs(w), keepdims=0), 1.0) } -> (more, w))"
        " f = If(flag, then_branch=() { a = Concat(x, x, axis=0) } -> (a), else_branch=() { a = Identity(x) } -> (a))"
        "} -> (y, z, f)",
        length);
    model_fixture *m = set_up_model(t, file, ISOBIT_F32);
    double *x = m->inputs[0]->values, *y = take_doubles(t, length), *z = take_doubles(t, length);
    for (int run = 0; run < 4; run++) {
        double largest = 0;
        for (int i = 0; i < length; i++) x[i] = ldexp(draw_signed(t), 1 - (index + 3 * run) % 10);
        x[0] = copysign(x[0], run % 2 - 0.5);
        run_model(m);
        for (int i = 0; i < length; i++) largest = fmax(largest, fabs(x[i]));
        int doublings = 0;
        while (doublings < 6 && ldexp(largest, doublings) < 1) doublings++;
        for (int i = 0; i < length; i++) y[i] = x[0] < 0 ? -x[i] : 4 * x[i], z[i] = ldexp(x[i], doublings);
        expect_each(t, "y", m->outputs[0], y, NULL, 0);
        expect_each(t, "z", m->outputs[1], z, NULL, 0);
        expect_count(t, m->outputs[2], m->inputs[1]->values[0] ? 2 * length : length);
        expect_values(t, "f", m->outputs[2], 0, x, length);
    }
}

// A causal convolution, a GRU and an LSTM. Each seed gives the same weights for any number of steps.
static model_fixture *set_up_stream(fixture *t, uint64_t seed, int steps, int units, isobit_type precision) {
    t->random = seed;
    return set_up_model(
        t,
        write_model(
            t,
            "(x: f32[%d, 1, 5], past: f32[2, 1, 5], g: f32[1, 1, %d], h: f32[1, 1, 7], c: f32[1, 1, 7]) {"
            " both = Concat(past, x, axis=0) next_past = Slice(both, [-2], [1000], [0])"
            " a = Transpose(Relu(Conv(Transpose(both, perm=[1, 2, 0]), f32[9, 5, 3], f32[9])), perm=[2, 0, 1])"
            " b, next_g = GRU(a, f32[1, %d, 9]~0.4, f32[1, %d, %d]~0.4, f32[1, %d], _, g, linear_before_reset=1)"
            " d, next_h, next_c = LSTM(Squeeze(b, [1]), f32[1, 28, %d]~0.4, f32[1, 28, 7]~0.4, _, _, h, c)"
            " y = Softmax(MatMul(LayerNormalization(d, f32[7]), f32[7, 3]))"
            "} -> (y, next_past, next_g, next_h, next_c)",
            steps, units, 3 * units, 3 * units, units, 6 * units, units),
        precision);
}

// A stream has the same bits in chunks as whole, and again after a reset.
static void streams(fixture *t, int index) {
    enum { STEPS = 6, INPUTS = 5, OUTPUTS = 3 };
    const int chunk = 1 + index % 3, units = draw(t, 1, 37);
    const uint64_t seed = t->random;
    const model_fixture *whole = run_model(set_up_stream(t, seed, STEPS, units, precisions[index % 4]));
    model_fixture *chunked = set_up_stream(t, seed, chunk, units, precisions[index % 4]);
    for (int step = 0; step <= STEPS; step += chunk) {
        if (step == STEPS) isobit_runner_reset(chunked->runner);
        fill(t, chunked->inputs[0], whole->inputs[0]->values + step % STEPS * INPUTS, chunk * INPUTS);
        expect_same_bits(t, "y", run_model(chunked)->outputs[0]->values,
                         whole->outputs[0]->values + step % STEPS * OUTPUTS, chunk * OUTPUTS);
    }
}

const test_case model_cases[] = {
    {"model functions", elementwise, COUNT_OF(functions), false},
    {"model products", products, 16, false},
    {"model convolutions", convolutions, 30, false},
    {"model wide convolutions", wide_convolutions, 6, false},
    {"model pools", pools, 10, false},
    {"model reductions", reductions, 10, false},
    {"model control flow", control_flow, 4, false},
    {"model streams", streams, 8, false},
    {0},
};
