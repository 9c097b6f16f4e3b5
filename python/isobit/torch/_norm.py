"""The five norms, with autograd: one formula for backward, behind an eager function and a registered operator."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from isobit import _core
from isobit._types import Activation
from isobit.torch import _conventions, _reference
from isobit.torch._dispatch import (
    PRECISIONS,
    empty_gradients,
    is_traced,
    needs_gradient,
    needs_reference,
    require_supported,
    with_gaps,
    without_gaps,
)
from isobit.torch._private import applier
from isobit.torch._reference import NormOptions

_OVER_AXES = ("layer", "rms")
# Below so many elements, a CPU measures the statistics again in backward, for about what allocating them would cost.
_FEW_ELEMENTS = 1 << 14


def bind(
    options: NormOptions,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None = None,
    total: Tensor | None = None,
    statistics: Tensor | None = None,
    mean: Tensor | None = None,
    var: Tensor | None = None,
    momentum: float = 0.0,
) -> _core.Norm:
    kind, eps, activation, axis, axis_count, groups, training, unbiased = options
    return _core.Norm(kind, weight, bias, residual, eps, activation, axis, axis_count, groups, total, statistics,
                      mean, var, training, momentum, unbiased)  # fmt: skip


def _is_summed(options: NormOptions, residual: Tensor | None) -> bool:
    return residual is not None and options.kind in _OVER_AXES


def _empty_total(options: NormOptions, x: Tensor, residual: Tensor | None) -> Tensor | None:
    return torch.empty_like(x) if _is_summed(options, residual) else None


def empty_statistics(options: NormOptions, x: Tensor) -> Tensor:
    """A bad shape or option is left for the binding to name."""
    shape = tuple(x.shape)
    if options.kind in _OVER_AXES:
        first = options.axis + len(shape) if options.axis < 0 else options.axis
        kept = shape[:first] + shape[first + options.axis_count :]
    elif options.kind == "group":
        kept = (*shape[:1], max(int(options.groups), 0))
    else:
        kept = shape[1:2] if options.kind == "batch" else shape[:2]
    return torch.empty(_core.STATISTICS_ROWS, math.prod(kept), dtype=torch.float32, device=x.device)


def _save(
    ctx: Any,
    options: NormOptions,
    inputs: Sequence[Any],
    total: Tensor | None,
    statistics: Tensor | None,
    y: Tensor | None = None,
) -> None:
    """y is given only if backward is to take the slope of a ReLU from it."""
    x, weight, bias, residual, mean, var = inputs
    ctx.options, ctx.summed = options, total is not None
    if total is not None:
        ctx.set_materialize_grads(False)
        x, residual = total, None
    elif y is not None or options.activation is None:  # The residual's gradient is then dy, after any ReLU.
        ctx.options, residual = options._replace(activation=None), None
    running = () if mean is None or options.training else (mean, var)
    ctx.save_for_backward(x, weight, bias, residual, statistics, y, *running)


def _are_crossed(x: Tensor, dy: Tensor) -> bool:
    """Whether dy is strided along x's dense axis, which is slower than copying it."""
    return any(
        size > 1 and ours == 1 < theirs for size, ours, theirs in zip(x.shape, x.stride(), dy.stride(), strict=True)
    )


def _gradients(
    options: NormOptions,
    inputs: Sequence[Any],
    needs: Sequence[bool],
    statistics: Tensor | None,
    dy: Tensor,
    dtotal: Tensor | None,
) -> list[Tensor | None]:
    x, weight, bias, residual = inputs
    # bfloat16 has the range of float32, and dx is rounded to it anyway.
    if (x.dtype is torch.bfloat16 and dy.dtype is not x.dtype) or (dy.stride() != x.stride() and _are_crossed(x, dy)):
        dy = torch.empty_like(x, dtype=x.dtype if x.dtype is torch.bfloat16 else dy.dtype).copy_(dy)
    dx, dweight, dbias, dresidual = found = empty_gradients(inputs, needs)
    bind(options, weight, bias, residual, None, statistics).backward(x, (dy, dtotal, dx, dresidual, dweight, dbias))
    return found


def _backward(ctx: Any, dy: Tensor | None, dtotal: Tensor | None = None) -> list[Tensor | None]:
    """The gradients of x, weight, bias and residual."""
    saved, options, needs = ctx.saved_tensors, ctx.options, ctx.needs_input_grad[:4]
    inputs, statistics, y, given = saved[:4], saved[4], saved[5], saved[6:]
    passes_dy = needs[3] and inputs[3] is None
    if y is not None:
        dy = torch.ops.aten.threshold_backward.default(dy, y, 0)
    if passes_dy:  # If there is a sum, x and the residual share its gradient.
        needs = (needs[0] or ctx.summed, needs[1], needs[2], False)

    if dy is None:
        found = [dtotal, None, None, None]
    elif needs_reference(dy, dtotal):
        function = functools.partial(_reference.norm, options)
        found = _reference.gradients(function, inputs + given, needs + (False,) * len(given), [dy])[:4]
        if found[0] is not None and dtotal is not None:
            found[0] = found[0] + dtotal
    elif is_traced():
        found = with_gaps(_backward_operator(dy, dtotal, *inputs, statistics, needs, *_flatten(options)), needs)
    else:
        found = _gradients(options, inputs, needs, statistics, dy, dtotal)
    return [*found[:3], found[0] if ctx.summed else dy if passes_dy else found[3]]


