"""Batch norm training on a batch that is spread over a process group."""

from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor
from torch.autograd.function import once_differentiable

from isobit import _core
from isobit.torch._dispatch import empty_gradients, needs_reference
from isobit.torch._norm import bind, empty_statistics


class _SyncedBatchNorm(torch.autograd.Function):
    """Each process gets its own share of the parameters' gradients, as DistributedDataParallel expects."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *arguments: Any) -> Tensor:
        weight, bias, mean, var, momentum, ctx.options, ctx.group = arguments
        statistics = empty_statistics(ctx.options, x)
        own = statistics.new_empty((_core.MOMENTS_ROWS, x.shape[1]))
        everyones = own.new_empty((distributed.get_world_size(ctx.group), *own.shape))
        _core.batch_moments(x, own)
        distributed.all_gather(list(everyones), own, ctx.group)

        norm = bind(ctx.options, weight, bias, None, None, statistics, mean, var, momentum)
        norm.merge(everyones)
        ctx.save_for_backward(x, weight, bias, statistics)
        return norm.apply(x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, statistics = ctx.saved_tensors
        if needs_reference(dy):  # There is none that communicates, but a copy is plain memory.
            dy = torch.empty_like(x).copy_(dy)
        dx, dweight, dbias = empty_gradients((x, weight, bias), ctx.needs_input_grad[:3])
        gradients = (dy, None, dx, None, dweight, dbias)
        norm = bind(ctx.options, weight, bias, None, None, statistics)
        sums = statistics.new_empty((_core.SUMS_ROWS, x.shape[1]))
        norm.gradient_sums(x, gradients, sums)
        if dx is not None:
            distributed.all_reduce(sums, group=ctx.group)
            norm.gradient_apply(x, gradients, sums)
        return dx, dweight, dbias, None, None, None, None, None


synced_batch_norm = torch.compiler.disable(_SyncedBatchNorm.apply)
