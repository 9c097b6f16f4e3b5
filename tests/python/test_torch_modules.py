"""isobit.torch.nn against torch.nn in float64, and how its modules keep their weights."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence
from torch.utils.checkpoint import checkpoint

import isobit.torch
from modules import (
    CELLS,
    EVERY,
    LAYERS,
    assert_all_close,
    call,
    check_against_float64,
    converted,
    draw,
    train_once,
)
from support import ROUNDING, assert_close, assert_same_bits, pick


def case(name, seed=0):
    return draw(np.random.default_rng([seed, EVERY.index(name)]), name)


@pytest.mark.parametrize("name", EVERY)
def test_each_module_subclasses_its_namesake(name):
    module, _ = case(name)
    assert issubclass(getattr(isobit.torch.nn, name), type(module))
    arguments = [2] * (1 + (name == "GroupNorm" or name in LAYERS + CELLS))
    ours, theirs = getattr(isobit.torch.nn, name)(*arguments), type(module)(*arguments)
    ours.load_state_dict(theirs.state_dict())
    assert repr(ours) == repr(theirs)
    module, inputs = case(name)
    twin = copy.deepcopy(module)
    twin.__class__ = getattr(isobit.torch.nn, name)
    assert_all_close(train_once(twin, inputs), train_once(converted(module), inputs), 0)


@pytest.mark.parametrize("name", EVERY)
def test_isobits_own_classes_can_be_traced_by_fx(name):
    module, (x, *_) = case(name)
    module.eval().__class__ = getattr(isobit.torch.nn, name)
    assert_all_close(call(torch.fx.symbolic_trace(nn.Sequential(module)), [x]), call(module, [x]), 0)


@pytest.mark.parametrize("seed", range(14))
@pytest.mark.parametrize("name", EVERY)
def test_results_gradients_and_buffers(name, seed):
    check_against_float64(*case(name, seed), list(ROUNDING)[max(seed - 11, 0)])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("name", LAYERS)
def test_packed_sequences(name, seed):
    rng = np.random.default_rng(seed)
    module, inputs = next(drawn for _ in range(99) if (drawn := draw(rng, name))[1][0].ndim == 3)
    steps, batch = inputs[0].transpose(0, int(module.batch_first)).shape[:2]
    lengths = rng.integers(1, steps + 1, batch).tolist()
    check_against_float64(module, inputs, lengths=pick(rng, lengths, sorted(lengths)[::-1]))


def test_a_packed_sequence_needs_no_memory_for_padding():
    module = converted(nn.GRU(128, 128))
    packed = pack_sequence([torch.ones(steps, 128) for steps in [2000] + [10] * 255])
    with torch.profiler.profile(profile_memory=True) as profile:
        module(packed)[0].data.sum().backward()
    allocated = sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())
    assert packed.data.nbytes < allocated < 25e6  # Padded, x alone would take 262 MB.


@pytest.mark.parametrize("name", LAYERS)
def test_dropout_falls_between_the_layers(name):
    module = getattr(nn, name)(3, 5, 3, dropout=0.4, bidirectional=True).double()
    inputs = [torch.randn(4, 2, 3), *torch.randn(1 + (name == "LSTM"), 6, 2, 5)]
    ours = converted(module, frozen=True).float()
    for training in (True, False):
        torch.manual_seed(0)
        found = train_once(ours.train(training), inputs)
        torch.manual_seed(0)
        assert_all_close(found, train_once(module.train(training), [tensor.double() for tensor in inputs]))


PERMUTED = torch.randn(4, 6, 5, 4).permute(2, 3, 0, 1)
CHANNELS_LAST = torch.randn(3, 8, 5, 6).contiguous(memory_format=torch.channels_last)[:, :4]


@pytest.mark.parametrize("x", [PERMUTED, CHANNELS_LAST], ids=["permuted", "channels last"])
@pytest.mark.parametrize(
    "module", [nn.LayerNorm(6), nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.InstanceNorm2d(4)], ids=str
)
def test_results_of_norms_are_laid_out_as_pytorchs(module, x):
    assert converted(module)(x).stride() == module(x).stride()


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("gradients", [False, True])
def test_sequences_are_laid_out_as_pytorchs(batch_first, gradients):
    module = nn.LSTM(6, 3, batch_first=batch_first)
    with torch.set_grad_enabled(gradients):
        for x in (PERMUTED[0], PERMUTED[0].contiguous()):
            assert converted(module)(x)[0].stride() == module(x)[0].stride()


@pytest.mark.parametrize("dtype", ROUNDING)
def test_the_default_eps_of_rms_norm(dtype):
    x, module = torch.full((2, 8), 3e-4, dtype=dtype), nn.RMSNorm(8, dtype=dtype)
    assert_close(converted(module)(x), module(x), rounding=2 * ROUNDING[dtype])


@pytest.mark.parametrize("name", EVERY)
def test_results_may_be_changed_in_place(name):
    module, inputs = case(name)
    found = []
    for each in (converted(module), module.double()):
        x = inputs[0].to(torch.float64 if each is module else torch.float32).clone().requires_grad_()
        y = call(each, [x])[0]
        found.append(torch.autograd.grad((y * 1 if each is module else y).relu_().sum(), x))
    assert_all_close(*found, 1e-4)


@pytest.mark.parametrize("name", EVERY)
def test_a_gradient_of_zeros_that_has_no_memory(name):
    module, (x, *_) = case(name)
    x.requires_grad_()
    assert not torch.autograd.grad(call(converted(module), [x])[0].sgn().sum(), x)[0].any()


def test_a_batch_first_result_can_be_detached_in_place():
    assert not converted(nn.GRU(4, 4, batch_first=True))(torch.ones(5, 3, 4))[0].detach_().requires_grad


def test_a_cumulative_average_survives_a_checkpoint():
    module = converted(nn.BatchNorm1d(1, momentum=None))
    for mean in (0, 6):
        x = torch.tensor([[mean - 1.0], [mean + 1.0]], requires_grad=True)
        checkpoint(module, x, use_reentrant=False).sum().backward()
    assert module.running_mean.item() == pytest.approx(3)


@torch.no_grad()
def test_autocast_keeps_a_cell_state_in_float32():
    module, state = converted(nn.LSTMCell(1, 1)), (torch.zeros(1, 1), torch.ones(1, 1))
    for parameter in module.parameters():
        parameter.zero_()
    module.bias_ih += torch.tensor([-6, 20, 20, 20])
    with torch.autocast("cpu", torch.bfloat16):
        for _ in range(400):
            state = module(torch.zeros(1, 1), state)
    assert (state[1].dtype, state[1].item()) == (torch.float32, pytest.approx(1.989, abs=1e-3))


def test_an_empty_batch_leaves_the_running_statistics():
    module = isobit.torch.nn.BatchNorm2d(3)
    module(torch.empty(0, 3, 2, 2)).sum().backward()
    assert (module.running_mean.tolist(), module.running_var.tolist()) == ([0, 0, 0], [1, 1, 1])
    assert module.weight.grad.tolist() == [0, 0, 0]


def first_result(module):
    with torch.no_grad():
        return call(module, [torch.ones(2, 3, dtype=next(module.parameters()).dtype)])[0]


@pytest.mark.parametrize("name", LAYERS + CELLS)
def test_weights_are_read_afresh(name):
    module = getattr(isobit.torch.nn, name)(3, 4)
    assert first_result(module).any()
    for parameter in module.parameters():
        parameter.data.zero_()
    assert not first_result(module).any()


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("rows", [1, 7])
@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
@torch.no_grad()
def test_a_cell_has_the_same_bits_frozen_or_not(kind, rows, autocast):
    cell, x = kind(70, 37), torch.randn(rows, 70)
    with torch.autocast("cpu", enabled=autocast):
        found = [each(x, each(x)) for each in (converted(cell), converted(cell, frozen=True))]
    assert_all_close(*found, 0)


@torch.no_grad()
def test_a_frozen_cell_takes_the_weights_of_a_functional_call():
    module, x = converted(nn.RNNCell(1, 1, bias=False), frozen=True), torch.ones(1, 1)
    module.weight_ih.fill_(1)
    assert module(x).item() == pytest.approx(0.7616, abs=1e-4)
    assert torch.func.functional_call(module, {"weight_ih": -2 * x}, x).item() == pytest.approx(-0.9640, abs=1e-4)


@pytest.mark.parametrize("name", ["LSTM", "GRUCell"])
@pytest.mark.parametrize(
    "renew",
    [
        isobit.torch.refresh,
        lambda model: model.load_state_dict(model.state_dict()),
        lambda model: model.to("cpu"),
        lambda model: call(model[0], [torch.ones(2, 3)])[0].sum().backward(),
    ],
    ids=["refresh", "load_state_dict", "to", "backward"],
)
def test_frozen_weights_are_packed_once(name, renew):
    model = converted(nn.Sequential(getattr(nn, name)(3, 4)), frozen=True)
    before = first_result(model)
    for parameter in model.parameters():
        parameter.data.zero_()
    assert_same_bits(first_result(model), before)
    renew(model)
    assert not first_result(model).any()


@pytest.mark.parametrize(
    ("module", "inputs"),
    [
        (nn.LayerNorm(3), [torch.ones(2, 4)]),
        (nn.LayerNorm(3, elementwise_affine=False), [torch.ones(2, 4)]),
        (nn.GroupNorm(2, 4), [torch.ones(4)]),
        (nn.BatchNorm2d(3), [torch.ones(2, 3)]),
        (nn.BatchNorm1d(3), [torch.ones(1, 3)]),
        (nn.BatchNorm1d(3), [torch.ones(2, 4)]),
        (nn.InstanceNorm1d(3, track_running_stats=True), [torch.ones(2, 3, 1)]),
        (nn.LayerNorm(3), [np.ones(3, np.float32)]),
        (nn.GRU(3, 4), [torch.ones(2, 1, 5)]),
        (nn.GRU(3, 4), [torch.ones(3)]),
        (nn.GRU(3, 4), [torch.ones(2, 1, 3), torch.ones(1, 4)]),
        (nn.GRU(3, 4, 2, dropout=0.5), [torch.ones(2, 1, 3), torch.ones(3, 1, 4)]),
        (nn.LSTM(3, 4), [torch.ones(2, 1, 3), torch.ones(2, 1, 4)]),
        (nn.GRUCell(3, 4), [torch.ones(2, 3), torch.ones(1, 4)]),
    ],
)
@pytest.mark.parametrize("gradients", [False, True])
def test_bad_inputs_get_pytorchs_errors(module, inputs, gradients):
    modules, errors = (converted(module), copy.deepcopy(module)), []
    for each in modules:
        with (
            torch.set_grad_enabled(gradients),
            pytest.raises((RuntimeError, TypeError, ValueError, IndexError)) as caught,
        ):
            each(*inputs)
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]
    assert_all_close(*(each.buffers() for each in modules), 0)
