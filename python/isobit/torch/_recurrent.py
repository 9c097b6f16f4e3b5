"""Stacks of recurrent layers, with autograd.

Sequences are time-major. Weights are one flat list, in the order of `nn.LSTM.parameters()`. A state is a hidden
tensor and a cell tensor, which is None but for an LSTM.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from isobit import _core
from isobit._types import Activation, Weights
from isobit.torch._dispatch import (
    PRECISIONS,
    blank_gradients,
    refuse_second_derivative,
    with_gaps,
    without_gaps,
)

Results = tuple[Tensor, Tensor, Tensor | None]

_MODES = {"LSTM": ("lstm", 4), "GRU": ("gru", 3), "RNN_TANH": ("rnn", 1), "RNN_RELU": ("rnn", 1)}
_RELU_CANDIDATES: dict[tuple[int, int], Activation] = {(0, 2): "relu", (1, 2): "relu"}


class Structure(NamedTuple):
    mode: str
    biased: bool
    bidirectional: bool = False
    projected: bool = False


def _by_plane(structure: Structure, flat: Sequence[Any]) -> tuple[Weights, ...]:
    """One for each layer and direction."""
    dense = 4 if structure.biased else 2
    return tuple(
        Weights(*flat[start : start + dense])._replace(projection=flat[start + dense] if structure.projected else None)
        for start in range(0, len(flat), dense + structure.projected)
    )


def _precision(dtype: torch.dtype) -> str:
    """TF32 follows the switch for matrix products, which unlike cuDNN's is off until it is asked for."""
    return (
        "tf32" if dtype is torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32" else PRECISIONS[dtype]
    )


def pack(structure: Structure, weights: Sequence[Any], dtype: torch.dtype) -> _core.Network:
    cell, gates = _MODES[structure.mode]
    sums, inputs = weights[0].shape
    return _core.Network(
        cell,
        _by_plane(structure, weights),
        inputs,
        sums // gates,
        weights[1].shape[1] if structure.projected else 0,
        direction="joined" if structure.bidirectional else "forward",
        precision=_precision(dtype),
        activations=_RELU_CANDIDATES if structure.mode == "RNN_RELU" else {},
    )


def _state(structure: Structure, hidden: Tensor | None, cell: Tensor | None) -> Any:
    return (hidden, cell) if structure.mode == "LSTM" else hidden


