"""The registered operators, under torch.compile and opcheck."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import isobit.torch
from isobit.torch import functional
from modules import EVERY, assert_all_close, converted, draw, train_once


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


class Fused(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(4) + 1)
        self.norm = isobit.torch.nn.BatchNorm1d(4, momentum=None)
        self.lstm = isobit.torch.nn.LSTM(6, 6, 2, batch_first=True, bidirectional=True, proj_size=3)

    def forward(self, x):
        y, total = functional.layer_norm(x, self.weight, axis=1, residual=x.sin(), activation=("leaky_relu", 0.2))
        y = functional.batch_norm(self.norm(y), None, None, training=True, residual=total, activation="gelu")
        return self.lstm(functional.lrn(y, 3, alpha=1.0))[0]


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace == "isobit":
            self.calls.append((operator, arguments))
        return operator(*arguments, **(keywords or {}))


@pytest.mark.parametrize("name", [name for name in EVERY if not name.endswith(("2d", "3d"))])
def test_each_module_compiles_whole(name):
    module, inputs = draw(np.random.default_rng([1, EVERY.index(name)]), name)
    eager, traced = converted(module.train(), frozen=True), copy.deepcopy(module)
    traced.__class__ = getattr(isobit.torch.nn, name)
    compiled = torch.compile(traced, fullgraph=True, backend="aot_eager")
    assert_all_close(train_once(traced, inputs, through=compiled), train_once(eager, inputs), 1e-6)


@pytest.mark.parametrize(("backend", "dynamic"), [("inductor", False), ("aot_eager", True)])
def test_fused_forms_compile_whole(backend, dynamic):
    torch.manual_seed(0)
    eager = Fused()
    traced = copy.deepcopy(eager)
    compiled = torch.compile(traced, fullgraph=True, backend=backend, dynamic=dynamic)
    for batch in (5, 23 if dynamic else 5):
        x = torch.randn(batch, 6, 4).transpose(1, 2)
        assert_all_close(train_once(traced, [x], through=compiled), train_once(eager, [x]))


def test_the_fallback_compiles_whole(monkeypatch):
    monkeypatch.setattr(isobit.torch._dispatch, "_warned", set())
    ours, module, x = isobit.torch.nn.LayerNorm(4).double(), nn.LayerNorm(4).double(), torch.randn(3, 4).double()
    with pytest.warns(isobit.torch.FallbackWarning, match="float64"):
        assert_all_close([torch.compile(ours, fullgraph=True, backend="eager")(x)], [module(x)], 0)


def graph_of(model, x):
    graphs = []
    torch.compiler.reset()
    torch.compile(model, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)(x)
    return [node.target for node in graphs[0].graph.nodes if node.op.startswith("call")]


def test_converted_norms_and_cells_give_the_compiler_the_original_graph():
    model = nn.Sequential(nn.BatchNorm1d(4), nn.ReLU(), nn.LayerNorm(4), nn.GELU(), nn.GRUCell(4, 4), nn.RMSNorm(4))
    assert graph_of(converted(model), torch.randn(3, 4)) == graph_of(model, torch.randn(3, 4))


@torch.no_grad()
def test_a_compiled_frozen_layer_packs_only_when_its_weights_change(monkeypatch):
    module, x, packed = nn.LSTM(3, 4), torch.randn(5, 2, 3), []
    ours, pack = converted(module, frozen=True), isobit.torch._recurrent.pack
    monkeypatch.setattr(isobit.torch._recurrent, "pack", lambda *given: packed.append(given) or pack(*given))
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    for changes in range(1, 3):
        for _ in range(3):
            assert_all_close([compiled(x)[0]], [module(x)[0]])
        assert len(packed) == changes
        for each in (module, ours):
            each.weight_hh_l0.mul_(2)


def test_a_packed_sequence_runs_outside_the_graph():
    module, x, lengths = converted(nn.GRU(3, 4)), torch.randn(5, 2, 3), [2, 5]
    compiled = torch.compile(module, backend="aot_eager")
    assert_all_close(train_once(module, [x], lengths, compiled), train_once(module, [x], lengths), 0)


def test_other_models_compile_as_they_did():
    x, ours, theirs = torch.randn(2, 3), converted(nn.LSTM(3, 4)), nn.LSTM(3, 4)
    torch.compile(ours, fullgraph=True, backend="eager")(x)
    assert not torch._dynamo.config.allow_rnn
    assert_all_close([torch.compile(theirs, backend="aot_eager")(x)[0]], [theirs(x)[0]], 0)


@pytest.mark.parametrize("gradients", [False, True])
def test_fused_forms_are_exported_as_plain_operators(gradients):
    model, x = Fused().eval(), torch.randn(5, 4, 6)
    with torch.set_grad_enabled(gradients):
        program = torch.export.export(model, (x,))
    assert not [node for node in program.graph.nodes if "isobit" in str(node.target)]
    assert_all_close([program.module()(x)], [model(x)])


@pytest.fixture(scope="module")
def recorded_calls():
    recorder = Recorder()

    def record(graph, inputs):
        def run(*arguments):
            with recorder:
                return graph(*arguments)

        return run

    torch.manual_seed(0)
    y = torch.compile(Fused(), fullgraph=True, backend=record)(torch.randn(5, 4, 6, requires_grad=True))
    with recorder:
        y.sum().backward()
    return recorder.calls


@pytest.mark.parametrize("direction", ["", "_backward"])
@pytest.mark.parametrize("name", ["norm", "lrn", "recurrent"])
def test_opcheck(recorded_calls, name, direction):
    operator = getattr(torch.ops.isobit, name + direction).default
    calls = [arguments for called, arguments in recorded_calls if called is operator]
    assert calls
    for arguments in calls:
        leaves = tree_map_only(
            torch.Tensor, lambda t: t.detach().requires_grad_(t.requires_grad and not direction), arguments
        )
        assert set(torch.library.opcheck(operator, leaves).values()) == {"SUCCESS"}
