"""Recurrent and linear layers against PyTorch in float64, and against finite differences where PyTorch lacks a cell."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import cells
import isobit
from support import (
    ROUNDING,
    as_numpy,
    assert_close,
    assert_close_in_norm,
    assert_same_bits,
    exact,
    leaf,
    normal,
    pick,
    scattered,
)

CELLS = list(cells.GATES)
STORAGE = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
ROLES = {
    "RNN": ["candidate"],
    "GRU": ["reset_gate", "update_gate", "candidate"],
    "LSTM": ["input_gate", "forget_gate", "candidate", "output_gate", "cell_output"],
}


def as_state(parts):
    return tuple(parts) if len(parts) == 2 else parts[0]


def parts_of(state):
    return list(state) if isinstance(state, tuple) else [state]


def draw_module(rng, cell):
    torch.manual_seed(rng.integers(1 << 30))
    units = int(rng.integers(2, 40))
    options = {"num_layers": pick(rng, 1, 1, 2, 3), "bias": rng.random() < 0.7, "bidirectional": rng.random() < 0.5}
    if cell == "LSTM" and rng.random() < 0.4:
        options["proj_size"] = int(rng.integers(1, units))
    extra = {"nonlinearity": pick(rng, "tanh", "relu")} if cell == "RNN" else {}
    return getattr(nn, cell)(int(rng.integers(1, 30)), units, **options, **extra), extra


def draw_run(rng, module):
    """x, the parts of the initial state, and the lengths."""
    steps, batch = int(rng.integers(1, 9)), int(rng.integers(1, 12))
    planes = module.num_layers * (1 + module.bidirectional)
    widths = [module.proj_size or module.hidden_size, module.hidden_size][: 1 + isinstance(module, nn.LSTM)]
    state = [scattered(rng, normal(rng, planes, batch, width)) for width in widths]
    lengths = rng.integers(1, steps + 1, batch).tolist() if rng.random() < 0.5 else None
    return scattered(rng, normal(rng, steps, batch, module.input_size)), state, lengths


def run_in_torch(module, x, state, lengths):
    if lengths is None:
        y, final = module(x, as_state(state))
    else:
        packed, final = module(pack_padded_sequence(x, lengths, enforce_sorted=False), as_state(state))
        y, _ = pad_packed_sequence(packed, total_length=len(x))
    return [y, *parts_of(final)]


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("cell", CELLS)
def test_outputs_match_pytorch(cell, seed):
    rng = np.random.default_rng([seed, CELLS.index(cell)])
    module, extra = draw_module(rng, cell)
    x, state, lengths = draw_run(rng, module)
    precision = pick(rng, "f32", "f32", "bf16", "f16", "int8")
    net = getattr(isobit, cell).from_torch(dict(module.named_parameters()), precision, **extra)

    wide = copy.deepcopy(module).double().requires_grad_(False)
    for name, matrix in wide.named_parameters():
        if name.startswith("weight") and precision in STORAGE:
            matrix.copy_(matrix.to(STORAGE[precision]))
    expected = run_in_torch(wide, exact(x), [exact(part) for part in state], lengths)

    convert = as_numpy if seed % 2 else lambda tensor: tensor
    y, final = net(convert(x), as_state([convert(part) for part in state]), lengths)
    for found, wanted in zip([y, *parts_of(final)], expected, strict=True):
        if precision == "int8":
            assert_close_in_norm(found, wanted, 0.02)
        else:
            assert_close(found, wanted)


def backward(net, weights, x, state, lengths, upstream, recompute):
    """The gradients of x, the state's parts and the weights, given those of y and the final state."""
    network, blank = net._network, lambda array: None if array is None else np.full(array.shape, np.nan, np.float32)
    tape = np.empty(network.tape_size(*x.shape[:2], recompute), np.uint8)
    network.forward(x, None, as_state(state), None, lengths, tape, recompute)
    dx, dstate = blank(x), [blank(part) for part in state]
    dweights = tuple(isobit.Weights(*map(blank, layer)) for layer in weights)
    network.backward(x, upstream[0], as_state(upstream[1:]), dx, as_state(dstate), dweights, lengths, tape, recompute)
    return [dx, *dstate, *(array for layer in dweights for array in layer if array is not None)]


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("cell", CELLS)
def test_gradients_match_pytorch(cell, seed):
    rng = np.random.default_rng([seed, CELLS.index(cell), 1])
    module, extra = draw_module(rng, cell)
    x, state, lengths = draw_run(rng, module)
    wide, leaves = copy.deepcopy(module).double(), [leaf(tensor) for tensor in [x, *state]]
    outputs = run_in_torch(wide, leaves[0], leaves[1:], lengths)
    upstream = [scattered(rng, normal(rng, *output.shape)) for output in outputs]
    expected = torch.autograd.grad(outputs, [*leaves, *wide.parameters()], [exact(tensor) for tensor in upstream])

    net = getattr(isobit, cell).from_torch(module.state_dict(), **extra)
    weights = isobit._frameworks.read_torch(cell.lower(), module.state_dict(), extra)["weights"]
    found = backward(net, weights, x, state, lengths, upstream, recompute=bool(seed % 2))
    for gradient, wanted in zip(found, expected, strict=True):
        assert_close_in_norm(gradient, wanted, 1e-4)