def _forward(
    options: NormOptions, dtype: torch.dtype, inputs: Sequence[Any], momentum: float, statistics: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    x, weight, bias, residual, mean, var = inputs
    total = None if residual is None else _empty_total(options, x, residual)
    other_type = None if dtype is x.dtype else PRECISIONS[dtype]
    return bind(options, weight, bias, residual, total, statistics, mean, var, momentum).forward(
        x, None, other_type
    ), total


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor | tuple[Tensor, Tensor]:
        inputs, (momentum, options, dtype, saves_y) = arguments[:6], arguments[6]
        x, mean = inputs[0], inputs[4]
        remeasured = mean is None and not x.is_cuda and x.numel() < _FEW_ELEMENTS
        statistics = None if remeasured else empty_statistics(options, x)
        y, total = _forward(options, dtype, inputs, momentum, statistics)
        _save(ctx, options, inputs, total, statistics, y if saves_y else None)
        return y if total is None else (y, total)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        return *_backward(ctx, *gradients), None, None, None


_apply_eagerly = applier(_Eager)


# An operator's arguments are flat, and its results are all tensors: an empty one stands for None.
_OPTIONS = (
    "str kind, float eps, str activation, float[] numbers, int axis, int axis_count, int groups, bool training, "
    "bool unbiased"
)
_TENSORS = "Tensor x, Tensor? weight, Tensor? bias, Tensor? residual"


def _flatten(options: NormOptions) -> tuple[Any, ...]:
    return (*options[:2], *_reference.split_activation(options.activation), *options[3:])


def _unflatten(flat: Sequence[Any]) -> NormOptions:
    activation: Activation = (flat[2], *flat[3])
    return NormOptions(flat[0], flat[1], activation, *flat[4:])


def _empty_results(*arguments: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """y, the sum, the statistics, and the batch's mean and variance if there are running ones to update."""
    x, _, _, residual, mean, _ = arguments[:6]
    options = _unflatten(arguments[6:])
    total, channels = _empty_total(options, x, residual), x.shape[1] if options.training and mean is not None else 0
    measured = x.new_zeros((2, channels), dtype=torch.float32)
    return torch.empty_like(x), x.new_empty(0) if total is None else total, empty_statistics(options, x), measured


@torch.library.custom_op(
    "isobit::norm",
    mutates_args=(),
    schema=f"({_TENSORS}, Tensor? mean, Tensor? var, {_OPTIONS}) -> (Tensor, Tensor, Tensor, Tensor)",
)
def _operator(*arguments: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    x, weight, bias, residual, mean, var = arguments[:6]
    options = _unflatten(arguments[6:])
    y, total, statistics, measured = _empty_results(*arguments)
    if options.training and mean is not None:
        mean, var = measured
    summed = _is_summed(options, residual)
    bind(options, weight, bias, residual, total if summed else None, statistics, mean, var, 1.0).forward(x, y)
    return y, total, statistics, measured


@torch.library.custom_op(
    "isobit::norm_backward",
    mutates_args=(),
    schema=f"(Tensor dy, Tensor? dtotal, {_TENSORS}, Tensor? statistics, bool[] needs, {_OPTIONS}) -> Tensor[]",
)
def _backward_operator(*arguments: Any) -> list[Tensor]:
    dy, dtotal, *inputs, statistics, needs = arguments[:8]
    return without_gaps(_gradients(_unflatten(arguments[8:]), inputs, needs, statistics, dy, dtotal))


def _save_operator(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    options = _unflatten(inputs[6:])
    summed = _is_summed(options, inputs[3])
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*output[2 if summed else 1 :])
    _save(ctx, options, inputs[:6], output[1] if summed else None, output[2])


def _differentiate_operator(ctx: Any, dy: Tensor | None, dtotal: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    found = _backward(ctx, dy, dtotal if ctx.summed else None)
    return *found, *[None] * (len(ctx.needs_input_grad) - len(found))


_operator.register_fake(_empty_results)
_operator.register_autograd(_differentiate_operator, setup_context=_save_operator)
_backward_operator.register_fake(lambda *arguments: without_gaps(empty_gradients(arguments[2:6], arguments[7])))


def _widen(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.float()


def norm(
    options: NormOptions,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None = None,
    mean: Tensor | None = None,
    var: Tensor | None = None,
    momentum: Any = 0.0,
    dtype: torch.dtype | None = None,
    saves_y: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """y, and the sum if a residual was added first. While tracing, the momentum may be a tensor.

    `dtype` is that of y, and by default follows autocast. With `saves_y`, backward takes the slope of a ReLU from y, as
    PyTorch's does, and so does not need the residual.
    """
    require_supported(x, weight, bias, residual, mean, var, most_axes=8 if options.kind in _OVER_AXES else 5)
    if dtype is None:
        dtype = _conventions.result_type(options.kind, x)
        if residual is not None and not dtype is x.dtype is residual.dtype:
            x, weight, bias, residual, dtype = x.float(), _widen(weight), _widen(bias), residual.float(), torch.float32

    if is_traced():
        if dtype is not x.dtype:
            x, weight, bias = x.float(), _widen(weight), _widen(bias)
        y, total, _, measured = _operator(x, weight, bias, residual, mean, var, *_flatten(options))
        if options.training and mean is not None and var is not None and x.numel():
            for running, batch in zip((mean, var), measured.unbind(), strict=True):
                running.copy_(running.float().lerp(batch, momentum))
        return y, total if _is_summed(options, residual) else None
    if needs_gradient(x, weight, bias, residual):
        results = _apply_eagerly(x, weight, bias, residual, mean, var, (momentum, options, dtype, saves_y))
        return results if isinstance(results, tuple) else (results, None)
    return _forward(options, dtype, (x, weight, bias, residual, mean, var), momentum, None)
