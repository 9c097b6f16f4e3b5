"""Decides where a call goes: to PyTorch's kernel, through a registered operator, or straight to the binding."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _len_torch_dispatch_stack
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from isobit import _core

PRECISIONS = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}

# Any other subclass may give operations a meaning of its own, or have no memory to read.
_PLAIN = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)

_Function = TypeVar("_Function", bound=Callable[..., Any])
_warned: set[str] = set()
_cuda_obstacles: dict[int, str | None] = {}


class FallbackWarning(UserWarning):
    """A call went to PyTorch's own kernel. Each reason is given once."""


def _run_while_tracing(function: _Function) -> _Function:
    marked: _Function = torch.compiler.assume_constant_result(function)
    return marked


@_run_while_tracing
def _warn_once(obstacle: str) -> None:
    if obstacle not in _warned:
        _warned.add(obstacle)
        warnings.warn(f"Isobit leaves {obstacle} to PyTorch's own kernels", FallbackWarning, stacklevel=4)


@_run_while_tracing
def _cuda_obstacle(device: int) -> str | None:
    if device not in _cuda_obstacles:
        try:
            _core.check_cuda(device)
            _cuda_obstacles[device] = None
        except (ValueError, RuntimeError) as error:
            _cuda_obstacles[device] = f"cuda:{device} ({error})"
    return _cuda_obstacles[device]


def _foreign(value: object) -> str:
    if not hasattr(value, "__torch_function__"):
        raise TypeError(f"an argument is of type {type(value).__name__}; expected a tensor")
    return f"tensors of class {type(value).__name__}"


def _obstacle(x: Tensor, others: Iterable[Tensor | None], most_axes: int) -> str | None:
    if type(x) not in _PLAIN:
        return _foreign(x)
    dtype = x.dtype
    if dtype not in PRECISIONS:
        return str(dtype)
    if x.is_nested or x.layout is not torch.strided:
        return "nested, sparse and opaque tensors"
    if x.ndim > most_axes:
        return f"tensors of more than {most_axes} axes"
    for other in others:
        if other is not None:
            if type(other) not in _PLAIN:
                return _foreign(other)
            if other.dtype is not dtype and other.dtype is not torch.float32:
                return f"{dtype} mixed with {other.dtype}"
    if _are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "torch.func's transforms and forward-mode derivatives"
    if not is_dynamo_compiling() and torch._C._is_tracing():
        return "torch.jit.trace"
    if x.is_cpu:
        return None
    return _cuda_obstacle(x.get_device()) if x.is_cuda else f"the {x.device.type} device"


def is_served(x: Tensor, *others: Tensor | None, most_axes: int = 8) -> bool:
    """Whether Isobit takes this input with these parameters. If it does not, it warns."""
    obstacle = _obstacle(x, others, most_axes)
    if obstacle is not None:
        _warn_once(obstacle)
    return obstacle is None


def is_traced() -> bool:
    """Whether something is recording operators. It would not see a call into the binding."""
    return is_dynamo_compiling() or _len_torch_dispatch_stack() > 0


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)


def applier(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """Its `apply`, less the microseconds spent preparing for torch.func, whose calls never get this far."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc, no-any-return]


def refuse_second_derivative(what: str) -> None:
    """For the start of a backward pass, where autograd is on only under `create_graph=True`."""
    if torch.is_grad_enabled():
        raise RuntimeError(f"Isobit's {what} has no second derivative; use torch.nn's where create_graph is true")


def blank_gradients(models: Iterable[Tensor | None], needs: Iterable[bool]) -> list[Tensor | None]:
    pairs = zip(models, needs, strict=True)
    return [torch.empty_like(model) if need and model is not None else None for model, need in pairs]


def without_gaps(tensors: Iterable[Tensor | None]) -> list[Tensor]:
    """An operator cannot return None."""
    return [tensor for tensor in tensors if tensor is not None]


def with_gaps(tensors: Sequence[Tensor], needs: Iterable[bool]) -> list[Tensor | None]:
    rest = iter(tensors)
    return [next(rest) if need else None for need in needs]
