"""Fuses a norm with its neighbours as a rewritten method runs. _rewrite.py puts these calls in its place.

A norm's call gives a `Pending` result. The operations that follow add themselves to it if they can, and `finish` runs
them all as one kernel. Every choice is made again on each call, so a new hook or another activation is obeyed at once.
"""

import contextlib
import operator
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from isobit._types import Activation
from isobit.torch import _torch_norms
from isobit.torch._conventions import autocast_type
from isobit.torch._dispatch import ADAPTER, Unsupported, is_eager, is_supported, route, run_or_fall_back
from isobit.torch._policy import is_large
from isobit.torch._private import is_called_plainly, own_buffers, own_parameters
from isobit.torch._recognise import normalise
from isobit.torch._torch_norms import ALONE, Fused
from isobit.torch.nn.normalisation import FUSING

SPELT_OUT, SPELT_OUT_BATCH = "spelt out", "spelt-out batch"  # The kinds of norm that _recognise.py finds.
_SUMMING = ("layer", "rms", SPELT_OUT)  # These add a residual first.
_ADDING = ("batch", SPELT_OUT_BATCH)  # And these add it afterwards.

NORM_FUNCTIONS: dict[Any, tuple[str, Callable[..., Any]]] = {
    F.layer_norm: ("layer", _torch_norms.layer_norm),
    F.rms_norm: ("rms", _torch_norms.rms_norm),
    F.group_norm: ("group", _torch_norms.group_norm),
    F.batch_norm: ("batch", _torch_norms.batch_norm),
}

# Each takes the arguments after the input. It gives the activation, or None for one that Isobit lacks.
ACTIVATION_FUNCTIONS: dict[Any, Callable[..., Activation]] = {
    torch.relu: lambda: "relu",
    F.relu: lambda inplace=False: "relu",
    F.silu: lambda inplace=False: "silu",
    F.gelu: lambda approximate="none": "gelu" if approximate == "none" else None,
    F.leaky_relu: lambda negative_slope=0.01, inplace=False: ("leaky_relu", negative_slope),
}


def _activation_of(function: Any, *arguments: Any) -> Activation:
    """None if somebody has replaced the function."""
    return ACTIVATION_FUNCTIONS[function](*arguments) if function in ACTIVATION_FUNCTIONS else None


# Modules are known by their class's forward, which covers the subclasses that keep it.
_ACTIVATIONS: dict[Any, Callable[[Any], Activation]] = {
    nn.Identity.forward: lambda module: "identity",
    nn.Dropout.forward: lambda module: None if module.training and module.p != 0 else "identity",
    nn.ReLU.forward: lambda module: _activation_of(F.relu),
    nn.SiLU.forward: lambda module: _activation_of(F.silu),
    nn.GELU.forward: lambda module: _activation_of(F.gelu, module.approximate),
    nn.LeakyReLU.forward: lambda module: _activation_of(F.leaky_relu, module.negative_slope),
}
_CASTING = {kind.forward for kind in (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)}  # Autocast casts their inputs.
_HARMLESS = _CASTING | {
    kind.forward for kind in (nn.Identity, nn.AvgPool2d, nn.MaxPool2d, nn.BatchNorm2d, nn.GroupNorm)
}
FOLLOWERS = _ACTIVATIONS.keys() | _CASTING

# The forwards that `convert` has bound: to norms, and to classes that call a norm function. Each of the latter has a
# version whose result may be pending.
norm_forwards: weakref.WeakSet[Any] = weakref.WeakSet()
deferring_forwards: weakref.WeakKeyDictionary[Any, Callable[..., Any]] = weakref.WeakKeyDictionary()


class Pending:
    """A norm that has not run yet. `ours` and `theirs` both take the arguments, and `ours` also takes `fused`."""

    __slots__ = ("arguments", "fused", "keywords", "kind", "ours", "steps", "theirs", "x")

    def __init__(
        self, kind: str, x: Tensor, ours: Callable[..., Any], theirs: Callable[..., Any], arguments: Any, keywords: Any
    ) -> None:
        self.kind, self.x, self.ours, self.theirs, self.arguments, self.keywords = (
            kind,
            x,
            ours,
            theirs,
            arguments,
            keywords,
        )
        self.fused = ALONE
        self.steps: list[Callable[[Tensor], Any]] = []  # What has been fused, for when Isobit refuses the call.


def _are_alike(x: Tensor, other: Any) -> bool:
    if type(other) is not Tensor or other.is_nested or other.layout is not torch.strided:
        return False
    return (other.shape, other.stride(), other.dtype, other.device) == (x.shape, x.stride(), x.dtype, x.device)


def _run_fused(value: Pending) -> Any:
    return value.ours(*value.arguments, **value.keywords, fused=value.fused)


def _run_apart(value: Pending) -> Any:
    y = value.theirs(*value.arguments, **value.keywords)
    for step in value.steps:
        y = step(y)
    return y


def finish(value: Any) -> Any:
    return run_or_fall_back(_run_fused, _run_apart, value) if type(value) is Pending else value


def _is_worth_taking(kind: str, x: Any) -> bool:
    return is_eager(x) and is_large(kind, x)


def _defer(
    kind: str, x: Any, ours: Callable[..., Any], theirs: Callable[..., Any], arguments: Any, keywords: Any
) -> Any:
    if not _is_worth_taking(kind, x):
        return theirs(*arguments, **keywords)
    pending = Pending(kind, x, ours, theirs, arguments, keywords)
    return pending if is_supported(x) else route(x, _run_fused, _run_apart, pending)


