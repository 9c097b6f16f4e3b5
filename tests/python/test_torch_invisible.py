"""A converted model behaves as it did before: each kind of module, in each scenario, against itself unconverted."""

import pytest
import torch
from torch import nn
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_flatten

import isobit.torch
from modules import EVERY, converted
from scenarios import SCENARIOS, Host, assert_same, loss_of, play

pytestmark = [pytest.mark.filterwarnings("ignore")]


def recurrent(name, x, *state, **options):
    return lambda: (getattr(nn, name)(x[-1], 6, **options), [x, *state])


# Each gives a module and the shapes of its inputs.
KINDS = {
    "LayerNorm": lambda: (nn.LayerNorm(6), [(3, 4, 5, 6)]),
    "RMSNorm": lambda: (nn.RMSNorm([5, 6]), [(3, 4, 5, 6)]),
    "GroupNorm": lambda: (nn.GroupNorm(2, 4), [(3, 4, 5, 6)]),
    "LocalResponseNorm": lambda: (nn.LocalResponseNorm(4, alpha=1.0), [(3, 6, 5)]),
    "BatchNorm1d": lambda: (nn.BatchNorm1d(4, momentum=None), [(3, 4, 5)]),
    "BatchNorm2d": lambda: (nn.BatchNorm2d(4), [(3, 4, 5, 6)]),
    "BatchNorm3d": lambda: (nn.BatchNorm3d(4, track_running_stats=False), [(3, 4, 2, 5, 3)]),
    "SyncBatchNorm": lambda: (nn.SyncBatchNorm(4), [(7, 4)]),
    "InstanceNorm1d": lambda: (nn.InstanceNorm1d(4, affine=True), [(4, 7)]),
    "InstanceNorm2d": lambda: (nn.InstanceNorm2d(4, affine=True, track_running_stats=True), [(3, 4, 5, 6)]),
    "InstanceNorm3d": lambda: (nn.InstanceNorm3d(4, affine=True), [(3, 4, 2, 5, 3)]),
    "RNN": recurrent("RNN", (4, 3, 5), (1, 3, 6)),
    "LSTM": recurrent("LSTM", (3, 4, 5), (2, 3, 6), (2, 3, 6), num_layers=2, batch_first=True),
    "GRU": recurrent("GRU", (4, 3, 5), (2, 3, 6), bidirectional=True),
    "RNNCell": recurrent("RNNCell", (3, 5), (3, 6)),
    "LSTMCell": recurrent("LSTMCell", (3, 5), (3, 6), (3, 6)),
    "GRUCell": recurrent("GRUCell", (3, 5), (3, 6)),
}


def test_every_kind_is_here():
    assert set(KINDS) == set(EVERY) == set(isobit.torch.nn.__all__)


@pytest.mark.depends_on_pytorch
@pytest.mark.parametrize(
    ("kind", "scenario"),
    [(kind, name) for kind, make in KINDS.items() for name, each in SCENARIOS.items() if each.applies_to(make()[0])],
)
def test_scenario(kind, scenario):
    torch.manual_seed(0)
    layer, shapes = KINDS[kind]()
    model, inputs = Host(layer), [torch.randn(shape) for shape in shapes]
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():
            tensor += torch.rand_like(tensor) / 4
    ours = converted(model, frozen=True)
    try:
        expected = play(scenario, model, inputs)
    except Exception as error:
        if kind == "BatchNorm2d":  # PyTorch takes this one everywhere, so a broken scenario cannot skip unnoticed.
            raise
        pytest.skip(f"PyTorch itself refuses this, with {type(error).__name__}: {str(error)[:80]!r}")
    assert_same(play(scenario, ours, inputs), expected, 0.05 if "autocast" in scenario else 1e-4)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    "info", [info for info in module_db if info.module_cls.__name__ in KINDS], ids=lambda info: info.formatted_name
)
def test_pytorchs_own_module_inputs(info, training):
    torch.manual_seed(0)
    for sample in info.module_inputs_func(info, "cpu", torch.float32, requires_grad=False, training=training):
        module = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs).train(training)
        found = []
        for each in (converted(module), module):
            results = each(*sample.forward_input.args, **sample.forward_input.kwargs)
            floats = [y for y in tree_flatten(results)[0] if torch.is_tensor(y) and y.requires_grad]
            gradients = torch.autograd.grad(loss_of(floats), [*each.parameters()]) if floats else []
            found.append([results, gradients, [*each.buffers()]])
        assert_same(*found, 1e-4)
