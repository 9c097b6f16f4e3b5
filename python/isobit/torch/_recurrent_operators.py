"""The recurrent layers as registered operators, for torch.compile.

Products take the type of x. The results have that type too, or float32 if `wide` is set.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isobit import _core
from isobit.torch import _frozen
from isobit.torch._dispatch import empty_gradients, needs_gradient, without_gaps
from isobit.torch._recurrent import (
    F32,
    Results,
    Types,
    backward,
    empty_results,
    forward,
    gradients,
    network_for,
    pack,
    row_count,
    suits_unpacked,
)
from isobit.torch._reference import Structure

# An empty tensor stands for a result that is None.
_INPUTS = "Tensor x, Tensor? hidden, Tensor? cell, Tensor[] weights, Tensor? lengths"
_STRUCTURE = "str mode, bool biased, bool bidirectional, bool projected, bool is_cell"
_PAGE_ROWS = 16


@functools.cache
def _page_bytes(structure: Structure, shapes: tuple[tuple[int, ...], ...]) -> int:
    zeros = [np.broadcast_to(np.float32(0), shape) for shape in shapes]
    return pack(structure, zeros, "f32").tape_size(_PAGE_ROWS, 1)


def _tape_room(structure: Structure, x: Tensor, weights: Sequence[Tensor]) -> int:
    """A bound on the tape's bytes that a tracer can follow when the steps and the batch are symbols."""
    pages = row_count(x) // _PAGE_ROWS + 1
    return pages * _page_bytes(structure, tuple(tuple(map(int, weight.shape)) for weight in weights))


def _empty_operator_results(*arguments: Any, wide: bool = False) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    x, _, _, weights, lengths, taping, *flat = arguments
    y, hidden, cell = empty_results(Structure(*flat), lengths, x, weights, F32 if wide else Types(*[x.dtype] * 4))
    tape = x.new_zeros(_tape_room(Structure(*flat), x, weights) if taping else 0, dtype=torch.uint8)
    return x.new_empty(0) if y is None else y, hidden, x.new_empty(0) if cell is None else cell, tape


def _run(network: _core.Network | None, wide: bool, *arguments: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    x, hidden, cell, weights, lengths, taping, *flat = arguments
    structure, results = Structure(*flat), _empty_operator_results(*arguments, wide=wide)
    network = network or network_for(structure, x, weights, lengths, x.dtype)
    tape = results[3][: network.tape_size(row_count(x), 1)] if taping else None
    written = None if structure.is_cell else results[0], *results[1:3]
    forward(network, structure, (x, hidden, cell, *weights), written, lengths, tape)
    return results


@torch.library.custom_op(
    "isobit::recurrent",
    mutates_args=(),
    schema=f"({_INPUTS}, bool taping, {_STRUCTURE}, *, bool wide=False) -> (Tensor, Tensor, Tensor, Tensor)",
)
def _operator(*arguments: Any, wide: bool = False) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return _run(None, wide, *arguments)


@torch.library.custom_op(
    "isobit::frozen_recurrent",
    mutates_args=(),
    schema=f"(int module, bool wide, {_INPUTS}, bool taping, {_STRUCTURE}) -> (Tensor, Tensor, Tensor, Tensor)",
    tags=(torch.Tag.cudagraph_unsafe,),  # It keeps memory from call to call.
)
def _frozen_operator(*arguments: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For inference. `module` is the id of the module whose packed weights it may use."""
    module, (x, _, _, weights, _, _, *flat) = _frozen.compiled_modules.get(arguments[0]), arguments[2:]
    network = None if module is None else _frozen.packed_weights(module, Structure(*flat), weights, x, None, x.dtype)
    return _run(network, *arguments[1:])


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
    network = network_for(structure, x, weights, lengths, x.dtype)
    tape = room[: network.tape_size(row_count(x), 1)]
    return without_gaps(gradients(network, structure, [x, hidden, cell, *weights], needs, upstream, lengths, tape))


def _empty_operator_gradients(*arguments: Any) -> list[Tensor]:
    return without_gaps(empty_gradients([*arguments[:3], *arguments[3]], arguments[9]))


def _save_operator(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor], keyword_only_inputs: Any) -> None:
    x, hidden, cell, weights, lengths, _, *flat = inputs
    ctx.save_for_backward(lengths, output[3], x, hidden, cell, *weights)
    ctx.set_materialize_grads(False)
    ctx.network, ctx.structure = None, Structure(*flat)


def _differentiate_operator(ctx: Any, *upstream: Tensor | None) -> tuple[Any, ...]:
    needs = [*ctx.needs_input_grad[:3], *ctx.needs_input_grad[3]]
    dy = None if ctx.structure.is_cell else upstream[0]
    found = backward(ctx, needs, [dy, upstream[1], upstream[2] if ctx.structure.mode == "LSTM" else None])
    return *found[:3], found[3:], *[None] * (len(ctx.needs_input_grad) - 4)


_operator.register_fake(_empty_operator_results)
_operator.register_autograd(_differentiate_operator, setup_context=_save_operator)
_frozen_operator.register_fake(lambda _, wide, *arguments: _empty_operator_results(*arguments, wide=wide))
_backward_operator.register_fake(_empty_operator_gradients)


def trace(
    frozen: torch.nn.Module | None,
    structure: Structure,
    types: Types,
    x: Tensor,
    hidden: Tensor | None,
    cell: Tensor | None,
    weights: Sequence[Tensor],
) -> Results:
    """Takes the module if it is frozen."""
    x, wide = x.to(types.products), any(dtype is not types.products for dtype in types)
    taping = needs_gradient(x, hidden, cell, *weights)
    arguments = x, hidden, cell, list(weights), None, taping, *structure
    if frozen is None or taping or (x.is_cuda and suits_unpacked(structure, x, weights)):
        y, hidden_after, cell_after, _ = _operator(*arguments, wide=wide)
    else:
        y, hidden_after, cell_after, _ = _frozen_operator(id(frozen), wide, *arguments)
    return (
        None if structure.is_cell else y.to(types.y),
        hidden_after.to(types.hidden),
        cell_after.to(types.cell) if structure.mode == "LSTM" else None,
    )
