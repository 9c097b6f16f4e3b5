"""The fused forms in PyTorch's own operations, for what Isobit does not take and for second derivatives."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from isobit._types import Activation


class NormOptions(NamedTuple):
    kind: str
    eps: float
    activation: Activation = None
    axis: int = -1
    axis_count: int = 1
    groups: int = 1
    training: bool = False
    unbiased: bool = True


class WindowOptions(NamedTuple):
    size: int
    alpha: float
    beta: float
    k: float
    within_channel: bool
    convention: str


_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "identity": lambda x: x,
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "silu": F.silu,
    "gelu": F.gelu,
}


def split_activation(activation: Activation) -> tuple[str, list[float]]:
    if isinstance(activation, tuple):
        return activation[0], [float(number) for number in activation[1:]]
    return activation or "identity", []


def _activate(x: Tensor, activation: Activation) -> Tensor:
    name, numbers = split_activation(activation)
    if name not in _ACTIVATIONS:
        raise ValueError(f"activation is {name!r}; expected one of {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[name](x, *numbers)


def _over_axes(x: Tensor, weight: Tensor | None, bias: Tensor | None, options: NormOptions) -> Tensor:
    axes, last = tuple(range(options.axis, options.axis + options.axis_count)), tuple(range(-options.axis_count, 0))
    moved, shape = x.movedim(axes, last), [x.shape[axis] for axis in axes]
    if options.kind == "layer":
        return F.layer_norm(moved, shape, weight, bias, options.eps).movedim(last, axes)
    y = F.rms_norm(moved, shape, weight, options.eps)
    return (y if bias is None else y + bias).movedim(last, axes)


def _batch_norm(
    options: NormOptions,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    var: Tensor | None,
    momentum: float,
) -> Tensor:
    if options.training and not options.unbiased and mean is not None and var is not None:
        batch_var, batch_mean = torch.var_mean(x.detach(), [0, *range(2, x.ndim)], correction=0)
        mean.lerp_(batch_mean.to(mean.dtype), momentum)
        var.lerp_(batch_var.to(var.dtype), momentum)
        mean = var = None
    return F.batch_norm(x, mean, var, weight, bias, options.training, momentum, options.eps)


def norm(
    options: NormOptions,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None = None,
    mean: Tensor | None = None,
    var: Tensor | None = None,
    momentum: float = 0.0,
) -> tuple[Tensor, Tensor | None]:
    """y, and the sum if a residual was added first."""
    if weight is None and bias is not None:  # Some of PyTorch's derivatives fail on a bias alone.
        weight = torch.ones_like(bias)
    total = None
    if options.kind == "batch":
        y = _batch_norm(options, x, weight, bias, mean, var, momentum)
        y = y if residual is None else y + residual
    elif options.kind == "group":
        y = F.group_norm(x, options.groups, weight, bias, options.eps)
    elif options.kind == "instance":
        y = F.instance_norm(x, weight=weight, bias=bias, eps=options.eps)
    else:
        total = None if residual is None else x + residual
        y = _over_axes(x if total is None else total, weight, bias, options)
    return _activate(y, options.activation), total


def lrn(options: WindowOptions, x: Tensor) -> Tensor:
    size, alpha = options.size, options.alpha
    if options.convention not in ("onnx", "torch", "onednn", "tensorflow"):
        raise ValueError(f"convention is {options.convention!r}; expected onnx, torch, onednn or tensorflow")
    before = size // 2 if options.convention == "torch" else (size - 1) // 2
    after = size // 2 if options.convention == "onnx" else (size - 1) // 2
    total = x * x
    for axis in range(2, x.ndim) if options.within_channel else [1]:
        padded = F.pad(total.movedim(axis, -1), (before, after))
        total = padded.unfold(-1, before + after + 1, 1).sum(-1).movedim(-1, axis)
        alpha /= 1 if options.convention == "tensorflow" else size
    return x * (options.k + alpha * total).pow(-options.beta)


def gradients(
    function: Callable[..., Tensor], inputs: Sequence[Tensor | None], needs: Sequence[bool], dy: Tensor
) -> list[Tensor | None]:
    """Gradients that can themselves be differentiated."""
    # Copies keep out the paths by which one input depends on another.
    copies = [None if tensor is None else tensor.to(torch.float32, copy=True) for tensor in inputs]
    wanted = [copy for copy, need in zip(copies, needs, strict=True) if need and copy is not None]
    found = iter(torch.autograd.grad(function(*copies), wanted, dy.float(), create_graph=True))
    pairs = zip(inputs, needs, strict=True)
    return [next(found).to(tensor.dtype) if need and tensor is not None else None for tensor, need in pairs]
