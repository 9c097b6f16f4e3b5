"""Stacks of recurrent layers, with autograd.

Sequences are time-major. Weights are one flat list, in the order of `nn.LSTM.parameters()`. A state is a hidden
tensor and a cell tensor, which is None but for an LSTM. With lengths, x and y hold packed sequences: they are
[rows, features], and the lengths do not increase.

Products take the type of x. The results have that type too, or float32 if `wide` is set.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isobit import _core
from isobit._types import Activation, Weights
from isobit.torch import _reference
from isobit.torch._dispatch import (
    PRECISIONS,
    blank_gradients,
    is_traced,
    needs_gradient,
    needs_reference,
    with_gaps,
    without_gaps,
)
from isobit.torch._private import applier
from isobit.torch._reference import Structure

Results = tuple[Tensor, Tensor, Tensor | None]

_MODES = {"LSTM": ("lstm", 4), "GRU": ("gru", 3), "RNN_TANH": ("rnn", 1), "RNN_RELU": ("rnn", 1)}
_RELU_CANDIDATES: dict[tuple[int, int], Activation] = {(0, 2): "relu", (1, 2): "relu"}


def _by_plane(structure: Structure, flat: Sequence[Any]) -> tuple[Weights, ...]:
    """One for each layer and direction."""
    dense = 4 if structure.biased else 2
    return tuple(
        Weights(*flat[start : start + dense])._replace(projection=flat[start + dense] if structure.projected else None)
        for start in range(0, len(flat), dense + structure.projected)
    )


def precision_for(structure: Structure, x: Tensor) -> str:
    """TF32 follows the switch that PyTorch's module would: cuDNN's for a layer, or else that of matrix products."""
    if not x.is_cuda or x.dtype is not torch.float32:
        return PRECISIONS[x.dtype]
    cudnn: Any = torch.backends.cudnn
    switch = cudnn.rnn if cudnn.enabled and not structure.is_cell else torch.backends.cuda.matmul
    return "tf32" if switch.fp32_precision == "tf32" else "f32"


def pack(structure: Structure, weights: Sequence[Any], precision: str) -> _core.Network:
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
    )


def _state(structure: Structure, hidden: Tensor | None, cell: Tensor | None) -> Any:
    return (hidden, cell) if structure.mode == "LSTM" else hidden


def _blank_results(
    structure: Structure, lengths: Tensor | None, x: Tensor, weights: Sequence[Tensor], wide: bool
) -> Results:
    planes, batch = len(weights) // structure.weights_a_plane, x.shape[1] if lengths is None else lengths.shape[0]
    (sums, outputs), dtype = weights[1].shape, torch.float32 if wide else x.dtype
    y = x.new_empty((*x.shape[:-1], outputs * (1 + structure.bidirectional)), dtype=dtype)
    cell = y.new_empty((planes, batch, sums // 4)) if structure.mode == "LSTM" else None
    return y, y.new_empty((planes, batch, outputs)), cell


def _row_count(x: Tensor) -> int:
    return x.shape[0] * x.shape[1] if x.ndim == 3 else x.shape[0]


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


def _backward(ctx: Any, needs: Sequence[bool], upstream: Sequence[Tensor | None]) -> list[Tensor | None]:
    lengths, tape, *inputs = ctx.saved_tensors
    structure = ctx.structure
    if needs_reference(*upstream):
        return _reference.gradients(
            functools.partial(_reference.recurrent, structure, lengths), inputs, needs, upstream
        )
    if is_traced() or ctx.network is None:
        return with_gaps(
            _backward_operator(*inputs[:3], inputs[3:], lengths, tape, *upstream, needs, *structure), needs
        )
    return _gradients(ctx.network, structure, inputs, needs, upstream, lengths, tape)


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Results:
        network, structure, lengths, wide, x, hidden, cell, *weights = arguments
        y, *final = results = _blank_results(structure, lengths, x, weights, wide)
        tape = x.new_empty(network.tape_size(_row_count(x), 1), dtype=torch.uint8)
        network.forward(x, y, _state(structure, hidden, cell), _state(structure, *final), lengths, tape)
        ctx.save_for_backward(lengths, tape, *arguments[4:])
        ctx.set_materialize_grads(False)
        ctx.network, ctx.structure = network, structure
        return results

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, None, None, *_backward(ctx, ctx.needs_input_grad[4:], upstream)


_apply_eagerly = applier(_Eager)


def run(
    network: _core.Network,
    structure: Structure,
    lengths: Tensor | None,
    wide: bool,
    x: Tensor,
    hidden: Tensor | None,
    cell: Tensor | None,
    weights: Sequence[Tensor],
) -> Results:
    """Takes the network that was packed from the weights."""
    results: Results
    if needs_gradient(x, hidden, cell, *weights):
        results = _apply_eagerly(network, structure, lengths, wide, x, hidden, cell, *weights)
    elif lengths is None and x.dtype is torch.float32:  # The binding allocates faster, and these types are its own.
        y, final = network.infer(x.contiguous(), _state(structure, hidden, cell), None)
        results = (y, final[0], final[1]) if structure.mode == "LSTM" else (y, final, None)
    else:
        y, *after = results = _blank_results(structure, lengths, x, weights, wide)
        network.forward(x, y, _state(structure, hidden, cell), _state(structure, *after), lengths)
    return results


# The operators pack the weights on every call. An empty tensor stands for a result that is None.
_INPUTS = "Tensor x, Tensor? hidden, Tensor? cell, Tensor[] weights, Tensor? lengths"
_STRUCTURE = "str mode, bool biased, bool bidirectional, bool projected, bool is_cell"
_PAGE_ROWS = 16


@functools.cache
def _page_bytes(structure: Structure, shapes: tuple[tuple[int, ...], ...]) -> int:
    zeros = [np.broadcast_to(np.float32(0), shape) for shape in shapes]
    return pack(structure, zeros, "f32").tape_size(_PAGE_ROWS, 1)


def _tape_room(structure: Structure, x: Tensor, weights: Sequence[Tensor]) -> int:
    """A bound on the tape's bytes that a tracer can follow when the steps and the batch are symbols."""
    pages = _row_count(x) // _PAGE_ROWS + 1
    return pages * _page_bytes(structure, tuple(tuple(map(int, weight.shape)) for weight in weights))


