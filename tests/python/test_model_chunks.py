"""A model for whole sequences gives the same bits in chunks, and a stream gives the same bits among others."""

import re

import numpy as np
import onnx
import onnx.parser
import pytest

import isobit

CHANNELS, LENGTH = 6, 48


def model_of(body, seed=0):
    """From x[batch, channel, time] to y. A name such as w4x6 is a random weight of that shape, and i0_n1 is [0, -1]."""
    rng = np.random.default_rng(seed)
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20]> net (float[B, {CHANNELS}, T] x) => (float[] y) {{ {body} }}'
    )
    for name in sorted(set(re.findall(r"\b(?:w\d+(?:x\d+)*|in?\d+(?:_n?\d+)*)\b", body))):
        if name[0] == "w":
            value = rng.uniform(-0.5, 0.5, [int(size) for size in name[1:].split("x")]).astype(np.float32)
        else:
            value = np.array([int(number) for number in name[1:].replace("n", "-").split("_")])
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    for node in model.graph.node:
        node.name = f"makes_{next(filter(None, node.output))}"
    return isobit.Model(model.SerializeToString())


def time_first(layer, source="x"):
    return f"t = Transpose<perm=[2,0,1]>({source}) {layer} s = Squeeze(r, i1) y = Transpose<perm=[1,2,0]>(s)"


def as_image(layer, order="0,1,2,3"):
    """`layer` takes m, with 16 channels of 3 rows, to r. Time is along the width, or with another order the height."""
    return (
        f"c = Conv(x, w48x6x1) i = Reshape(c, i0_16_3_n1) m = Transpose<perm=[{order}]>(i) {layer}"
        f" o = Transpose<perm=[{order}]>(r) y = Reshape(o, i0_48_n1)"
    )


SPELT_NORM = (
    "m = ReduceMean(p, i1) d = Sub(p, m) s = Mul(d, d) v = ReduceMean(s, i1) e = Constant<value_float=0.01>()"
    " a = Add(v, e) r = Sqrt(a) n = Div(d, r) k = Mul(n, w6x1)"
)

# The body, its delay, and the number that each chunk's length must be a multiple of.
STREAMABLE = {
    "element-wise": ("a = Tanh(x) y = Mul(a, w6x1)", 0, 1),
    "causal convolution": ("y = Conv<pads=[2,0]>(x, w5x6x3, w5)", 0, 1),
    "dilated": ("y = Conv<pads=[8,0], dilations=[4]>(x, w5x6x3)", 0, 1),
    "depthwise": ("y = Conv<pads=[3,0], group=6>(x, w6x1x4, w6)", 0, 1),
    "padded first": ("p = Pad(x, i0_0_2_0_0_0) y = Conv(p, w5x6x3)", 0, 1),
    "chomped": ("c = Conv<pads=[2,2]>(x, w5x6x3) y = Slice(c, i0, in2, i2)", 0, 1),
    "centred": ("y = Conv<pads=[2,2]>(x, w5x6x5, w5)", 2, 1),
    "valid": ("y = Conv(x, w5x6x4, w5)", 3, 1),
    "two centred": ("a = Conv<pads=[1,1]>(x, w6x6x3, w6) b = Sigmoid(a) y = Conv<pads=[2,2]>(b, w5x6x5, w5)", 3, 1),
    "residual": ("a = Conv<pads=[1,1]>(x, w6x6x3, w6) y = Add(a, x)", 1, 1),
    "joined": ("a = Conv<pads=[1,1]>(x, w5x6x3, w5) y = Concat<axis=1>(a, x)", 1, 1),
    "strided": ("y = Conv<pads=[2,0], strides=[2]>(x, w5x6x4, w5)", 0, 2),
    "transposed": ("y = ConvTranspose<strides=[2], pads=[0,2]>(x, w6x5x4, w5)", 0, 1),
    "down and up": (
        "a = Conv<pads=[1,1], strides=[2]>(x, w5x6x4) y = ConvTranspose<strides=[2], pads=[1,1]>(a, w5x6x4)",
        3,
        2,
    ),
    "3×3": (as_image("r = Conv<pads=[1,2,1,0]>(m, w16x16x3x3, w16)"), 0, 1),
    "3×3 down the rows": (as_image("r = Conv<pads=[1,1,1,1]>(m, w16x16x3x3, w16)", "0,1,3,2"), 1, 1),
    "3×3 residual block": (
        as_image(
            "a = Conv<pads=[1,1,1,1]>(m, w16x16x3x3) b = Relu(a) d = Conv<pads=[1,0,1,2]>(b, w16x16x3x3) r = Add(d, m)"
        ),
        3,
        1,
    ),
    "spelt-out norm": (f"p = Conv<pads=[1,1]>(x, w6x6x3) {SPELT_NORM} y = Add(k, x)", 1, 1),
    "SiLU of padding": ("p = Pad(x, i0_0_2_0_0_0) s = Sigmoid(p) y = Mul(s, p)", 0, 1),
    "max pool": ("y = MaxPool<kernel_shape=[3], pads=[2,0]>(x)", 0, 1),
    "average pool": ("y = AveragePool<kernel_shape=[3], strides=[3]>(x)", 0, 3),
    "lstm": (time_first("r = LSTM<hidden_size=5>(t, w1x20x6, w1x20x5, w1x40)"), 0, 1),
    "gru": (time_first("r = GRU<hidden_size=5, linear_before_reset=1>(t, w1x15x6, w1x15x5, w1x30)"), 0, 1),
    "gru after look-ahead": (
        "c = Conv<pads=[1,1]>(x, w6x6x3, w6)" + time_first("r = GRU<hidden_size=5>(t, w1x15x6, w1x15x5, w1x30)", "c"),
        1,
        1,
    ),
    "norm over channels": (
        "t = Transpose<perm=[0,2,1]>(x) n = LayerNormalization(t, w6) m = MatMul(n, w6x9) s = Softmax(m)"
        " y = Transpose<perm=[0,2,1]>(s)",
        0,
        1,
    ),
    "time in the batch": (
        "t = Transpose<perm=[0,2,1]>(x) size = Shape(t) f = Reshape(t, in1_6) m = Gemm(f, w6x6, w6)"
        " r = Reshape(m, size) y = Transpose<perm=[0,2,1]>(r)",
        0,
        1,
    ),
}


