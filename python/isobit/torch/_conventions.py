"""The types and layouts that PyTorch gives its results, so that Isobit's can have the same.

They differ between devices and versions, and under autocast. So each is found once, by running PyTorch's own operation
on a few elements.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_sequence

from isobit.torch import _reference
from isobit.torch._dispatch import run_while_tracing
from isobit.torch._recurrent import Types
from isobit.torch._reference import NormOptions

_Function = TypeVar("_Function", bound=Callable[..., Any])
Form = Literal["cell", "layer", "packed"]
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def _once(probe: _Function) -> _Function:
    @functools.cache
    def cached(*arguments: Any) -> Any:
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They would be about a call that the user never made.
            return probe(*arguments)

    def constant(*arguments: Any) -> Any:  # torch.compile would trace through a bare cache.
        return cached(*arguments)

    return run_while_tracing(constant)  # type: ignore[return-value]


def autocast_type(x: Tensor) -> torch.dtype | None:
    device = "cpu" if x.is_cpu else "cuda"
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


def _normalise(kind: str, x: Tensor, training: bool = True) -> Tensor:
    if kind == "lrn":
        return nn.functional.local_response_norm(x, 3)
    mean, var = (x.new_ones(2), x.new_ones(2)) if kind == "batch" and not training else (None, None)
    weight = x.new_ones(2, dtype=torch.float32) if torch.is_autocast_enabled(x.device.type) else None
    return _reference.norm(NormOptions(kind, 1e-5, training=training), x, weight, None, None, mean, var)[0]


@_once
def _norm_type(kind: str, device: torch.device, rank: int, dtype: torch.dtype, autocast: torch.dtype) -> torch.dtype:
    with torch.autocast(device.type, autocast):
        return _normalise(kind, torch.ones([2] * rank, dtype=dtype, device=device)).dtype


def result_type(kind: str, x: Tensor) -> torch.dtype:
    """That of x, unless autocast gives this norm of it 32 bits."""
    autocast = None if x.dtype is torch.float32 else autocast_type(x)
    rank = 3 if x.ndim <= 3 else 4  # PyTorch's LRN pools these in different ways.
    widens = autocast is not None and _norm_type(kind, x.device, rank, x.dtype, autocast) is torch.float32
    return torch.float32 if widens else x.dtype


@_once
def _kept_order(kind: str, device: torch.device, rank: int, training: bool) -> Literal["any", "channels last", "none"]:
    def keeps(*order: int) -> bool:
        x = torch.empty_permuted([2] * rank, order, dtype=torch.float32, device=device).fill_(1)
        return _normalise(kind, x, training).stride() == x.stride()

    with torch.autocast(device.type, enabled=False):
        if keeps(*reversed(range(rank))):
            return "any"
        return "channels last" if rank in _CHANNELS_LAST and keeps(0, *range(2, rank), 1) else "none"


def laid_out(kind: str, x: Tensor, training: bool = True) -> Tensor:
    """x in the memory order of PyTorch's result. Isobit's result takes that of its input."""
    if x.is_contiguous():
        return x
    kept = _kept_order(kind, x.device, x.ndim, training) if x.ndim > 1 + (kind == "instance") else "none"
    if kept == "any":
        return x
    if kept == "channels last":
        last = _CHANNELS_LAST[x.ndim]
        if x.is_contiguous(memory_format=last) or torch.empty_like(x).is_contiguous(memory_format=last):
            return x
    return x.contiguous()


@_once
def recurrent_types(
    form: Form,
    mode: str,
    projected: bool,
    device: torch.device,
    autocast: torch.dtype | None,
    *given: Any,
) -> Types:
    """Takes the types of the weights, x and the state's parts.

    Where PyTorch refuses those, the state keeps its precision.
    """
    weights, inputs, hidden, cell = given
    products = autocast or inputs
    name, options = mode.partition("_")[0], {"proj_size": 1} if projected else {}
    kind = getattr(nn, name + "Cell" * (form == "cell"))
    module = kind(1, 2, dtype=weights, device="meta", **options).to_empty(device=device)
    shape = (2,) if form == "cell" else (1, 2)
    x: Any = torch.ones(*shape, 1, dtype=inputs, device=device)
    state: Any = None
    if hidden is not None:
        state = x.new_ones(*shape, 1 if projected else 2, dtype=hidden)
        state = (state, x.new_ones(*shape, 2, dtype=cell)) if name == "LSTM" else state
    try:
        with torch.autocast(device.type, autocast, enabled=autocast is not None):
            # Sequences of one length would be unpacked. Calling `forward` itself keeps global hooks out.
            results = module.forward(pack_sequence([x[0], x[0, :1]]) if form == "packed" else x, state)
    except (RuntimeError, ValueError):
        state_type = torch.float32 if autocast else inputs
        return Types(products, products, hidden or state_type, cell or state_type)
    y, final = (None, results) if form == "cell" else results
    parts = final if name == "LSTM" else (final,)
    return Types(products, (parts[0] if y is None else y.data).dtype, parts[0].dtype, parts[-1].dtype)