def draw_unusual(rng, cell):
    """Weights, options, x, the state's parts and lengths, with whatever PyTorch lacks."""
    kinds = ["sigmoid", "tanh", "relu", ("leaky_relu", 0.2), ("affine", 0.5, 0.1), ("hard_sigmoid", 0.3, 0.5)]
    direction = pick(rng, "forward", "reverse", "joined", "summed")
    sides, layers = 1 + (direction in ("joined", "summed")), pick(rng, 1, 2)
    options = {"direction": direction, "clip": pick(rng, None, 0.6)}
    options["activations"] = [{r: pick(rng, *kinds) for r in ROLES[cell] if rng.random() < 0.4} for _ in range(sides)]
    shape = {"biased": rng.random() < 0.8}
    if cell == "LSTM":
        options["cell_clip"] = pick(rng, None, 0.5)
        shape |= {"peepholes": rng.random() < 0.7, "projection": pick(rng, 0, 3)}
    if cell == "GRU":
        options["linear_before_reset"] = rng.random() < 0.3

    inputs, units, steps, batch = (int(rng.integers(1, most)) for most in (7, 20, 6, 5))
    outputs = shape.get("projection") or units
    widths = [inputs, outputs * (1 + (direction == "joined"))][:layers]
    weights = [cells.draw_weights(rng, cell, width, units, **shape) for width in widths for _ in range(sides)]
    state = [normal(rng, len(weights), batch, width).numpy() for width in [outputs, units][: 1 + (cell == "LSTM")]]
    lengths = rng.integers(0, steps + 1, batch) if rng.random() < 0.5 else None
    return weights, options, normal(rng, steps, batch, inputs).numpy(), state, lengths


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("cell", CELLS)
def test_unusual_cells_match_their_formulas_and_finite_differences(cell, seed):
    rng = np.random.default_rng([seed, CELLS.index(cell), 2])
    weights, options, x, state, lengths = draw_unusual(rng, cell)
    inputs = [x, *state, *(array for layer in weights for array in layer if array is not None)]

    def formulas(arrays):
        rest = iter(arrays[1 + len(state) :])
        layers = [isobit.Weights(*(None if array is None else next(rest) for array in layer)) for layer in weights]
        return cells.run(cell, layers, *arrays[: 1 + len(state)], lengths=lengths, **options)[: 1 + len(state)]

    net = getattr(isobit, cell)(weights, **options)
    y, final = net(x, as_state(state), lengths)
    for found, wanted in zip([y, *parts_of(final)], formulas(inputs), strict=True):
        assert_close(found, wanted)

    upstream = [normal(rng, *array.shape).numpy() for array in [y, *state]]
    for index, gradient in enumerate(backward(net, weights, x, state, lengths, upstream, recompute=bool(seed % 2))):
        along, step = rng.standard_normal(gradient.shape), 1e-7
        ends = [formulas([*inputs[:index], inputs[index] + s * along, *inputs[index + 1 :]]) for s in (step, -step)]
        slope = sum(((high - low) * weight).sum() for high, low, weight in zip(*ends, upstream, strict=True)) / 2 / step
        assert abs((gradient * along).sum() - slope) <= 1e-4 * max(np.linalg.norm(gradient), 1e-2)


