"""Local response normalisation, with autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from isobit import _core
from isobit.torch import _conventions, _reference
from isobit.torch._dispatch import is_traced, needs_gradient, needs_reference, require_supported
from isobit.torch._reference import WindowOptions

_OPTIONS = "int size, float alpha, float beta, float k, bool within_channel, str convention"


@torch.library.custom_op("isobit::lrn", mutates_args=(), schema=f"(Tensor x, {_OPTIONS}) -> Tensor")
def _operator(x: Tensor, *options: Any) -> Tensor:
    return _core.LRN(*options).forward(x, torch.empty_like(x))


@torch.library.custom_op("isobit::lrn_backward", mutates_args=(), schema=f"(Tensor x, Tensor dy, {_OPTIONS}) -> Tensor")
def _backward_operator(x: Tensor, dy: Tensor, *options: Any) -> Tensor:
    return _core.LRN(*options).backward(x, dy, torch.empty_like(x))


def _save(ctx: Any, inputs: Sequence[Any], output: Tensor | None = None) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.options = WindowOptions(*inputs[1:])


def _backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    (x,), options = ctx.saved_tensors, ctx.options
    if needs_reference(dy):
        (dx,) = _reference.gradients(lambda copy: [_reference.lrn(options, copy)], [x], [True], [dy])
    else:
        dx = _backward_operator(x, dy, *options) if is_traced() else _core.LRN(*options).backward(x, dy)
    return dx, *[None] * len(options)


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *options: Any) -> Tensor:
        _save(ctx, (x, *options))
        return _core.LRN(*options).forward(x)

    backward = staticmethod(_backward)


_operator.register_fake(lambda x, *_: torch.empty_like(x))
_operator.register_autograd(_backward, setup_context=_save)
_backward_operator.register_fake(lambda x, *_: torch.empty_like(x))


def lrn(options: WindowOptions, x: Tensor) -> Tensor:
    require_supported(x, most_axes=5)
    if _conventions.result_type("lrn", x) is not x.dtype:
        x = x.float()
    if is_traced():
        y: Tensor = _operator(x, *options)
    else:
        y = _Eager.apply(x, *options) if needs_gradient(x) else _core.LRN(*options).forward(x)
    return y
