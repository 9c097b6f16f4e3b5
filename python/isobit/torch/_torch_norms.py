"""The norms of `torch.nn.functional`, with its signatures, types and layouts, and with room for their neighbours."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from isobit._types import Activation
from isobit.torch._conventions import laid_out, result_type
from isobit.torch._dispatch import Unsupported
from isobit.torch._norm import norm
from isobit.torch._reference import NormOptions


class Fused(NamedTuple):
    """What a norm does for the operations beside it."""

    residual: Tensor | None = None  # As in `isobit.torch.functional`.
    activation: Activation = None
    dtype: torch.dtype | None = None  # What the next layer would cast the result to.
    keeps_layout: bool = False  # The next layer would lay the result out as x is.


ALONE = Fused()


def require(is_usual: bool) -> None:
    """PyTorch has an error or a warning for each of the other shapes."""
    if not is_usual:
        raise Unsupported("inputs of an unexpected shape")


def fused_norm(
    options: NormOptions,
    fused: Fused,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None = None,
    var: Tensor | None = None,
    momentum: Any = 0.0,
) -> Any:
    """y, or y and the sum."""
    dtype = fused.dtype or result_type(options.kind, x)
    saves_y = fused.residual is not None and fused.activation == "relu"
    y, total = norm(options, x, weight, bias, fused.residual, mean, var, momentum, dtype, saves_y)
    return y if total is None else (y, total)


def _over_last_axes(
    kind: str, fused: Fused, x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Any:
    require(x.shape[-len(shape) :] == tuple(shape))
    options = NormOptions(kind, eps, fused.activation, -len(shape), len(shape))
    return fused_norm(options, fused, laid_out(kind, x), weight, bias)


def layer_norm(input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, bias: Tensor | None = None,
               eps: float = 1e-5, *, fused: Fused = ALONE) -> Any:  # fmt: skip
    return _over_last_axes("layer", fused, input, normalized_shape, weight, bias, eps)


def rms_norm(input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None, *,
             fused: Fused = ALONE) -> Any:  # fmt: skip
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    return _over_last_axes("rms", fused, input, normalized_shape, weight, None, eps)


def group_norm(input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None,
               eps: float = 1e-5, *, fused: Fused = ALONE) -> Any:  # fmt: skip
    x = input if fused.keeps_layout else laid_out("group", input)
    return fused_norm(NormOptions("group", eps, fused.activation, -1, 1, num_groups), fused, x, weight, bias)


def batch_norm(input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, weight: Tensor | None = None,
               bias: Tensor | None = None, training: bool = False, momentum: Any = 0.1, eps: float = 1e-5, *,
               fused: Fused = ALONE) -> Any:  # fmt: skip
    require(input.ndim >= 2 and not (training and input.numel() == input.shape[1]))
    options = NormOptions("batch", eps, fused.activation, -1, 1, 1, training)
    return fused_norm(
        options, fused, laid_out("batch", input, training), weight, bias, running_mean, running_var, momentum
    )
