"""Random PyTorch modules with their inputs, and a comparison with float64 on any device."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence
from torch.utils._pytree import tree_leaves

import isobit.torch
from support import ROUNDING, assert_close_in_norm, normal, pick, scattered

NORMS = ["LayerNorm", "RMSNorm", "GroupNorm", "LocalResponseNorm", "SyncBatchNorm"]
NORMS += [f"{kind}Norm{rank}d" for kind in ("Batch", "Instance") for rank in (1, 2, 3)]
LAYERS = ["RNN", "LSTM", "GRU"]
CELLS = [name + "Cell" for name in LAYERS]
EVERY = NORMS + LAYERS + CELLS
NEEDS_CUDA = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no CUDA device")]


def draw_norm(rng, name):
    rank = int(name[-2]) + 2 if name.endswith("d") else int(rng.integers(3, 6))
    shape, affine = [int(size) for size in rng.integers(3, 7, rank)], bool(rng.random() < 0.7)
    if name == "LayerNorm":
        module = nn.LayerNorm(shape[-pick(rng, 1, 2) :], elementwise_affine=affine, bias=pick(rng, True, False))
    elif name == "RMSNorm":
        module = nn.RMSNorm(shape[-pick(rng, 1, 2) :], pick(rng, None, 0.1), affine)
    elif name == "GroupNorm":
        shape[1] *= 2
        module = nn.GroupNorm(pick(rng, 1, 2, shape[1]), shape[1], affine=affine)
    elif name == "LocalResponseNorm":
        module = nn.LocalResponseNorm(pick(rng, 2, 3), alpha=1.0, k=2.0)
    else:
        module = getattr(nn, name)(shape[1], 1e-3, pick(rng, 0.3, None), affine, pick(rng, True, True, False))
        if name.startswith("Instance") and rng.random() < 0.3:
            shape = shape[1:]
        elif name == "BatchNorm1d" and rng.random() < 0.5:
            shape = [shape[0] + 4, shape[1]]
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    return module, [scattered(rng, normal(rng, *shape))]


def draw_recurrent(rng, name):
    inputs, units, steps, batch = (int(rng.integers(2, most)) for most in (9, 20, 7, 6))
    options, batches = {"bias": bool(rng.random() < 0.7)}, pick(rng, [batch], [batch], [])
    if name.startswith("RNN"):
        options["nonlinearity"] = pick(rng, "tanh", "relu")
    planes, shape, widths = [], [*batches, inputs], [units] * (1 + name.startswith("LSTM"))
    if name in LAYERS:
        options |= {"num_layers": pick(rng, 1, 2, 3), "bidirectional": pick(rng, True, False)}
        options["batch_first"] = pick(rng, True, False)
        if name == "LSTM" and rng.random() < 0.4:
            options["proj_size"] = widths[0] = units // 2
        planes = [options["num_layers"] * (1 + options["bidirectional"])]
        shape.insert(len(batches) * options["batch_first"], steps)
    state = [scattered(rng, normal(rng, *planes, *batches, width)) for width in widths] if rng.random() < 0.6 else []
    return getattr(nn, name)(inputs, units, **options), [scattered(rng, normal(rng, *shape)), *state]


def draw(rng, name):
    """A module of torch.nn, and its input followed by the parts of its state."""
    torch.manual_seed(rng.integers(1 << 30))
    module, inputs = (draw_norm if name in NORMS else draw_recurrent)(rng, name)
    return module.train(bool(rng.random() < 0.6)), inputs


def call(module, inputs, lengths=None):
    """The results, as a flat list."""
    x, *state = inputs
    if lengths is not None:
        x = pack_padded_sequence(x, lengths, module.batch_first, enforce_sorted=lengths == sorted(lengths)[::-1])
    results = module(x, *([tuple(state)] if len(state) == 2 else state))
    if lengths is not None:
        assert isinstance(results[0], PackedSequence)
        assert results[0].batch_sizes.tolist() == x.batch_sizes.tolist()
        results = results[0].data, results[1]
    return tree_leaves(results)


def train_once(module, inputs, lengths=None, through=None):
    """The results, every gradient and the buffers."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    results, generator = call(module if through is None else through, leaves, lengths), torch.Generator().manual_seed(0)
    upstream = [torch.randn(result.shape, generator=generator).bfloat16().to(result) for result in results]
    return [*results, *torch.autograd.grad(results, [*leaves, *module.parameters()], upstream), *module.buffers()]


def converted(module, **options):
    return isobit.torch.convert(copy.deepcopy(module), **options)


def is_converted(module):
    return module.forward.__func__.__globals__["__name__"].startswith("isobit")


def assert_all_close(found, expected, tolerance=1e-5):
    for ours, theirs in zip(found, expected, strict=True):
        assert_close_in_norm(ours.cpu(), theirs.cpu(), tolerance, floor=0.5)


def check_against_float64(module, inputs, dtype=torch.float32, device="cpu", lengths=None):
    ours, inputs = converted(module).to(device, dtype), [tensor.to(dtype) for tensor in inputs]
    theirs, doubles = module.to(dtype).double(), [tensor.double().contiguous() for tensor in inputs]
    inputs = [tensor.to(device) for tensor in inputs]
    tolerance = 1e-5 + 4 * ROUNDING[dtype]
    assert_all_close(train_once(ours, inputs, lengths), train_once(theirs, doubles, lengths), tolerance)
    with torch.inference_mode():
        results = call(ours, inputs, lengths)
        assert {result.dtype for result in results} == {dtype}
        expected = call(theirs, doubles, lengths)
    assert_all_close([*results, *ours.buffers()], [*expected, *theirs.buffers()], tolerance)


def is_isobits(y):
    """Whether Isobit computed some part of y."""
    return count_nodes(y, "Eager") > 0


def count_nodes(y, name):
    nodes = [y.grad_fn]
    for node in nodes:
        nodes += [each for each, _ in node.next_functions if each and each not in nodes]
    return sum(name in node.name() for node in nodes)