def random_sequence(*leading):
    return np.random.default_rng(1).standard_normal((*leading, CHANNELS, LENGTH), np.float32)


def in_chunks(stream, x, lengths):
    chunks = np.split(x, np.cumsum(lengths)[:-1], axis=-1)
    return np.concatenate([stream.run(None, {"x": chunk})[0] for chunk in chunks], axis=-1)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("case", STREAMABLE)
def test_chunks_give_the_bits_of_the_whole_run(case, batch):
    body, delay, stride = STREAMABLE[case]
    model, x = model_of(body), random_sequence(batch)
    (whole,) = model.run(None, {"x": x})
    stream = model.stream(time_axes={"x": 2})
    frames = LENGTH // stride
    for lengths in [1] * frames, [frames], [3, 1, 1, 7, 2, frames - 14]:
        y = in_chunks(stream, x, np.array(lengths) * stride)
        assert stream.delay == {"y": delay}
        assert not y[..., :delay].any()
        assert y[..., delay:].tobytes() == whole[..., : y.shape[-1] - delay].tobytes()
        stream.reset()


@pytest.mark.parametrize(
    ("body", "node"),
    [
        (time_first('r = RNN<hidden_size=5, direction="reverse">(t, w1x5x6, w1x5x5)'), "r"),
        ("m = ReduceMean(x, i2) y = Sub(x, m)", "m"),
        ("y = Softmax<axis=2>(x)", "y"),
        ("y = InstanceNormalization(x, w6, w6)", "y"),
        ("y = GlobalAveragePool(x)", "y"),
        ("t = Transpose<perm=[0,2,1]>(x) y = MatMul(t, x)", "y"),
        ("t = Transpose<perm=[0,2,1]>(x) y = MatMul(x, t)", "y"),
        ("y = Slice(x, in1, in1000, i2, in1)", "y"),
        ("y = Gather<axis=2>(x, i0)", "y"),
        ("y = Concat<axis=2>(x, x)", "y"),
        ('y = Pad<mode="reflect">(x, i0_0_2_0_0_0)', "y"),
        ("size = Shape<start=2>(x) n = Cast<to=1>(size) y = Div(x, n)", "y"),
        ("size = Shape<start=2>(x) m = Min(size, i10) n = Cast<to=1>(m) y = Div(x, n)", "m"),
        ("size = Shape<start=2>(x) long = Greater(size, i9999) n = Cast<to=1>(long) y = Add(x, n)", "long"),
    ],
)
def test_what_cannot_be_streamed_is_refused_by_name(body, node):
    stream = model_of(body).stream(time_axes={"x": 2})
    with pytest.raises(ValueError, match=f"makes_{node}.*cannot be streamed"):
        stream.run(None, {"x": random_sequence(1)})


