"""Decides where a call goes.

PyTorch's own operations    when something records or intercepts them, or Isobit does not take the tensors
a registered operator       under torch.compile
straight to the binding     otherwise
"""

import functools
import types
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function_unary

from isobit import _core
from isobit.torch import _private

PRECISIONS = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}

# A converted module has this attribute. It holds its adapter, the `FusionSites` of its children, or None.
ADAPTER = "_isobit_adapter"

# Any other subclass may give operations a meaning of its own, or have no memory to read.
_PLAIN = (Tensor, torch.nn.Parameter)

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Result = TypeVar("_Result")
_warned: set[str] = set()


class FallbackWarning(UserWarning):
    """A call went to PyTorch's own kernel. Each reason is given once."""


class Unsupported(Exception):
    """Leaves a call to PyTorch. Its argument completes "Isobit leaves ..."."""


def is_bound(value: object) -> bool:
    """Whether an attribute is a method that `convert` has bound, and not something that was put in its place."""
    if not isinstance(value, types.MethodType) or not isinstance(value.__func__, types.FunctionType):
        return False
    return bool(value.__func__.__globals__["__name__"].startswith(f"{__package__}."))


def run_while_tracing(function: _Function) -> _Function:
    marked: _Function = torch.compiler.assume_constant_result(function)
    return marked


@run_while_tracing
def _warn_once(reason: str, detail: str = "") -> None:
    if reason not in _warned:
        _warned.add(reason)
        warnings.warn(f"Isobit leaves {reason} to PyTorch's own kernels{detail}", FallbackWarning, stacklevel=5)


@functools.cache
def _cuda_refusal(device: int) -> str | None:
    try:
        _core.check_cuda(device)
    except (ValueError, RuntimeError) as error:
        return f"cuda:{device} ({error})"
    return None


@run_while_tracing
def _cuda_obstacle(device: int) -> str | None:
    return _cuda_refusal(device)


@run_while_tracing
def is_exporting() -> bool:
    """PyTorch 2.11's compiler takes its own function of this name to be always true."""
    return torch.compiler.is_exporting()


def is_recorded(x: object) -> bool:
    """Whether something exports, traces or intercepts PyTorch's operations, and so must see the usual ones."""
    if is_dynamo_compiling():
        return is_exporting()
    if _private.dispatch_mode_count() or _private.is_jit_tracing():
        return True
    if not has_torch_function_unary(x):
        return False
    return isinstance(x, torch.fx.Proxy) or bool(_private.MISSING) or _private.has_function_mode()


def is_traced() -> bool:
    """Whether a compiler is following this code. It would not see a call into the binding."""
    return is_dynamo_compiling() or _private.dispatch_mode_count() > 0


def _obstacle(x: Tensor) -> str | None:
    if _private.MISSING:
        return f"every call, as this PyTorch lacks {_private.MISSING[0]},"
    if type(x) not in _PLAIN:
        return f"tensors of class {type(x).__name__}"
    if x.dtype not in PRECISIONS:
        return str(x.dtype)
    if x.is_nested or x.layout is not torch.strided:
        return "nested, sparse and opaque tensors"
    if _private.is_transforming():
        return "torch.func's transforms and forward-mode derivatives"
    if x.is_cpu:
        return None
    return _cuda_obstacle(x.get_device()) if x.is_cuda else f"the {x.device.type} device"


def is_eager(x: object) -> bool:
    """Whether x is a plain tensor that nothing watches, so that even asking for its size goes unseen."""
    return type(x) is Tensor and not is_dynamo_compiling() and not is_recorded(x)


def is_supported(x: Tensor) -> bool:
    return _obstacle(x) is None


def require_supported(x: Tensor, *others: Tensor | None, most_axes: int = 8, dtype: torch.dtype | None = None) -> None:
    """Raises Unsupported unless Isobit takes this input with these parameters, which may be float32 or of `dtype`."""
    if x.ndim > most_axes:
        raise Unsupported(f"tensors of more than {most_axes} axes")
    dtype = dtype or x.dtype
    for other in others:
        if other is not None:
            if type(other) not in _PLAIN:
                raise Unsupported(f"tensors of class {type(other).__name__}")
            if other.dtype is not dtype and other.dtype is not torch.float32:
                raise Unsupported(f"{dtype} mixed with {other.dtype}")


def _fall_back(theirs: Callable[..., _Result], arguments: Sequence[Any], reason: str, detail: str = "") -> _Result:
    """The warning comes only if PyTorch takes the call."""
    result = theirs(*arguments)
    _warn_once(reason, detail)
    return result


def run_or_fall_back(ours: Callable[..., _Result], theirs: Callable[..., _Result], *arguments: Any) -> _Result:
    """What the library refuses goes to PyTorch, which then gives its own result or its own error."""
    try:
        return ours(*arguments)
    except Unsupported as unsupported:
        reason, detail = unsupported.args[0], ""
    except (TypeError, ValueError) as refusal:
        reason, detail = "arguments that it refuses", f": {refusal.args[0]}"
    return _fall_back(theirs, arguments, reason, detail)


def route(x: Tensor, ours: Callable[..., _Result], theirs: Callable[..., _Result], *arguments: Any) -> _Result:
    """Calls Isobit's function or PyTorch's with the arguments, among which x is the input."""
    if is_recorded(x):
        return theirs(*arguments)
    reason = _obstacle(x)
    return run_or_fall_back(ours, theirs, *arguments) if reason is None else _fall_back(theirs, arguments, reason)


def needs_gradient(*tensors: Tensor | None) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def needs_reference(*upstream: Tensor | None) -> bool:
    """Whether a backward pass must be made of PyTorch's own operations.

    That is so if it is to be differentiated in turn, or if a gradient is not plain memory: a subclass, a batch of
    gradients, or the tensor without storage that stands for zeros.
    """
    if torch.is_grad_enabled():
        return True
    return not is_traced() and not all(gradient is None or _has_plain_memory(gradient) for gradient in upstream)


def _has_plain_memory(tensor: Tensor) -> bool:
    try:
        return type(tensor) in _PLAIN and not tensor.is_neg() and (tensor.data_ptr() != 0 or tensor.numel() == 0)
    except RuntimeError:
        return False


def empty_gradients(likes: Iterable[Tensor | None], needs: Iterable[bool]) -> list[Tensor | None]:
    pairs = zip(likes, needs, strict=True)
    return [torch.empty_like(like) if need and like is not None else None for like, need in pairs]


def without_gaps(tensors: Iterable[Tensor | None]) -> list[Tensor]:
    """An operator cannot return None."""
    return [tensor for tensor in tensors if tensor is not None]


def with_gaps(tensors: Sequence[Tensor], needs: Iterable[bool]) -> list[Tensor | None]:
    rest = iter(tensors)
    return [next(rest) if need else None for need in needs]