def _forward_of(module: Any) -> Any:
    """The function that calling the module would run, if it would run nothing else."""
    if not isinstance(module, nn.Module) or not is_called_plainly(module):
        return None
    function = getattr(module.forward, "__func__", None)
    return function if isinstance(function, types.FunctionType) else None


def _norm_of(module: Any, forward: Any) -> tuple[str, Callable[..., Any]] | None:
    """A converted norm's kind, and Isobit's function for it."""
    if forward is None or forward not in norm_forwards or ADAPTER not in vars(module):
        return None
    if vars(module)[ADAPTER] is None:
        return FUSING.get(type(module).forward)
    return SPELT_OUT_BATCH if own_buffers(module) else SPELT_OUT, normalise


def can_defer(module: nn.Module, forward: Any) -> bool:
    return forward in deferring_forwards or _norm_of(module, forward) is not None


def start(callee: Any, x: Any, /, *rest: Any, **keywords: Any) -> Any:
    """Calls something that may be a norm."""
    if type(callee) is types.FunctionType and callee in NORM_FUNCTIONS:
        kind, ours = NORM_FUNCTIONS[callee]
        return _defer(kind, x, ours, callee, (x, *rest), keywords)
    if rest or keywords or is_dynamo_compiling():
        return callee(x, *rest, **keywords)
    if type(callee) is types.MethodType and callee.__func__ in FUSING:  # As in `super().forward(x)`.
        kind, ours = FUSING[callee.__func__]
        return _defer(kind, x, ours, callee.__func__, (callee.__self__, x), keywords)
    forward = _forward_of(callee)
    if found := _norm_of(callee, forward):
        return _defer(found[0], x, found[1], type(callee).forward, (callee, x), keywords)
    return (
        deferring_forwards[forward](callee, x) if forward is not None and forward in deferring_forwards else callee(x)
    )


def _is_channels_last(weight: Tensor | None) -> bool:
    """A convolution with such weights works in that layout, whichever its input has."""
    return weight is not None and weight.ndim == 4 and weight.stride(1) == 1 < weight.stride(3)


def follow(callee: Any, value: Any, /, *rest: Any, **keywords: Any) -> Any:
    """Calls something on a value that may be pending."""
    if type(value) is not Pending:
        return callee(value, *rest, **keywords)
    forward, fused = None if rest or keywords else _forward_of(callee), value.fused
    activation: Activation = None
    if forward in _CASTING:
        x = value.x
        keeps_layout = _is_channels_last(own_parameters(callee).get("weight")) and x.ndim == 4 and x.stride(1) == 1
        value.fused = fused._replace(dtype=autocast_type(x), keeps_layout=keeps_layout)
    elif forward in _ACTIVATIONS:
        activation = _ACTIVATIONS[forward](callee)
    elif isinstance(callee, (types.FunctionType, types.BuiltinFunctionType)) and callee in ACTIVATION_FUNCTIONS:
        activation = ACTIVATION_FUNCTIONS[callee](*rest, **keywords)

    if activation == "identity":
        return value
    if activation is None or fused.activation is not None or (fused.residual is not None and activation != "relu"):
        return callee(finish(value), *rest, **keywords)
    value.fused = fused._replace(activation=activation)
    value.steps.append(lambda y: callee(y, *rest, **keywords))
    return value


def add(value: Any, other: Any, in_place: bool) -> Any:
    plus = operator.iadd if in_place else operator.add
    if (
        type(value) is not Pending
        or value.kind not in _ADDING
        or value.fused is not ALONE
        or not _are_alike(value.x, other)
    ):
        return plus(finish(value), other)
    value.fused = value.fused._replace(residual=other)
    value.steps.append(lambda y: plus(y, other))
    return value


def _is_harmless(module: Any, pending: Pending) -> bool:
    forward = _forward_of(module)
    if forward is nn.Sequential.forward:
        return all(_is_harmless(child, pending) for child in module)
    is_own = forward is type(module).forward or (forward is not None and forward in norm_forwards)
    return is_own and type(module).forward in _HARMLESS and module is not pending.arguments[0]


def before(value: Any, callee: Any) -> Any:
    """Comes before a call on another tensor, such as a shortcut's. The norm may wait if that call changes no tensor."""
    return (
        value
        if type(value) is Pending and isinstance(callee, nn.Module) and _is_harmless(callee, value)
        else finish(value)
    )


def normalise_sum(norm: Any, first: Any, second: Any) -> tuple[list[Any], Any]:
    """The norm of the sum, in a list so that the caller can let go of it, and the sum."""
    found = _norm_of(norm, _forward_of(norm))
    if (
        found
        and found[0] in _SUMMING
        and _is_worth_taking(found[0], first)
        and is_supported(first)
        and first.is_contiguous()
        and _are_alike(first, second)
    ):
        with contextlib.suppress(Unsupported, TypeError, ValueError):
            y, total = found[1](norm, first, Fused(second))
            return [y], total
    total = first + second
    return [norm(total)], total


def sequence(modules: nn.Sequential, input: Any) -> Any:
    """In place of nn.Sequential's forward."""
    for module in modules:
        if type(input) is Pending:
            input = follow(module, input) if type(module).forward in FOLLOWERS else start(module, finish(input))
        else:
            input = start(module, input) if ADAPTER in vars(module) else module(input)
    return finish(input)
