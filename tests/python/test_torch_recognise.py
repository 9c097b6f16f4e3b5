"""Norms that a class spells out in plain operations."""

import copy
import pickle

import pytest
import torch
from torch import nn

from isobit.torch import FallbackWarning, convert
from modules import NEEDS_CUDA, assert_all_close, converted, count_nodes, is_isobits, train_once

WIDTH = 24


class Spelt(nn.Module):
    """Its subclasses differ in their forward."""

    def __init__(self, eps=1e-3):
        super().__init__()
        self.eps, self.gain = eps, nn.Parameter(torch.randn(WIDTH))

    def rms(self, x, axis=-1):
        return x * torch.rsqrt(x.pow(2).mean(axis, keepdim=True) + self.eps)


class CastFirst(Spelt):
    def forward(self, x):
        return self.gain * self.rms(x.float()).to(x.dtype)


class OnePlus(Spelt):
    def forward(self, x):
        return (self.rms(x.float()) * (1.0 + self.gain.float())).type_as(x)


class Literal(Spelt):
    def forward(self, x, gate=None):
        y = x / (x.square().sum(-1, keepdim=True) / WIDTH + 0.01).sqrt() * self.gain
        return y if gate is None else y * gate


class ChannelsFirst(Spelt):
    def __init__(self):
        super().__init__()
        self.shift = nn.Parameter(torch.randn(WIDTH))

    def forward(self, x):
        return self.gain[:, None, None] * self.rms(x - x.mean(1, keepdim=True), 1) + self.shift[:, None, None]


class Frozen(nn.Module):
    def __init__(self, eps=1e-5):
        super().__init__()
        self.eps = eps
        for name in ("spread", "shift", "gain", "centre"):
            self.register_buffer(name, torch.rand(WIDTH))
        self.spread[0] = 0

    def forward(self, x):
        scale = (self.gain * (self.spread + self.eps).rsqrt()).reshape(1, -1, 1, 1)
        return x * scale + (self.shift.view(-1, 1, 1) - self.centre.view(-1, 1, 1) * scale)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("x_type", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("weight_type", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", [CastFirst, OnePlus, Literal, ChannelsFirst, Frozen])
def test_results_have_the_classs_values_types_and_layouts(kind, weight_type, x_type, autocast, device):
    theirs = kind().to(device, weight_type)
    ours = pickle.loads(pickle.dumps(converted(theirs)))
    x = (0.05 * torch.randn(3, WIDTH, 5, WIDTH)).to(device, x_type, memory_format=torch.channels_last).requires_grad_()
    with torch.autocast(device, torch.bfloat16, enabled=autocast):
        found, expected = ours(x), theirs(x)
    assert is_isobits(found)
    assert (found.dtype, found.stride()) == (expected.dtype, expected.stride())
    if x_type is weight_type is torch.float32:
        assert_all_close(train_once(ours, [x]), train_once(theirs, [x]))
    else:
        assert (found - expected).float().norm() < 0.02 * expected.float().norm()


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, dy):
        return -dy


def with_constant_scale(self, x):
    with torch.no_grad():
        scale = torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps)
    return x * scale * self.gain


def count_calls(self, x):
    self.calls = getattr(self, "calls", 0) + 1
    return self.rms(x) * self.gain


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: (self.rms(x) * self.gain).clamp(-1e4, 1e4),
        lambda self, x: self.rms(x) * self.gain * (2 if x.shape[0] > 100 else 1),
        lambda self, x: self.rms(x) * self.gain * (2 if x.sum() > 1e9 else 1),
        lambda self, x: self.rms(x) * self.gain * 1.0001,
        lambda self, x: self.rms(x, (-2, -1)) * self.gain,
        lambda self, x: self.rms(x.reshape(-1, WIDTH)).reshape(2, 2, WIDTH) * self.gain,
        lambda self, x: self.rms(x).to(torch.bfloat16) * self.gain,
        lambda self, x: x / (x.pow(2).mean(-1, keepdim=True).sqrt() + self.eps) * self.gain,
        lambda self, x: (x - x.mean(-1, keepdim=True)) / (x.var(-1, keepdim=True) + self.eps).sqrt() * self.gain,
        lambda self, x: x.mul_(torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps)) * self.gain,
        lambda self, x: (self.rms(x) * self.gain, x),
        lambda self, x, other: self.rms(x + other) * self.gain,
        lambda self, x: x / (x.pow(2).mean(-1, keepdim=True).sqrt() + 1e-12) * self.gain,
        lambda self, x: Reversed.apply(self.rms(x) * self.gain),
        lambda self, x: self.rms(x) * Reversed.apply(self.gain),
        with_constant_scale,
        count_calls,
    ],
)
def test_a_class_that_is_nearly_a_norm_is_left(forward):
    module = type("Nearly", (Spelt,), {"forward": forward})()
    before = set(vars(module))
    with pytest.warns(UserWarning, match="nothing to convert"):
        convert(module)
    assert set(vars(module)) == before


