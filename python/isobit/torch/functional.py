"""The norms of `isobit`, with autograd. They have no `out`, and their defaults are those of `torch.nn.functional`.

The fused forms are here: an `activation` after any norm, a `residual`, and layer norm over `axis=1`.
"""

from typing import Any, overload

import torch
from torch import Tensor

from isobit._norms import adjacent_axes
from isobit._types import Activation, Axes, Convention
from isobit.torch import _lrn, _norm, _reference
from isobit.torch._dispatch import route
from isobit.torch._reference import NormOptions, WindowOptions

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "lrn", "rms_norm"]


def _normalise(options: NormOptions, x: Tensor, *rest: Any) -> tuple[Tensor, Tensor | None]:
    return route(x, _norm.norm, _reference.norm, options, x, *rest)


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
    y, total = _normalise(NormOptions(kind, eps, activation, first, count), x, weight, bias, residual)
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
           eps: float | None = None, residual: None = None, activation: Activation = None) -> Tensor: ...  # fmt: skip
@overload
def rms_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, *, axis: Axes = -1,
           eps: float | None = None, residual: Tensor,
           activation: Activation = None) -> tuple[Tensor, Tensor]: ...  # fmt: skip
def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axis: Axes = -1,
    eps: float | None = None,
    residual: Tensor | None = None,
    activation: Activation = None,
) -> Any:
    """See `isobit.rms_norm`. With a residual, returns `(y, x + residual)`."""
    if eps is None:
        eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps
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
    return _normalise(NormOptions("group", eps, activation, -1, 1, groups), x, weight, bias)[0]


def instance_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = 1e-5,
    activation: Activation = None,
) -> Tensor:
    """See `isobit.instance_norm`."""
    return _normalise(NormOptions("instance", eps, activation), x, weight, bias)[0]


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
    options = NormOptions("batch", eps, activation, -1, 1, 1, bool(training), bool(unbiased))
    return _normalise(options, x, weight, bias, residual, mean, var, momentum)[0]


def lrn(
    x: Tensor,
    size: int,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    within_channel: bool = False,
    convention: Convention = "torch",
) -> Tensor:
    """See `isobit.lrn`."""
    return route(x, _lrn.lrn, _reference.lrn, WindowOptions(size, alpha, beta, k, bool(within_channel), convention), x)
