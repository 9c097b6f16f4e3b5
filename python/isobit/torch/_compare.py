"""Measures what converting a model would gain."""

import contextlib
import copy
import functools
import math
import re
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from isobit.torch._convert import (
    COUNTERPARTS,
    Extra,
    both_sides,
    check_arguments,
    children_first,
    convert_one,
    only_fuses,
    takes,
)
from isobit.torch._private import tree_leaves, tree_map

_ROUNDS = 7
_CANDIDATE_NAME = re.compile(r"Norm|LSTM|GRU|RNN")


@dataclass
class Timing:
    """Times are in seconds, summed over the calls."""

    name: str
    kind: str
    calls: int = 0
    pytorch: float = 0.0
    isobit: float = 0.0
    difference: float = 0.0


@dataclass
class Comparison:
    layers: list[Timing]
    model: Timing
    skipped: list[str]
    never_called: list[str]
    left_to_pytorch: list[str]  # Converted, but with a call that would not pay.
    fused: list[str]  # The modules whose norms may take in their neighbours.

    def __str__(self) -> str:
        total = Timing("all layers", "", sum(row.calls for row in self.layers))
        total.pytorch, total.isobit = sum(row.pytorch for row in self.layers), sum(row.isobit for row in self.layers)
        total.difference = _largest([row.difference for row in self.layers])
        rows = [*self.layers, total, self.model] if self.layers else [self.model]
        names, kinds = max(len(row.name) for row in rows), max(len(row.kind) for row in rows)
        lines = [f"{'':{names + kinds + 2}}  calls  PyTorch µs   Isobit µs  speed-up  largest difference"]
        lines += [
            f"{row.name:{names}}  {row.kind:{kinds}}  {row.calls:5}  {row.pytorch * 1e6:10.1f}  "
            f"{row.isobit * 1e6:10.1f}  {row.pytorch / row.isobit:7.2f}x  {row.difference:18.1e}"
            for row in rows
        ]
        notes = {"Skipped, for having their own forward": self.skipped, "Never called": self.never_called}
        notes |= {"Left to PyTorch at this size": self.left_to_pytorch, "Fused in": self.fused}
        return "\n".join(lines + [f"{title}: {', '.join(listed)}" for title, listed in notes.items() if listed])


@dataclass
class _Layer:
    module: Module
    methods: tuple[dict[str, Any], dict[str, Any]]  # PyTorch's and Isobit's.
    row: Timing
    only_fuses: bool
    is_left: bool = False


def _largest(values: Sequence[float]) -> float:
    return math.nan if any(map(math.isnan, values)) else max(values, default=0.0)


def _difference(first: Any, second: Any) -> float:
    pairs = zip(tree_leaves(first), tree_leaves(second), strict=True)
    tensors = [(a.double(), b.double()) for a, b in pairs if isinstance(a, Tensor) and not a.is_nested and a.numel()]
    return _largest([float(torch.where(a == b, 0, a - b).abs().max()) for a, b in tensors])


def _clone(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return leaf.clone()
    return copy.deepcopy(leaf) if hasattr(leaf, "__dict__") and not callable(leaf) else leaf


def _cloned(arguments: Any) -> Any:
    """A model may write to its inputs, and to objects among them, such as a cache."""
    return tree_map(_clone, arguments)


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _train_step(module: Module, forward: Callable[..., Any], /, *inputs: Any, **keywords: Any) -> Any:
    """Forward, and then backward from half the results' sum of squares. It leaves the parameters' `grad` alone."""
    with torch.enable_grad():
        result = forward(*inputs, **keywords)
        outputs, sources = _differentiable(result), _differentiable([inputs, keywords, list(module.parameters())])
        if outputs:
            torch.autograd.grad(outputs, sources, [output.detach() for output in outputs], allow_unused=True)
    return tree_map(lambda leaf: leaf.detach() if isinstance(leaf, Tensor) else leaf, result)


def _differentiable(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor) and leaf.requires_grad]


def _train_layer(module: Module, /, *inputs: Any, **keywords: Any) -> Any:
    """Inside a model, a layer's inputs need gradients too."""

    def tracked(leaf: Any) -> Any:
        return leaf.requires_grad_() if isinstance(leaf, Tensor) and leaf.is_floating_point() else leaf

    return _train_step(module, module.forward, *tree_map(tracked, inputs), **tree_map(tracked, keywords))