@pytest.mark.parametrize("cell", CELLS)
def test_a_cells_weights_and_a_lone_sequence(cell):
    torch.manual_seed(0)
    module = getattr(nn, cell + "Cell")(3, 5).requires_grad_(False)
    x, expected = torch.randn(4, 3), None
    for row in x:
        expected = module(row, expected)
    y, final = getattr(isobit, cell).from_torch(module.state_dict())(x)
    assert y.shape == (4, 5)
    for found, wanted in zip(parts_of(final), parts_of(expected), strict=True):
        assert_close(found, wanted[None])


@pytest.mark.parametrize("dtype", ROUNDING)
def test_the_state_is_f32_so_that_streaming_is_exact(dtype):
    torch.manual_seed(0)
    net, x = isobit.LSTM.from_torch(nn.LSTM(3, 5, 2).state_dict()), torch.randn(6, 2, 3).to(dtype)
    whole, _ = net(x)
    first, state = net(x[:2])
    kept = copy.deepcopy(state)
    second, _ = net(x[2:], state)
    assert (whole.dtype, state[0].dtype) == (dtype, torch.float32)
    assert_same_bits(torch.cat([first, second]), whole)
    assert_same_bits(torch.cat(state), torch.cat(kept))


def test_integer_weights_with_static_scales():
    rng = np.random.default_rng(0)
    w, r = (rng.integers(-127, 128, (6, width), np.int8) for width in (4, 6))
    x, scales = rng.integers(0, 256, (1, 3, 4), np.uint8), rng.uniform(300, 400, 6).astype(np.float32)
    weights = isobit.Weights(w, r, input_scale=scales, recurrent_scale=scales)
    y, hidden = isobit.RNN([weights], precision="int8", static_scale=100, static_shift=128)(x)
    expected = np.tanh((x - 128.0) @ w.T / (100 * scales))
    assert_close(hidden, expected)
    np.testing.assert_array_equal(y, np.rint(expected * 100 + 128).astype(np.uint8), strict=True)


def test_a_static_scale_needs_its_shift():
    weights = isobit.Weights(*np.ones((2, 1, 1), np.float32))
    with pytest.raises(ValueError, match="static_shift"):
        isobit.RNN([weights], precision="int8", static_scale=100)


def test_a_weight_that_would_overflow_is_refused_by_name():
    weights = nn.GRU(2, 3, 2).state_dict()
    weights["weight_hh_l1"][4, 1] = 7e4
    with pytest.raises(ValueError, match=r"weights\.recurrent.*70000.*layer 1"):
        isobit.GRU.from_torch(weights, "f16")
    with pytest.raises(ValueError, match="70000"):
        isobit.Linear(weights["weight_hh_l1"], precision="f16")


@torch.no_grad()
def test_int8_with_one_feature_far_larger_than_the_rest():
    torch.manual_seed(0)
    module, x = nn.LSTM(40, 128), torch.randn(50, 4, 40)
    x[..., 7] *= 1000
    module.weight_ih_l0[:, 7] /= 1000
    assert_close_in_norm(isobit.LSTM.from_torch(module, "int8")(x)[0], module(x)[0], 0.02)


@pytest.mark.parametrize("seed", range(40))
def test_int8_sums_are_within_their_bound(seed):
    """The bound of docs/operators.md, with features of any size and inputs that are far from centred."""
    rng = np.random.default_rng(seed)
    inputs, sizes = int(rng.integers(1, 300)), 10.0 ** rng.uniform(-4, 4, 300)
    weight = (rng.uniform(-1, 1, (50, inputs)) * sizes[:inputs]).astype(np.float32)
    x = pick(rng, rng.standard_normal((9, inputs)), rng.integers(0, 256, (9, inputs))).astype(np.float32)
    x /= pick(rng, 1, sizes[:inputs].astype(np.float32))
    error = np.abs(isobit.Linear(weight, precision="int8")(x) - x.astype(np.float64) @ weight.T)

    magnitude = np.abs(weight.astype(np.float64))
    balance = magnitude.mean(0)
    balance = (magnitude / (magnitude / balance).mean(1, keepdims=True)).mean(0)
    u, v = np.abs(x) * balance, magnitude / balance
    assert (error <= (np.outer(u.max(1), v.sum(1)) + np.outer(u.sum(1), v.max(1))) / 250).all()