def test_a_refused_chunk_leaves_the_stream_as_it_was():
    model, x = model_of(STREAMABLE["strided"][0]), random_sequence(1)
    stream = model.stream(time_axes={"x": -1})
    first = stream.run(None, {"x": x[..., :4]})[0]
    with pytest.raises(ValueError, match="with 3 time steps; expected a multiple of its stride, 2"):
        stream.run(None, {"x": x[..., 4:7]})
    with pytest.raises(ValueError, match="the stream's state"):
        stream.run(None, {"x": random_sequence(2)})
    rest = stream.run(None, {"x": x[..., 4:]})[0]
    assert np.concatenate([first, rest], axis=-1).tobytes() == model.run(None, {"x": x})[0].tobytes()


@pytest.mark.parametrize("layer", ["GRU<hidden_size=5>(t, w1x15x6, w1x15x5", "LSTM<hidden_size=5>(t, w1x20x6, w1x20x5"])
def test_a_run_that_fails_after_a_layer_leaves_its_state(layer):
    """The index is in range only while the input is within 100 of zero."""
    index = "m = ReduceMax<keepdims=0>(x, i1) f = Cast<to=7>(m) q = Div(f, i100) e = Unsqueeze(q, i1)"
    body = f"t = Transpose<perm=[2,0,1]>(x) r = {layer}, , , w1x1x5) s = Squeeze(r, i1) u = Transpose<perm=[1,2,0]>(s)"
    model, x = model_of(f"{body} {index} y = GatherElements<axis=1>(u, e)"), random_sequence(1)
    stream = model.stream(time_axes={"x": 2})
    first = stream.run(None, {"x": x[..., :24]})[0]
    with pytest.raises(ValueError, match="index"):
        stream.run(None, {"x": x[..., 24:] + 1000})
    rest = stream.run(None, {"x": x[..., 24:]})[0]
    assert np.concatenate([first, rest], axis=-1).tobytes() == model.run(None, {"x": x})[0].tobytes()


def test_a_batch_is_not_taken_for_the_streams():
    with pytest.raises(ValueError, match="expected one more axis in front"):
        model_of("y = Relu(x)").stream(states={}, count=4).run(None, {"x": random_sequence(4)})


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("case", STREAMABLE)
def test_each_of_many_streams_has_the_bits_that_it_has_alone(case, batch):
    model, x = model_of(STREAMABLE[case][0]), random_sequence(5, batch)
    many = model.stream(time_axes={"x": 2}, count=len(x))
    before = in_chunks(many, x[..., :18], [6, 12])
    many.reset(3)
    after = in_chunks(many, x[..., 18:], [6, 24])
    for index, own in enumerate(x):
        alone = model.stream(time_axes={"x": 2})
        assert before[index].tobytes() == in_chunks(alone, own[..., :18], [18]).tobytes()
        if index == 3:
            alone.reset()
        assert after[index].tobytes() == in_chunks(alone, own[..., 18:], [30]).tobytes()


def test_bad_options_are_named():
    model, feed = model_of("y = Relu(x)"), {"x": random_sequence(1)}
    with pytest.raises(ValueError, match="no input 'z'"):
        model.stream(time_axes={"z": 2})
    with pytest.raises(ValueError, match="has no axis 3"):
        model.stream(time_axes={"x": 3}).run(None, feed)
    with pytest.raises(ValueError, match="count is 0"):
        model.stream(states={}, count=0)
    with pytest.raises(TypeError, match="would carry nothing"):
        model.stream(count=2)
    many = model.stream(time_axes={"x": 2}, count=4)
    with pytest.raises(RuntimeError, match="until the stream has run"):
        assert many.delay
    with pytest.raises(ValueError, match="first axis for 4 streams"):
        many.run(None, feed)
    with pytest.raises(IndexError, match="stream 4 of 4"):
        many.reset(4)
