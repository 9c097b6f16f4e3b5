"""Other frameworks' layouts and options: each is followed, or refused by name."""

import numpy as np
import onnx
import onnxruntime
import pytest
from torch import nn
from torch.nn.utils import prune

import cells
import isobit
from support import assert_close, normal

INPUTS, UNITS = 3, 5
X = normal(np.random.default_rng(0), 4, 2, INPUTS).numpy()


def draw(cell, count=1, **shape):
    rng = np.random.default_rng(1)
    return [cells.draw_weights(rng, cell, INPUTS, UNITS, **shape) for _ in range(count)]


def reordered(array, places):
    pieces = np.split(array, len(places))
    return np.concatenate([pieces[place] for place in places])


def for_onnx(cell, weights):
    order = {"RNN": [0], "LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2]}[cell]
    W, R, first, second = (np.stack([reordered(w[member], order) for w in weights]) for member in range(4))
    P = None if weights[0].peephole is None else np.stack([reordered(w.peephole, [0, 2, 1]) for w in weights])
    return W, R, np.concatenate([first, second], 1), P


def for_keras(cell, w, two_biases=False):
    order = {"RNN": [0], "LSTM": [0, 1, 2, 3], "GRU": [1, 0, 2]}[cell]
    kernel, recurrent, *biases = (reordered(array, order) for array in w[:4])
    return [kernel.T, recurrent.T, np.stack(biases) if two_biases else sum(biases)]


def test_onnx_activations_take_their_numbers_in_order():
    weights = draw("LSTM", 2, peepholes=True)
    net = isobit.LSTM.from_onnx(
        *for_onnx("LSTM", weights),
        direction=b"bidirectional",
        activations=[b"HardSigmoid", b"Tanh", b"LeakyRelu", b"Sigmoid", b"Affine", b"HardSigmoid"],
        activation_alpha=[0.3, 0.1, 0.7],
        activation_beta=[0.4, 0.2],
        clip=0.8,
    )
    gates = dict.fromkeys(["input_gate", "forget_gate", "output_gate"], ("hard_sigmoid", 0.3, 0.4))
    roles = [
        gates | {"cell_output": ("leaky_relu", 0.1)},
        {"candidate": ("affine", 0.7, 0.2), "cell_output": ("hard_sigmoid", 0.2, 0.5)},
    ]
    assert_close(net(X)[0], cells.run("LSTM", weights, X, direction="joined", activations=roles, clip=0.8)[0])


def test_onnx_rnn_refuses_a_number_that_runtimes_read_differently():
    attributes = {"direction": "bidirectional", "activations": ["Tanh", "HardSigmoid"], "activation_alpha": [0.9, 0.05]}
    with pytest.raises(ValueError, match="a number for 'Tanh', which takes none"):
        isobit.RNN.from_onnx(*for_onnx("RNN", draw("RNN", 2))[:3], **attributes)


@pytest.mark.parametrize("activations", [["HardSigmoid", "Tanh"], ["HardSigmoid", "HardSigmoid"]])
def test_onnx_rnn_takes_its_numbers_as_onnx_runtime_does(activations):
    arrays = dict(zip("XWRB", [X, *for_onnx("RNN", draw("RNN", 2))[:3]], strict=True))
    attributes = {"direction": "bidirectional", "hidden_size": UNITS, "activations": activations}
    attributes |= {"activation_alpha": [0.9, 0.05], "activation_beta": [0.1, 0.3]}
    *inputs, output = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "XWRBY")
    graph = onnx.helper.make_graph([onnx.helper.make_node("RNN", arrays, "Y", **attributes)], "", inputs, [output])
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 14)])
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, arrays)
    y, _ = isobit.RNN.from_onnx(arrays["W"], arrays["R"], arrays["B"], **attributes)(X)
    assert_close(y, expected.swapaxes(1, 2).reshape(y.shape))


@pytest.mark.parametrize("attributes", [{}, {"linear_before_reset": 1}])
def test_onnx_gru(attributes):
    weights = draw("GRU")
    y, _ = isobit.GRU.from_onnx(*for_onnx("GRU", weights), direction="reverse", **attributes)(X, lengths=[4, 2])
    options = {"direction": "reverse", "linear_before_reset": bool(attributes)}
    assert_close(y, cells.run("GRU", weights, X, lengths=[4, 2], **options)[0])


@pytest.mark.parametrize(("cell", "reset_after"), [("RNN", False), ("LSTM", False), ("GRU", False), ("GRU", True)])
@pytest.mark.parametrize("go_backwards", [False, True])
def test_keras(cell, reset_after, go_backwards):
    weights = draw(cell)
    config = {"name": "layer", "units": UNITS, "kernel_initializer": {}, "dropout": 0.1, "go_backwards": go_backwards}
    net = getattr(isobit, cell).from_keras(for_keras(cell, weights[0], reset_after), **config)
    expected = cells.run(cell, weights, X[::-1] if go_backwards else X, linear_before_reset=reset_after)
    assert_close(net(X)[0], expected[0])


