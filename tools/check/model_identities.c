// Models that compute one thing in two ways, through different primitives. Their outputs y and z must agree.
#include "check/check.h"
#include "fixture/model.h"

typedef struct identity {
    double tolerance;
    const char *inputs, *nodes;
    const char *preamble; // An opset or functions.
} identity;

#define IDENTITY(tolerance, inputs, nodes) \
    { tolerance, inputs, nodes, "" }

static const identity moves[] = {
    IDENTITY(0, "x: f32[3, 37, 5]", "y = Transpose(x, perm=[2, 0, 1]) z = Einsum(x, equation=\"abc->cab\")"),
    IDENTITY(0, "x: f32[19, 35]",
             "a, b = Split(Transpose(x), [2, 33]) y = Transpose(Concat(a, b, axis=0)) z = Identity(x)"),
    IDENTITY(0, "x: f32[3, 9], i: i64[70]",
             "y = Gather(x, i, axis=1) z = GatherElements(x, Expand(i, [3, 70]), axis=1)"),
    IDENTITY(0, "x: f32[3, 4, 9], i: i64[41, 2]",
             "y = GatherND(x, i) z = Gather(Flatten(x, axis=2), ReduceSum(Mul(i, [4, 1]), [1], keepdims=0))"),
    IDENTITY(
        1e-5, "x: f32[3, 7], i: i64[66, 1], u: f32[66, 7]",
        "y = ScatterND(x, i, u, reduction=\"add\") z = Gemm(Cast(Equal(i, Range(0, 3, 1)), to=1), u, x, transA=1)"),
    IDENTITY(0, "x: f32[4, 9], u: f32[2, 9]",
             "y = ScatterND(x, i64[2, 1]{1, 2}, u) z = Concat(Slice(x, [0], [1]), u, Slice(x, [3], [4]), axis=0)"),
    IDENTITY(0, "x: f32[2, 5], u: f32[2, 3]",
             "y = ScatterElements(x, i64[2, 3]{4, 0, 1}, u, axis=1) z = Gather(Concat(x, u, axis=1), [6, 7, 2, 3, 5], "
             "axis=1)"),
    IDENTITY(0, "x: f32[2, 21]",
             "y = Pad(x, [0, 3, 0, 0], mode=\"reflect\") z = Concat(Slice(x, [3], [0], [1], [-1]), x, axis=1)"),
    IDENTITY(0, "x: i8[2, 5]",
             "y = Pad(x, [0, -1, 0, 2], i8[]{7}) z = Concat(Slice(x, [1], [5], [1]), ConstantOfShape([2, 2], "
             "value=i8[1]{7}), axis=1)"),
    IDENTITY(0, "x: f32[1, 1, 3, 5]",
             "y = Resize(x, _, [1.0, 1.0, 2.0, 2.0]) z = DepthToSpace(Tile(x, [1, 4, 1, 1]), blocksize=2)"),
    IDENTITY(
        1e-6, "x: f32[1, 3, 4, 10]",
        "y = Resize(x, _, _, [1, 3, 2, 5], mode=\"linear\") z = AveragePool(x, kernel_shape=[2, 2], strides=[2, 2])"),
    IDENTITY(0, "x: f32[5, 2, 3]", "y = ReverseSequence(x, [5, 5]) z = Slice(x, [-1], [-9], [0], [-1])"),
    IDENTITY(
        0, "x: f32[1, 2, 4, 6]",
        "a, i = MaxPool(x, kernel_shape=[2, 3], pads=[1, 0, 0, 1]) y = Identity(a) z = Gather(Reshape(x, [-1]), i)"),
    IDENTITY(0, "x: f32[3, 45]",
             "y, i = TopK(x, [7], largest=0) z = Neg(TopK(Neg(GatherElements(x, i, axis=1)), [7]))"),
    IDENTITY(0, "x: f32[2, 3, 4]",
             "y = Reshape(x, Concat(Shape(x, end=1), [-1], axis=0)) z = Squeeze(Unsqueeze(Flatten(x), [0, 3]))"),
};