def _blank_results(structure: Structure, x: Tensor, weights: Sequence[Tensor]) -> Results:
    planes = len(weights) // (2 + 2 * structure.biased + structure.projected)
    (steps, batch, _), (sums, outputs) = x.shape, weights[1].shape
    y = x.new_empty((steps, batch, outputs * (1 + structure.bidirectional)))
    cell = x.new_empty((planes, batch, sums // 4)) if structure.mode == "LSTM" else None
    return y, x.new_empty((planes, batch, outputs)), cell


def _gradients(
    network: _core.Network,
    structure: Structure,
    inputs: Sequence[Any],
    needs: Sequence[bool],
    upstream: Sequence[Tensor | None],
    lengths: Tensor | None,
    tape: Tensor,
) -> list[Tensor | None]:
    """Those of the inputs (x, the state and the weights), given those of y and the final state."""
    found = blank_gradients(inputs, needs)
    dfinal, dinitial = _state(structure, *upstream[1:]), _state(structure, found[1], found[2])
    network.backward(inputs[0], upstream[0], dfinal, found[0], dinitial, _by_plane(structure, found[3:]), lengths, tape)
    return found


class Eager(torch.autograd.Function):
    """Takes a packed network, its structure, lengths, x, the state, and the weights that it was packed from."""

    @staticmethod
    def forward(
        ctx: Any, network: _core.Network, structure: Structure, lengths: Tensor | None, *inputs: Any
    ) -> Results:
        x, hidden, cell, *weights = inputs
        y, *final = results = _blank_results(structure, x, weights)
        tape = x.new_empty(network.tape_size(*x.shape[:2]), dtype=torch.uint8)
        network.forward(x, y, _state(structure, hidden, cell), _state(structure, *final), lengths, tape)
        ctx.save_for_backward(lengths, tape, *inputs)
        ctx.set_materialize_grads(False)
        ctx.network, ctx.structure = network, structure
        return results

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        refuse_second_derivative("recurrent layer")
        lengths, tape, *inputs = ctx.saved_tensors
        found = _gradients(ctx.network, ctx.structure, inputs, ctx.needs_input_grad[3:], upstream, lengths, tape)
        return None, None, None, *found


def infer(
    network: _core.Network,
    structure: Structure,
    lengths: Tensor | None,
    x: Tensor,
    hidden: Tensor | None,
    cell: Tensor | None,
) -> Results:
    y, final = network.infer(x.contiguous(), _state(structure, hidden, cell), lengths)
    hidden_after, cell_after = final if structure.mode == "LSTM" else (final, None)
    if hidden_after.dtype is not x.dtype:
        return y, hidden_after.to(x.dtype), None if cell_after is None else cell_after.to(x.dtype)
    return y, hidden_after, cell_after


# The operators pack the weights on every call. An empty tensor stands for a result that is None.
_INPUTS = "Tensor x, Tensor? hidden, Tensor? cell, Tensor[] weights, Tensor? lengths"
_STRUCTURE = "str mode, bool biased, bool bidirectional, bool projected"
_PAGE_ROWS = 16


@functools.cache
def _page_bytes(structure: Structure, shapes: tuple[tuple[int, ...], ...]) -> int:
    zeros = [np.broadcast_to(np.float32(0), shape) for shape in shapes]
    return pack(structure, zeros, torch.float32).tape_size(_PAGE_ROWS, 1)


def _tape_room(structure: Structure, x: Tensor, weights: Sequence[Tensor]) -> int:
    """A bound on the tape's bytes that a tracer can follow when the steps and the batch are symbols."""
    pages = x.shape[0] * x.shape[1] // _PAGE_ROWS + 1
    return pages * _page_bytes(structure, tuple(tuple(map(int, weight.shape)) for weight in weights))


def _blank_operator_results(*arguments: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    x, _, _, weights, _, taping, *flat = arguments
    y, hidden, cell = _blank_results(Structure(*flat), x, weights)
    tape = x.new_zeros(_tape_room(Structure(*flat), x, weights) if taping else 0, dtype=torch.uint8)
    return y, hidden, x.new_empty(0) if cell is None else cell, tape


@torch.library.custom_op(
    "isobit::recurrent",
    mutates_args=(),
    schema=f"({_INPUTS}, bool taping, {_STRUCTURE}) -> (Tensor, Tensor, Tensor, Tensor)",
)
def _operator(*arguments: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    x, hidden, cell, weights, lengths, taping, *flat = arguments
    structure, results = Structure(*flat), _blank_operator_results(*arguments)
    network = pack(structure, weights, x.dtype)
    tape = results[3][: network.tape_size(*x.shape[:2])] if taping else None
    network.forward(x, results[0], _state(structure, hidden, cell), _state(structure, *results[1:3]), lengths, tape)
    return results


@torch.library.custom_op(
    "isobit::recurrent_backward",
    mutates_args=(),
    schema=f"({_INPUTS}, Tensor tape, Tensor? dy, Tensor? dhidden, Tensor? dcell, bool[] needs, {_STRUCTURE})"
    " -> Tensor[]",
)
def _backward_operator(*arguments: Any) -> list[Tensor]:
    x, hidden, cell, weights, lengths, room, *upstream, needs = arguments[:10]
    structure = Structure(*arguments[10:])
    if not len(room):  # Forward was traced without gradients.
        room = _operator(x, hidden, cell, weights, lengths, True, *structure)[3]
    network = pack(structure, weights, x.dtype)
    tape = room[: network.tape_size(*x.shape[:2])]
    return without_gaps(_gradients(network, structure, [x, hidden, cell, *weights], needs, upstream, lengths, tape))


def _blank_operator_gradients(*arguments: Any) -> list[Tensor]:
    return without_gaps(blank_gradients([*arguments[:3], *arguments[3]], arguments[9]))


def _save_operator(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    x, hidden, cell, weights, lengths, _, *flat = inputs
    ctx.save_for_backward(x, hidden, cell, lengths, output[3], *weights)
    ctx.set_materialize_grads(False)
    ctx.structure = Structure(*flat)


def _differentiate_operator(ctx: Any, *upstream: Tensor | None) -> tuple[Any, ...]:
    refuse_second_derivative("recurrent layer")
    x, hidden, cell, lengths, tape, *weights = ctx.saved_tensors
    needs = [*ctx.needs_input_grad[:3], *ctx.needs_input_grad[3]]
    given = [*upstream[:2], upstream[2] if ctx.structure.mode == "LSTM" else None]
    found = with_gaps(_backward_operator(x, hidden, cell, weights, lengths, tape, *given, needs, *ctx.structure), needs)
    return *found[:3], found[3:], *[None] * (len(ctx.needs_input_grad) - 4)


_operator.register_fake(_blank_operator_results)
_operator.register_autograd(_differentiate_operator, setup_context=_save_operator)
_backward_operator.register_fake(_blank_operator_gradients)


def trace(
    structure: Structure,
    lengths: Tensor | None,
    x: Tensor,
    hidden: Tensor | None,
    cell: Tensor | None,
    weights: Sequence[Tensor],
) -> Results:
    inputs = without_gaps([x, hidden, cell, *weights])
    taping = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    y, hidden_after, cell_after, _ = _operator(x, hidden, cell, list(weights), lengths, taping, *structure)
    return y, hidden_after, cell_after if structure.mode == "LSTM" else None