@pytest.mark.parametrize("precision", [*STORAGE, "int8"])
def test_an_infinite_input_is_not_lost(precision):
    y = isobit.Linear(np.ones((3, 2), np.float32), precision=precision)(np.array([[np.inf, 1], [1, 1]], np.float32))
    assert np.isfinite(y).tolist() == [[False] * 3, [True] * 3]


@pytest.mark.parametrize(("weight", "x"), [(1e19, 1e-19), (1e-19, 1e19)])
def test_linear_flushes_nothing(weight, x):
    assert isobit.Linear(np.full((1, 1), weight, np.float32))(np.full(1, x, np.float32)) == pytest.approx(1)


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
@pytest.mark.parametrize("precision", ["f32", "int8"])
def test_layers_can_be_copied_and_pickled(twin_of, precision):
    module, x = nn.GRU(3, 5, 2, batch_first=True).requires_grad_(False), torch.randn(4, 2, 3)
    net, linear = isobit.GRU.from_torch(module, precision), isobit.Linear(module.weight_ih_l0, precision=precision)
    module.weight_ih_l0.zero_()
    assert_same_bits(twin_of(net)(x)[0], net(x)[0])
    assert_same_bits(twin_of(linear)(x), linear(x))


@pytest.mark.parametrize("seed", range(30))
def test_linear(seed):
    rng = np.random.default_rng(seed)
    inputs, outputs = int(rng.integers(1, 70)), int(rng.integers(8, 70))
    precision, activation = pick(rng, *STORAGE, "int8"), pick(rng, None, "relu", "sigmoid", "tanh")
    weight = scattered(rng, (normal(rng, outputs, inputs) / inputs**0.5).to(STORAGE.get(precision, torch.float32)))
    bias = pick(rng, None, normal(rng, outputs))
    x = scattered(rng, normal(rng, *rng.integers(1, 5, seed % 5), inputs))
    expected = nn.functional.linear(exact(x), exact(weight), None if bias is None else exact(bias))
    expected = getattr(torch, activation)(expected) if activation else expected
    y = isobit.Linear(weight, bias, activation=activation, precision=precision)(as_numpy(x) if seed % 2 else x)
    assert_close_in_norm(y, expected, 0.02 if precision == "int8" else 1e-6)


@pytest.mark.parametrize(
    ("activation", "function"),
    [
        *((name, getattr(nn.functional, name)) for name in ["relu", "leaky_relu", "silu", "gelu", "sigmoid", "tanh"]),
        ("identity", lambda x: x),
        (("leaky_relu", 0.25), lambda x: nn.functional.leaky_relu(x, 0.25)),
        (("affine", 0.5, -1.0), lambda x: 0.5 * x - 1),
        ("hard_sigmoid", lambda x: (0.2 * x + 0.5).clamp(0, 1)),
    ],
)
def test_linear_takes_every_activation(activation, function):
    x, weight = torch.randn(1, 2, 1, 2, 1, 2, 3, 9), torch.randn(20, 9)
    assert_close_in_norm(isobit.Linear(weight, activation=activation)(x), function(exact(x) @ exact(weight).T), 1e-6)


def test_a_cells_batch_is_not_taken_for_a_sequence():
    with pytest.raises(ValueError, match="a batch to a cell"):
        isobit.GRU.from_torch(nn.GRUCell(4, 4))(np.zeros((3, 4), np.float32))


def test_another_kind_of_module_is_named():
    with pytest.raises(TypeError, match="of type GRU; expected"):
        isobit.LSTM.from_torch(nn.GRU(4, 4))