static const identity arithmetic[] = {
    IDENTITY(0, "a: i32[75], b: i32[75]",
             "y = Cast(Sub(Mul(Add(a, b), b), a), to=1) p = Cast(a, to=7) q = Cast(b, to=7) z = Cast(Sub(Add(Mul(p, "
             "q), Pow(q, 2)), p), to=1)"),
    IDENTITY(0, "a: i64[67]", "b = Sub(Mul(a, 5), 4) y = Mod(b, 4) z = BitwiseAnd(b, 3)"),
    IDENTITY(0, "a: bool[5, 9], b: bool[9]", "y = Xor(a, b) z = And(Or(a, b), Not(And(a, b)))"),
    IDENTITY(0, "x: f16[3, 19]", "y = Cast(Cast(x, to=16), to=1) z = Neg(Cast(CastLike(Neg(x), bf16[1]), to=1))"),
    IDENTITY(1e-6, "x: f32[7, 7]", "y = MatMul(x, Trilu(f32[7, 7]{1})) z = CumSum(x, -1)"),
    IDENTITY(1e-6, "x: f32[4, 9]",
             "y = ReduceProd(Add(Abs(x), 0.1), [1]) z = Exp(ReduceSum(Log(Add(Abs(x), 0.1)), [1]))"),
    IDENTITY(2e-6, "x: f32[3, 33]", "y = LogSoftmax(x) z = Sub(x, ReduceLogSumExp(x, [1]))"),
    IDENTITY(1e-5, "a: f32[2, 3, 5, 17], b: f32[2, 1, 17, 9]",
             "y = MatMul(a, b) z = ReduceSum(Mul(Unsqueeze(a, [4]), Unsqueeze(b, [2])), [3], keepdims=0)"),
    IDENTITY(1e-5, "a: f32[3, 5, 7], b: f32[3, 4, 7]",
             "y = Einsum(a, b, equation=\"bik,bjk->bij\") z = MatMul(a, Transpose(b, perm=[0, 2, 1]))"),
    IDENTITY(1e-5, "x: f32[2, 3, 21], w: f32[5, 3, 4]",
             "y = Conv(x, w, strides=[2], auto_pad=\"SAME_UPPER\")"
             " z = Squeeze(Conv(Unsqueeze(Pad(x, [0, 0, 1, 0, 0, 2]), [3]), Unsqueeze(w, [3]), strides=[2, 1]), [3])"),
    IDENTITY(1e-5, "x: f32[2, 60, 2]", "y = DFT(DFT(x), inverse=1) z = Identity(x)"),
    IDENTITY(1e-5, "x: f32[1, 131, 2]", "y = DFT(DFT(DFT(DFT(x), inverse=1), inverse=1)) z = Identity(x)"),
    IDENTITY(1e-5, "x: f32[1, 48, 1], w: f32[16]",
             "y = STFT(x, 16, w) z = DFT(Mul(Reshape(x, [1, 3, 16, 1]), Unsqueeze(w, [1])), onesided=1)"),
    {1e-6, "x: f32[3, 11]", "y = local.Leak(local.Leak(x, slope=0.5), slope=0.25) z = PRelu(x, 0.125)",
     "function local.Leak (a) { b = LeakyRelu(a, alpha=@slope) } -> (b)"},
    {1e-6, "x: f32[2, 3, 5]",
     "y = Softmax(Clip(x, min=-0.5), axis=1) e = Exp(Max(x, -0.5)) z = Div(e, ReduceSum(e, axes=[1, 2]))", "opset 9"},
};

static const identity norms[] = {
    IDENTITY(1e-5, "x: f32[5, 37], w: f32[37], b: f32[37]",
             "y = LayerNormalization(x, w, b) d = Sub(x, ReduceMean(x, [-1]))"
             " z = Add(Mul(Div(d, Sqrt(Add(ReduceMean(Pow(d, 2.0), [-1]), 0.00001))), w), b)"),
    IDENTITY(1e-5, "x: f32[3, 16]", "y = RMSNormalization(x, f32[16]{0.25}, epsilon=0.0) z = LpNormalization(x)"),
    IDENTITY(1e-5, "x: f32[2, 6, 11]",
             "y = GroupNormalization(x, f32[6]{1}, f32[6]{0}, num_groups=2)"
             " z = Reshape(InstanceNormalization(Reshape(x, [2, 2, 33]), f32[2]{1}, f32[2]{0}), Shape(x))"),
    IDENTITY(1e-5, "x: f32[2, 3, 13]",
             "y = BatchNormalization(Conv(x, f32[3, 3, 1]{1, 0, 0, 0}), [1.0, 2.0, 3.0], f32[3]{1}, f32[3]{0.5}, "
             "f32[3]{4}, epsilon=0.0)"
             " z = Add(Mul(Sub(x, 0.5), f32[3, 1]{0.5, 1, 1.5}), 1.0)"),
    IDENTITY(1e-5, "x: f32[1, 9, 5]",
             "y = LRN(x, size=3, alpha=1.0, beta=0.5) s = AveragePool(Transpose(Mul(x, x), perm=[0, 2, 1]), "
             "kernel_shape=[3], pads=[1, 1], count_include_pad=1)"
             " z = Div(x, Sqrt(Add(Transpose(s, perm=[0, 2, 1]), 1.0)))"),
};

