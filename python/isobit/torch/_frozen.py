"""A frozen module keeps its packed weights from call to call, for as long as PyTorch reports no change to them."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from isobit import _core
from isobit.torch import _recurrent
from isobit.torch._dispatch import needs_gradient
from isobit.torch._private import version_of
from isobit.torch._reference import Structure

# The module's attributes. SETTING stands in for `frozen` if the module has that name for something of its own.
PACKED, SETTING, OWNS_FROZEN = "_isobit_packed", "_isobit_frozen", "_isobit_owns_frozen"

# The modules that torch.compile has met, by their ids, which are all that a graph can hold of them.
compiled_modules: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()

_has_stepped = False
_optimiser_steps = 0


class _Packed(NamedTuple):
    network: _core.Network
    stamp: list[Any]
    held: list[Any]  # The weights and their storage, so that nothing else can get their ids and addresses.

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the module packs for itself."""
        return type(None), ()


@functools.cache
def _watch_optimisers() -> None:
    """Fused optimisers change weights without raising their version."""

    def note_step(*_: Any) -> None:
        global _has_stepped
        _has_stepped = True  # A compiled step can replay this. Counting here would make it compile anew each time.

    register_optimizer_step_pre_hook(note_step)  # An optimiser's own hooks run before the global ones that follow it.
    register_optimizer_step_post_hook(note_step)


def _steps_so_far() -> int:
    global _has_stepped, _optimiser_steps
    if _has_stepped:
        _has_stepped, _optimiser_steps = False, _optimiser_steps + 1
    return _optimiser_steps


def is_frozen(module: Module) -> bool:
    members = vars(module)
    return bool(members.get(SETTING if OWNS_FROZEN in members else "frozen"))


def set_frozen(module: Module, frozen: bool) -> None:
    members = vars(module)
    members[SETTING if OWNS_FROZEN in members else "frozen"] = frozen
    refresh(module)


def refresh(self: Module) -> None:
    """Makes a frozen module pack its weights again, at its next call."""
    vars(self).pop(PACKED, None)


def packed_weights(
    module: Module,
    structure: Structure,
    weights: Sequence[Tensor],
    x: Tensor,
    lengths: Tensor | None,
    products: torch.dtype,
) -> _core.Network | None:
    """The network for the weights of a frozen module, or None if this call should not use one that is kept."""
    # On a GPU, and in training, a step gains nothing by packing.
    if (x.is_cuda or needs_gradient(x, *weights)) and _recurrent.suits_unpacked(structure, x, weights, lengths):
        return None
    # A CUDA graph is replayed without the module, and must pack for itself.
    if x.is_cuda and torch.cuda.is_current_stream_capturing():
        return None
    precision = _recurrent.precision_for(structure, x, products)
    try:
        # Packing is only queued, so its result serves only the same stream.
        stamp = [structure, precision, _steps_so_far(), x.is_cuda and torch.cuda.current_stream(x.device).cuda_stream]
        stamp += [(id(weight), weight.data_ptr(), weight.stride(), version_of(weight)) for weight in weights]
    except RuntimeError:  # A tensor that was made in inference mode has no version.
        return None
    packed: _Packed | None = vars(module).get(PACKED)
    if packed is None or packed.stamp != stamp:
        _watch_optimisers()
        held = [*weights, *(weight.untyped_storage() for weight in weights)]
        packed = vars(module)[PACKED] = _Packed(_recurrent.pack(structure, weights, precision), stamp, held)
    return packed.network
