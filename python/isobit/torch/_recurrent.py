"""Stacks of recurrent layers, with autograd.

Sequences are time-major. Weights are one flat list, in the order of `nn.LSTM.parameters()`. A state is a hidden
tensor and a cell tensor, which is None but for an LSTM. With lengths, x and y hold packed sequences: they are
[rows, features], and the lengths do not increase. A cell has no y, and its tensors have no axis for the
step or the layer.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from isobit import _core
from isobit._types import Activation, Weights
from isobit.torch import _reference
from isobit.torch._dispatch import (
    PRECISIONS,
    empty_gradients,
    is_traced,
    needs_gradient,
    needs_reference,
    with_gaps,
)
from isobit.torch._private import applier
from isobit.torch._reference import Structure

Results = tuple[Any, Tensor, Tensor | None]


class Types(NamedTuple):
    """Of the products, and of the results."""

    products: torch.dtype
    y: torch.dtype
    hidden: torch.dtype
    cell: torch.dtype


F32 = Types(*[torch.float32] * 4)

_MODES = {"LSTM": ("lstm", 4), "GRU": ("gru", 3), "RNN_TANH": ("rnn", 1), "RNN_RELU": ("rnn", 1)}
_RELU_CANDIDATES: dict[tuple[int, int], Activation] = {(0, 2): "relu", (1, 2): "relu"}
# Multiply-adds. Beyond these, a GPU's step gains more from tensor cores than packing costs.
MOST_UNPACKED_ON_A_GPU = 1 << 29
_unpacked_networks: dict[tuple[Any, ...], _core.Network] = {}


def _by_plane(structure: Structure, flat: Sequence[Any]) -> tuple[Any, ...]:
    """The weights of each layer and direction."""
    if structure.is_cell:
        return (tuple(flat),)
    each = structure.weights_a_plane
    planes = tuple(tuple(flat[start : start + each]) for start in range(0, len(flat), each))
    return tuple(Weights(*own[:-1])._replace(projection=own[-1]) for own in planes) if structure.projected else planes


def precision_for(structure: Structure, x: Tensor, products: torch.dtype) -> str:
    """TF32 follows the switch that PyTorch's module would: cuDNN's for a layer, or else that of matrix products."""
    if not x.is_cuda or products is not torch.float32:
        return PRECISIONS[products]
    cudnn: Any = torch.backends.cudnn
    switch = cudnn.rnn if cudnn.enabled and not structure.is_cell else torch.backends.cuda.matmul
    return "tf32" if switch.fp32_precision == "tf32" else "f32"


def pack(structure: Structure, weights: Sequence[Any], precision: str, unpacked: bool = False) -> _core.Network:
    """Weights are rounded as a cast would round them, which never waits for a GPU."""
    cell, gates = _MODES[structure.mode]
    sums, inputs = weights[0].shape
    return _core.Network(
        cell,
        _by_plane(structure, weights),
        inputs,
        sums // gates,
        weights[1].shape[1] if structure.projected else 0,
        direction="joined" if structure.bidirectional else "forward",
        precision=precision,
        activations=_RELU_CANDIDATES if structure.mode == "RNN_RELU" else {},
        unchecked=True,
        unpacked=unpacked,
        is_cell=structure.is_cell,
    )


def suits_unpacked(structure: Structure, x: Tensor, weights: Sequence[Tensor], lengths: Tensor | None = None) -> bool:
    """Whether the call is a single step that does best to read the weights where they lie."""
    if not structure.is_cell and (
        lengths is not None or x.shape[0] != 1 or structure.bidirectional or structure.projected
    ):
        return False
    return x.is_cpu or row_count(x) * (weights[0].numel() + weights[1].numel()) <= MOST_UNPACKED_ON_A_GPU


def network_for(
    structure: Structure, x: Tensor, weights: Sequence[Tensor], lengths: Tensor | None, products: torch.dtype
) -> _core.Network:
    """One that has the weights as they are now."""
    if not suits_unpacked(structure, x, weights, lengths):
        return pack(structure, weights, precision_for(structure, x, products))
    key = structure, weights[0].shape, len(weights), products, weights[0].get_device()
    if key not in _unpacked_networks:
        _unpacked_networks[key] = pack(structure, weights, PRECISIONS[products], unpacked=True)
    return _unpacked_networks[key]


def _given(network: _core.Network, structure: Structure, weights: Sequence[Tensor]) -> tuple[Any, ...]:
    """The weights that a run of this network takes."""
    return _by_plane(structure, weights) if network.unpacked else ()


def _state(structure: Structure, hidden: Tensor | None, cell: Tensor | None) -> Any:
    return (hidden, cell) if structure.mode == "LSTM" else hidden


def empty_results(
    structure: Structure, lengths: Tensor | None, x: Tensor, weights: Sequence[Tensor], types: Types
) -> Results:
    sums, outputs = weights[1].shape
    y, rows = None, tuple(x.shape[:-1])
    if not structure.is_cell:
        y = x.new_empty((*rows, outputs * (1 + structure.bidirectional)), dtype=types.y)
        rows = len(weights) // structure.weights_a_plane, rows[1] if lengths is None else lengths.shape[0]
    cell = x.new_empty((*rows, sums // 4), dtype=types.cell) if structure.mode == "LSTM" else None
    return y, x.new_empty((*rows, outputs), dtype=types.hidden), cell


def row_count(x: Tensor) -> int:
    return math.prod(x.shape[:-1])


def forward(
    network: _core.Network,
    structure: Structure,
    inputs: Sequence[Any],
    results: Sequence[Any],
    lengths: Tensor | None,
    tape: Tensor | None,
) -> None:
    """The inputs are x, the state and the weights."""
    initial, final = _state(structure, inputs[1], inputs[2]), _state(structure, results[1], results[2])
    network.forward(inputs[0], results[0], initial, final, lengths, tape, False, _given(network, structure, inputs[3:]))


def gradients(
    network: _core.Network,
    structure: Structure,
    inputs: Sequence[Any],
    needs: Sequence[bool],
    upstream: Sequence[Tensor | None],
    lengths: Tensor | None,
    tape: Tensor,
) -> list[Tensor | None]:
    """Those of the inputs (x, the state and the weights), given those of y and the final state."""
    found = empty_gradients(inputs, needs)
    dfinal, dinitial = _state(structure, *upstream[1:]), _state(structure, found[1], found[2])
    dweights, weights = _by_plane(structure, found[3:]), _given(network, structure, inputs[3:])
    network.backward(inputs[0], upstream[0], dfinal, found[0], dinitial, dweights, lengths, tape, False, weights)
    return found


def backward(ctx: Any, needs: Sequence[bool], upstream: Sequence[Tensor | None]) -> list[Tensor | None]:
    lengths, tape, *inputs = ctx.saved_tensors
    structure = ctx.structure
    if needs_reference(*upstream):
        return _reference.gradients(
            functools.partial(_reference.recurrent, structure, lengths), inputs, needs, upstream
        )
    if is_traced() or ctx.network is None:
        operator = torch.ops.isobit.recurrent_backward
        return with_gaps(operator(*inputs[:3], inputs[3:], lengths, tape, *upstream, needs, *structure), needs)
    return gradients(ctx.network, structure, inputs, needs, upstream, lengths, tape)


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Results:
        (network, structure, lengths, types), inputs = arguments[:4], arguments[4:]
        results = empty_results(structure, lengths, inputs[0], inputs[3:], types)
        tape = inputs[0].new_empty(network.tape_size(row_count(inputs[0]), 1), dtype=torch.uint8)
        forward(network, structure, inputs, results, lengths, tape)
        ctx.save_for_backward(lengths, tape, *inputs)
        ctx.set_materialize_grads(False)
        ctx.network, ctx.structure = network, structure
        return results

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, None, None, *backward(ctx, ctx.needs_input_grad[4:], upstream)


_apply_eagerly = applier(_Eager)


def _has_types(hidden: Tensor | None, cell: Tensor | None, types: Types) -> bool:
    """Whether results that take their types from this state have the right ones."""
    return hidden is not None and types.y is types.hidden is hidden.dtype and (cell is None or cell.dtype is types.cell)


def run(
    network: _core.Network,
    structure: Structure,
    lengths: Tensor | None,
    types: Types,
    x: Tensor,
    hidden: Tensor | None,
    cell: Tensor | None,
    weights: Sequence[Tensor],
) -> Results:
    """Takes a network for these weights."""
    results: Results
    if needs_gradient(x, hidden, cell, *weights):
        results = _apply_eagerly(network, structure, lengths, types, x, hidden, cell, *weights)
    elif lengths is None and (types is F32 or _has_types(hidden, cell, types)):  # The binding allocates faster.
        y, final = network.infer(
            x.contiguous(), _state(structure, hidden, cell), None, _given(network, structure, weights)
        )
        results = (y, final[0], final[1]) if structure.mode == "LSTM" else (y, final, None)
    else:
        results = empty_results(structure, lengths, x, weights, types)
        forward(network, structure, (x, hidden, cell, *weights), results, lengths, None)
    return results