static const identity quantised[] = {
    IDENTITY(0, "x: f32[3, 29]",
             "y = DequantizeLinear(QuantizeLinear(x, [0.25, 0.125, 0.015625], i8[3]{3}, axis=0), [0.25, 0.125, "
             "0.015625], i8[3]{3}, axis=0)"
             " s = Constant(value=f32[3, 1]{0.25, 0.125, 0.015625}) z = Mul(Round(Div(x, s)), s)"),
    IDENTITY(0, "x: f32[5, 43]",
             "q, _, zero = DynamicQuantizeLinear(x) w = Identity(i8[43, 19]~127) y = Cast(MatMulInteger(q, w, zero, "
             "i8[]{-3}), to=1)"
             " z = MatMul(Sub(Cast(q, to=1), Cast(zero, to=1)), Add(Cast(w, to=1), 3.0))"),
    IDENTITY(0, "x: f32[1, 4, 5, 7]",
             "q = QuantizeLinear(x, 0.01, u8[]{128}) w = Identity(u8[6, 2, 3, 2]~255) y = Cast(ConvInteger(q, w, "
             "u8[]{128}, group=2, pads=[1, 1, 1, 0]), to=1)"
             " z = Conv(Sub(Cast(q, to=1), 128.0), Cast(w, to=1), group=2, pads=[1, 1, 1, 0])"),
    IDENTITY(0.05, "x: f32[3, 2, 5]",
             "w = Identity(i8[1, 5, 12]~127) r = Identity(i8[1, 3, 12]~127)"
             " y = com.microsoft.DynamicQuantizeLSTM(x, w, r, _, _, _, _, _, [0.01], i8[1]{0}, [0.01], i8[1]{0})"
             " z = LSTM(x, Transpose(DequantizeLinear(w, 0.01), perm=[0, 2, 1]), Transpose(DequantizeLinear(r, 0.01), "
             "perm=[0, 2, 1]))"),
};

static const identity recurrent[] = {
    IDENTITY(1e-5, "x: f32[4, 2, 5]",
             "w = Identity(f32[28, 5]) r = Identity(f32[28, 7]) y = Squeeze(LSTM(x, Unsqueeze(w, [0]), Unsqueeze(r, "
             "[0])), [1])"
             " _, _, z = Scan(f32[2, 7]{0}, f32[2, 7]{0}, x, num_scan_inputs=1, body=(h, c, v) {"
             "  i, o, f, g = Split(Add(Gemm(v, w, transB=1), Gemm(h, r, transB=1)), axis=1, num_outputs=4)"
             "  cell = Add(Mul(Sigmoid(f), c), Mul(Sigmoid(i), Tanh(g))) hidden = Mul(Sigmoid(o), Tanh(cell)) } -> "
             "(hidden, cell, hidden))"),
    IDENTITY(
        1e-5, "x: f32[5, 3, 4], w: f32[9, 4], r: f32[9, 9]",
        "y = Squeeze(RNN(x, Unsqueeze(w, [0]), Unsqueeze(r, [0])), [1])"
        " _, z = Loop(5, _, f32[3, 9]{0}, body=(step, going, h) {"
        "  next = Tanh(Add(MatMul(Gather(x, step), Transpose(w)), MatMul(h, Transpose(r)))) } -> (going, next, next))"),
    // The library's layers have no ScaledTanh, so the second is unrolled.
    IDENTITY(1e-5, "x: f32[3, 4, 2], lengths: i32[4]",
             "w = Identity(f32[2, 9, 2]) r = Identity(f32[2, 9, 3]) b = Identity(f32[2, 18]) y = GRU(x, w, r, b, "
             "lengths, direction=\"bidirectional\")"
             " z = GRU(x, w, r, b, lengths, direction=\"bidirectional\", activations=[Sigmoid, ScaledTanh, Sigmoid, "
             "Tanh], activation_alpha=[1.0], activation_beta=[1.0])"),
};

static void check_identity(fixture *t, const identity *of) {
    const written_model file = write_model(t, "%s (%s) { %s } -> (y, z)", of->preamble, of->inputs, of->nodes);
    const model_fixture *m = run_model(set_up_model(t, file, ISOBIT_F32));
    const array *y = m->outputs[0], *z = m->outputs[1];
    EXPECT(t,
           y->count > 0 && y->view.rank == z->view.rank &&
               memcmp(y->view.shape, z->view.shape, sizeof y->view.shape) == 0,
           "y and z have different shapes");
    for (int64_t i = 0; i < z->count; i++) EXPECT(t, isfinite(z->values[i]), "z is not finite");
    expect_each(t, "y", y, z->values, NULL, of->tolerance);
}

static void check_move(fixture *t, int index) { check_identity(t, &moves[index]); }
static void check_arithmetic(fixture *t, int index) { check_identity(t, &arithmetic[index]); }
static void check_norm(fixture *t, int index) { check_identity(t, &norms[index]); }
static void check_quantised(fixture *t, int index) { check_identity(t, &quantised[index]); }
static void check_recurrent(fixture *t, int index) { check_identity(t, &recurrent[index]); }

const test_case model_identities[] = {
    {"model identities of movement", check_move, COUNT_OF(moves), false},
    {"model identities of arithmetic", check_arithmetic, COUNT_OF(arithmetic), false},
    {"model identities of norms", check_norm, COUNT_OF(norms), false},
    {"model identities of quantisation", check_quantised, COUNT_OF(quantised), false},
    {"model identities of recurrence", check_recurrent, COUNT_OF(recurrent), false},
    {0},
};