@pytest.mark.parametrize(("zero_output_for_mask", "padded"), [(False, 0.7616), (True, 0)])
def test_keras_repeats_the_last_output_in_the_padding(zero_output_for_mask, padded):
    net = isobit.RNN.from_keras([np.ones((1, 1), np.float32)] * 2, zero_output_for_mask=zero_output_for_mask)
    y, _ = net(np.array([[[1]], [[9]]], np.float32), lengths=[1])
    assert y.ravel().tolist() == pytest.approx([0.7616, padded], abs=1e-4)


@pytest.mark.parametrize(("version", "slope"), [(2, 0.2), (3, 1 / 6)])
@pytest.mark.parametrize(("merge_mode", "direction"), [("concat", "joined"), ("sum", "summed")])
def test_keras_bidirectional(version, slope, merge_mode, direction):
    weights = draw("LSTM", 2)
    inner = {"activation": "relu", "recurrent_activation": "hard_sigmoid", "go_backwards": False}
    net = isobit.LSTM.from_keras(
        [array for w in weights for array in for_keras("LSTM", w)],
        merge_mode=merge_mode,
        layer={"class_name": "LSTM", "config": inner},
        backward_layer={"class_name": "LSTM", "config": inner | {"activation": "linear", "go_backwards": True}},
        keras_version=version,
    )
    gates = dict.fromkeys(["input_gate", "forget_gate", "output_gate"], ("hard_sigmoid", slope, 0.5))
    roles = [gates | {"candidate": kind, "cell_output": kind} for kind in ("relu", "identity")]
    assert_close(net(X)[0], cells.run("LSTM", weights, X, direction=direction, activations=roles)[0])


def test_onednn_gru():
    (w,) = draw("GRU")
    kernel, recurrent, (first, second) = for_keras("GRU", w, two_biases=True)
    first, second = first.reshape(3, UNITS), second.reshape(3, UNITS)
    bias = np.stack([*(first + second)[:2], first[2], second[2]])
    weights = isobit.Weights(kernel.reshape(INPUTS, 3, UNITS), recurrent.reshape(UNITS, 3, UNITS), bias)
    assert_close(isobit.GRU([weights], layout="onednn")(X)[0], cells.run("GRU", [w], X)[0])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("input_forget", 1),
        ("layout", 1),
        ("direction", "sideways"),
        ("direction", "bidirectional"),
        ("hidden_size", 4),
        ("linear_before_reset", 1),
        ("output_sequence", 1),
        ("activations", ["Sigmoid", "Softsign", "Tanh"]),
        ("activations", ["Sigmoid", "Tanh"]),
        ("activations", ["Sigmoid", "Affine", "Tanh"]),
    ],
)
def test_onnx_refuses_by_name(name, value):
    with pytest.raises(ValueError, match=name):
        isobit.LSTM.from_onnx(*for_onnx("LSTM", draw("LSTM")), **{name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("activation", "selu"),
        ("recurrent_activation", "hard_sigmoid"),
        ("stateful", True),
        ("use_bias", False),
        ("units", 4),
        ("reset_after", True),
        ("merge_mode", "mul"),
        ("keras_version", 1),
    ],
)
@pytest.mark.parametrize("directions", [1, 2])
def test_keras_refuses_by_name(name, value, directions):
    with pytest.raises(ValueError, match=name):
        isobit.LSTM.from_keras(for_keras("LSTM", draw("LSTM")[0]) * directions, **{name: value})


@pytest.mark.parametrize(
    "module",
    [
        nn.RNN(INPUTS, UNITS, nonlinearity="relu"),
        nn.GRU(INPUTS, UNITS, 2, batch_first=True, bidirectional=True),
        nn.utils.parametrizations.weight_norm(nn.LSTM(INPUTS, UNITS, proj_size=2), "weight_hh_l0"),
    ],
    ids=lambda module: module.mode,
)
def test_torch_reads_a_modules_settings(module):
    x = normal(np.random.default_rng(0), 4, 2, INPUTS)
    assert_close(getattr(isobit, module.mode.partition("_")[0]).from_torch(module)(x)[0], module(x)[0])


def test_torch_refuses_by_name():
    weights = nn.LSTM(INPUTS, UNITS, 2, bidirectional=True).state_dict()
    for name in weights:
        with pytest.raises(ValueError, match=f"lacks {name}$"):
            isobit.LSTM.from_torch({other: array for other, array in weights.items() if other != name})
    for name in ["weight_hh_l0_g", "lstm.weight_ih_l0", "weight_ih"]:
        with pytest.raises(ValueError, match=f"has {name};"):
            isobit.LSTM.from_torch(weights | {name: X})
    for name in ["nonlinearity", "dropout"]:
        with pytest.raises(ValueError, match=name):
            isobit.LSTM.from_torch(weights, **{name: True})
    with pytest.raises(ValueError, match=r"weights\.input has shape"):
        isobit.GRU.from_torch(weights)
    with pytest.raises(TypeError, match="state_dict"):
        isobit.LSTM.from_torch(nn.Linear(1, 1))
    with pytest.raises(ValueError, match="weight_hh_l0 is computed by a hook"):
        isobit.LSTM.from_torch(prune.identity(nn.LSTM(1, 1), "weight_hh_l0"))
    with pytest.raises(ValueError, match="batch_first is True; expected False"):
        isobit.LSTM.from_torch(nn.LSTM(1, 1), batch_first=True)
