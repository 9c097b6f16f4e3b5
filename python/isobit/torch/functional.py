"""The norms of `isobit`, with autograd. They have no `out`, and are otherwise the same.

The fused forms are here: an `activation` after any norm, a `residual`, and layer norm over `axis=1`.
"""

from typing import Any, overload

from torch import Tensor

from isobit._norms import adjacent_axes
from isobit._types import Activation, Axes, Convention
from isobit.torch import _lrn, _norm, _reference
from isobit.torch._dispatch import is_served
from isobit.torch._reference import NormOptions, WindowOptions

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "lrn", "rms_norm"]


def _over_axes(
    kind: str,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    axis: Axes,
    eps: float,
    residual: Tensor | None,
    activation: Activation,
) -> Any:
    first, count = adjacent_axes(axis, x.ndim) if isinstance(axis, (tuple, list)) else (axis, 1)
    norm = _norm.norm if is_served(x, weight, bias, residual) else _reference.norm
    y, total = norm(NormOptions(kind, eps, activation, first, count), x, weight, bias, residual)
    return y if total is None else (y, total)


@overload
def layer_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, axis: Axes = -1,
           eps: float = 1e-5, residual: None = None, activation: Activation = None) -> Tensor: ...  # fmt: skip
@overload
def layer_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, axis: Axes = -1,
           eps: float = 1e-5, residual: Tensor,
           activation: Activation = None) -> tuple[Tensor, Tensor]: ...  # fmt: skip
def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axis: Axes = -1,
    eps: float = 1e-5,
    residual: Tensor | None = None,
    activation: Activation = None,
) -> Any:
    """See `isobit.layer_norm`. With a residual, returns `(y, x + residual)`."""
    return _over_axes("layer", x, weight, bias, axis, eps, residual, activation)


@overload
def rms_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, axis: Axes = -1,
           eps: float = 1e-5, residual: None = None, activation: Activation = None) -> Tensor: ...  # fmt: skip
@overload
def rms_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, axis: Axes = -1,
           eps: float = 1e-5, residual: Tensor,
           activation: Activation = None) -> tuple[Tensor, Tensor]: ...  # fmt: skip
def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axis: Axes = -1,
    eps: float = 1e-5,
    residual: Tensor | None = None,
    activation: Activation = None,
) -> Any:
    """See `isobit.rms_norm`. With a residual, returns `(y, x + residual)`."""
    return _over_axes("rms", x, weight, bias, axis, eps, residual, activation)


def group_norm(
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
    activation: Activation = None,
) -> Tensor:
    """See `isobit.group_norm`."""
    norm = _norm.norm if is_served(x, weight, bias, most_axes=5) else _reference.norm
    return norm(NormOptions("group", eps, activation, -1, 1, groups), x, weight, bias)[0]


def instance_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
    activation: Activation = None,
) -> Tensor:
    """See `isobit.instance_norm`."""
    norm = _norm.norm if is_served(x, weight, bias, most_axes=5) else _reference.norm
    return norm(NormOptions("instance", eps, activation), x, weight, bias)[0]


def batch_norm(
    x: Tensor,
    mean: Tensor | None,
    var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
    training: bool = False,
    momentum: float = 0.1,
    unbiased: bool = True,
    residual: Tensor | None = None,
    activation: Activation = None,
) -> Tensor:
    """See `isobit.batch_norm`. `mean` and `var` get no gradient."""
    norm = _norm.norm if is_served(x, weight, bias, residual, mean, var, most_axes=5) else _reference.norm
    options = NormOptions("batch", eps, activation, -1, 1, 1, bool(training), bool(unbiased))
    return norm(options, x, weight, bias, residual, mean, var, momentum)[0]


def lrn(
    x: Tensor,
    size: int,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    within_channel: bool = False,
    convention: Convention = "onnx",
) -> Tensor:
    """See `isobit.lrn`."""
    function = _lrn.lrn if is_served(x, most_axes=5) else _reference.lrn
    return function(WindowOptions(size, alpha, beta, k, bool(within_channel), convention), x)
