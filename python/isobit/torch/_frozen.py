"""A frozen module keeps its packed weights from call to call, for as long as PyTorch reports no change to them."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim.optimizer import register_optimizer_step_post_hook

from isobit import _core
from isobit.torch import _recurrent
from isobit.torch._private import version_of
from isobit.torch._reference import Structure

# The module's attributes. The setting is `frozen`, unless the module had that name for something of its own.
PACKED, SPARE_SETTING = "_isobit_packed", "_isobit_frozen"

_optimiser_steps = 0


class _Packed(NamedTuple):
    network: _core.Network
    stamp: list[Any]
    held: list[Any]  # The weights and their storage, so that nothing else can get their ids and addresses.

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the module packs for itself."""
        return type(None), ()


@functools.cache
def _count_optimiser_steps() -> None:
    """Fused optimisers change weights without raising their version."""

    def count(*_: Any) -> None:
        global _optimiser_steps
        if not torch.compiler.is_dynamo_compiling():  # A compiled step does raise it.
            _optimiser_steps += 1

    register_optimizer_step_post_hook(count)


def is_frozen(module: Module) -> bool:
    return bool(vars(module)[SPARE_SETTING] if SPARE_SETTING in vars(module) else getattr(module, "frozen", False))


def set_frozen(module: Module, frozen: bool) -> None:
    vars(module)[SPARE_SETTING if SPARE_SETTING in vars(module) else "frozen"] = frozen
    refresh(module)


def refresh(self: Module) -> None:
    """Makes a frozen module pack its weights again, at its next call."""
    vars(self).pop(PACKED, None)


def packed_weights(module: Module, structure: Structure, weights: Sequence[Tensor], x: Tensor) -> _core.Network:
    """The network for the weights of a frozen module."""
    precision = _recurrent.precision_for(x)
    # A CUDA graph is replayed without the module, and must pack for itself.
    if x.is_cuda and torch.cuda.is_current_stream_capturing():
        return _recurrent.pack(structure, weights, precision)
    try:
        stamp = [structure, precision, _optimiser_steps, *[(id(w), w.data_ptr(), version_of(w)) for w in weights]]
    except RuntimeError:  # A tensor that was made in inference mode has no version.
        return _recurrent.pack(structure, weights, precision)
    packed: _Packed | None = vars(module).get(PACKED)
    if packed is None or packed.stamp != stamp:
        _count_optimiser_steps()
        held = [*weights, *(weight.untyped_storage() for weight in weights)]
        packed = vars(module)[PACKED] = _Packed(_recurrent.pack(structure, weights, precision), stamp, held)
    return packed.network