def _measure(row: Timing, layers: Sequence[_Layer], function: Callable[[], Callable[..., Any]], *arguments: Any) -> Any:
    """Calls the function with the layers as PyTorch's and as Isobit's by turns, and returns PyTorch's result."""
    times: tuple[list[float], list[float]] = ([], [])
    results = [None, None]
    for _ in range(_ROUNDS):
        for side in (1, 0):
            for layer in layers:
                vars(layer.module).update(layer.methods[side])
            torch.manual_seed(0)  # For the same dropout.
            call, (inputs, keywords) = function(), _cloned(arguments)
            start = _now()
            results[side] = call(*inputs, **keywords)
            times[side].append(_now() - start)
    row.calls += 1
    row.pytorch += statistics.median(times[0])
    row.isobit += statistics.median(times[1])
    row.difference = _largest([row.difference, _difference(*results)])
    return results[0]


def _measure_layer(layer: _Layer, train_step: bool, /, *inputs: Any, **keywords: Any) -> Any:
    measuring, training = layer.module.forward, functools.partial(_train_layer, layer.module)
    layer.is_left |= bool(inputs) and not takes(layer.module, inputs[0])
    result = _measure(layer.row, [layer], lambda: training if train_step else layer.module.forward, inputs, keywords)
    vars(layer.module)["forward"] = measuring
    return result


@contextlib.contextmanager
def _restored(model: Module) -> Iterator[None]:
    """Undoes changes to the modules' attributes, the model's buffers and the random generators."""
    before = [(module, dict(vars(module))) for module in model.modules()]
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    try:
        with torch.random.fork_rng(range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
            yield
    finally:
        for module, members in before:
            module.__dict__ = members
        for buffer, values in buffers:
            buffer.data.copy_(values)


def _convert_layers(model: Module, adapters: Extra, frozen: bool | None) -> tuple[list[_Layer], list[str]]:
    """Also returns the names of those that look like norms or recurrent layers, and cannot be converted."""
    layers, skipped = [], []
    converted = {id(module) for module in children_first(model) if convert_one(module, adapters, frozen)}
    for path, module in model.named_modules():
        name, kind = path or "(the model)", type(module).__name__
        if id(module) in converted and (methods := both_sides(module)):
            layers.append(_Layer(module, methods, Timing(name, kind), only_fuses(module)))
        elif isinstance(module, tuple(COUNTERPARTS)) or (_CANDIDATE_NAME.search(kind) and not any(module.children())):
            skipped.append(f"{name} ({kind})")
    return layers, skipped


@torch.no_grad()
def compare(
    model: Module,
    *inputs: Any,
    frozen: bool | None = None,
    extra: Extra | None = None,
    train_step: bool = False,
    **keywords: Any,
) -> Comparison:
    """Prints PyTorch's time, Isobit's time and the largest difference, for each layer and for the whole model.

    The model is called as `model(*inputs, **keywords)`, without gradients. With `train_step`, each time also covers
    backward. The model may be converted or not, and is left as it was.

    `frozen` and `extra` are as for `convert`; by default a converted layer keeps its own setting.
    """
    adapters, whole = check_arguments(model, extra), Timing("whole model", "")
    if any(map(torch.nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
        raise ValueError("the model has lazy modules that have no weights yet; expected it to have been run once")
    with _restored(model):
        layers, skipped = _convert_layers(model, adapters, frozen)
        _measure(
            whole,
            layers,
            lambda: functools.partial(_train_step, model, model) if train_step else model,
            inputs,
            keywords,
        )
        # Hooks would not do: they turn off nn.TransformerEncoderLayer's fast path, and so change what is called.
        fused = [layer.row.name for layer in layers if layer.only_fuses]
        layers = [layer for layer in layers if not layer.only_fuses]
        for layer in layers:
            vars(layer.module)["forward"] = functools.partial(_measure_layer, layer, train_step)
        model(*_cloned(inputs), **_cloned(keywords))

    rows = [layer.row for layer in layers]
    never_called, left = (
        [row.name for row in rows if not row.calls],
        [layer.row.name for layer in layers if layer.is_left],
    )
    comparison = Comparison([row for row in rows if row.calls], whole, skipped, never_called, left, fused)
    print(comparison)
    return comparison