def test_later_changes_and_other_arguments_are_obeyed():
    class Switched(Spelt):
        def forward(self, x):
            return self.rms(x, 2) * self.gain if self.training else x

    x = 0.1 * torch.randn(2, 3, WIDTH)
    for theirs, inputs in [(CastFirst(), [x]), (Literal(), [x, x])]:
        ours = converted(theirs)
        ours(x)
        ours.eps = theirs.eps = 0.5
        assert_all_close([ours(*inputs)], [theirs(*inputs)])

    theirs = Switched()
    ours = convert(copy.deepcopy(theirs))
    assert is_isobits(ours(x))
    with pytest.warns(FallbackWarning, match="a Switched whose settings or input"):
        assert torch.equal(ours(x[None]), theirs(x[None]))
    assert ours.eval()(x) is x


class FrozenBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Frozen(1e-12), Frozen()

    def forward(self, x):
        y = self.first(x + x.sin())
        return torch.relu(self.second(y.tanh()) + x)


def test_a_frozen_batch_norm_adds_its_residual_afterwards():
    theirs, x = FrozenBlock(), torch.randn(2, WIDTH, 3, 3, requires_grad=True)
    ours = converted(theirs)
    assert count_nodes(ours(x), "Relu") == 0
    assert_all_close(train_once(ours, [x]), train_once(theirs, [x]))


def test_a_variance_that_needs_its_gradient_gets_it():
    theirs, x = Frozen(), torch.randn(2, WIDTH, 3, 3)
    ours = converted(theirs)
    variances = [each.spread.requires_grad_() for each in (ours, theirs)]
    with pytest.warns(FallbackWarning, match="needs its gradient"):
        found, expected = torch.autograd.grad(ours(x).sum() + theirs(x).sum(), variances)
    assert_all_close([found], [expected])


def test_a_compiler_gets_the_plain_operations():
    graphs, theirs, x = [], OnePlus(), torch.randn(2, WIDTH)
    compiled = torch.compile(converted(theirs), fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    assert torch.equal(compiled(x), theirs(x))
    assert "rsqrt" in graphs[0].code


def test_a_tiny_eps_is_kept_for_rows_of_zeros():
    y = converted(CastFirst(1e-18))(torch.zeros(2, WIDTH))
    assert is_isobits(y)
    assert not y.any()


def test_a_change_to_an_attribute_of_the_class_is_noticed():
    theirs = type("Shared", (CastFirst,), {"eps": 1e-6})()
    del theirs.eps
    ours, x = converted(theirs), 0.01 * torch.randn(2, WIDTH)
    for type(theirs).eps in (1e-6, 1e-2):
        assert is_isobits(ours(x))
        assert_all_close([ours(x)], [theirs(x)])


@pytest.mark.parametrize("mode", ["inference", "checkpoint"])
def test_the_first_call_may_come_in_any_mode(mode):
    ours, x = converted(CastFirst(0.123 if mode == "inference" else 0.234)), torch.randn(2, WIDTH, requires_grad=True)
    if mode == "checkpoint":
        torch.utils.checkpoint.checkpoint(ours, x, use_reentrant=False).sum().backward()
    with torch.inference_mode(mode == "inference"):
        ours(x)
    assert is_isobits(ours(x))


EPS = 1e-6


def test_a_change_to_a_global_is_noticed(monkeypatch):
    class Global(CastFirst):
        def rms(self, x):
            return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + EPS)

    theirs, x = Global(), 0.01 * torch.randn(2, WIDTH)
    ours = converted(theirs)
    for eps in (1e-6, 1e-2):
        monkeypatch.setitem(globals(), "EPS", eps)
        assert is_isobits(ours(x))
        assert_all_close([ours(x)], [theirs(x)])