def _blank_operator_results(*arguments: Any, wide: bool = False) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    x, _, _, weights, lengths, taping, *flat = arguments
    y, hidden, cell = _blank_results(Structure(*flat), lengths, x, weights, wide)
    tape = x.new_zeros(_tape_room(Structure(*flat), x, weights) if taping else 0, dtype=torch.uint8)
    return y, hidden, x.new_empty(0) if cell is None else cell, tape


@torch.library.custom_op(
    "isobit::recurrent",
    mutates_args=(),
    schema=f"({_INPUTS}, bool taping, {_STRUCTURE}, *, bool wide=False) -> (Tensor, Tensor, Tensor, Tensor)",
)
def _operator(*arguments: Any, wide: bool = False) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    x, hidden, cell, weights, lengths, taping, *flat = arguments
    structure, results = Structure(*flat), _blank_operator_results(*arguments, wide=wide)
    network = pack(structure, weights, precision_for(structure, x))
    tape = results[3][: network.tape_size(_row_count(x), 1)] if taping else None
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
    network = pack(structure, weights, precision_for(structure, x))
    tape = room[: network.tape_size(_row_count(x), 1)]
    return without_gaps(_gradients(network, structure, [x, hidden, cell, *weights], needs, upstream, lengths, tape))


def _blank_operator_gradients(*arguments: Any) -> list[Tensor]:
    return without_gaps(blank_gradients([*arguments[:3], *arguments[3]], arguments[9]))


def _save_operator(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor], keyword_only_inputs: Any) -> None:
    x, hidden, cell, weights, lengths, _, *flat = inputs
    ctx.save_for_backward(lengths, output[3], x, hidden, cell, *weights)
    ctx.set_materialize_grads(False)
    ctx.network, ctx.structure = None, Structure(*flat)


def _differentiate_operator(ctx: Any, *upstream: Tensor | None) -> tuple[Any, ...]:
    needs = [*ctx.needs_input_grad[:3], *ctx.needs_input_grad[3]]
    found = _backward(ctx, needs, [*upstream[:2], upstream[2] if ctx.structure.mode == "LSTM" else None])
    return *found[:3], found[3:], *[None] * (len(ctx.needs_input_grad) - 4)


_operator.register_fake(_blank_operator_results)
_operator.register_autograd(_differentiate_operator, setup_context=_save_operator)
_backward_operator.register_fake(_blank_operator_gradients)


def trace(
    structure: Structure, wide: bool, x: Tensor, hidden: Tensor | None, cell: Tensor | None, weights: Sequence[Tensor]
) -> Results:
    taping = needs_gradient(x, hidden, cell, *weights)
    y, hidden_after, cell_after, _ = _operator(x, hidden, cell, list(weights), None, taping, *structure, wide=wide)
    return y, hidden_after, cell_after if structure.mode == "LSTM" else None
