"""The norm modules. Results are laid out as PyTorch's are, since the next layer may `view` them."""

from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor, nn
from torch._prims_common import suggest_memory_format
from torch.nn.modules import batchnorm, instancenorm

from isobit.torch._dispatch import is_served, is_traced
from isobit.torch._distributed import synced_batch_norm
from isobit.torch._lrn import lrn
from isobit.torch._norm import norm
from isobit.torch._reference import NormOptions, WindowOptions


def _over_last_axes(
    kind: str, x: Tensor, shape: tuple[int, ...], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    if weight is None and x.shape[-len(shape) :] != shape:
        raise ValueError(f"x has shape {list(x.shape)}; expected it to end in {list(shape)}")
    return norm(NormOptions(kind, eps, None, -len(shape), len(shape)), x.contiguous(), weight, bias)[0]


def _channels_first_or_last(x: Tensor) -> Tensor:
    if x.is_contiguous() or x.is_contiguous(memory_format=torch.channels_last):
        return x
    return x.contiguous(memory_format=suggest_memory_format(x))


def _check_spread(x: Tensor, groups: int) -> None:
    if x.numel() == groups > 0:
        raise ValueError(f"input has shape {list(x.shape)}, with 1 value a channel; expected more, to measure them")


class LayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if not is_served(input, weight, bias):
            return super().forward(input)
        return _over_last_axes("layer", input, self.normalized_shape, weight, bias, self.eps)


class RMSNorm(nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        if not is_served(x, weight):
            return super().forward(x)
        eps = torch.finfo(torch.float32).eps if self.eps is None else self.eps
        return _over_last_axes("rms", x, self.normalized_shape, weight, None, eps)


class GroupNorm(nn.GroupNorm):
    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if not is_served(input, weight, bias, most_axes=5):
            return super().forward(input)
        options = NormOptions("group", self.eps, None, -1, 1, self.num_groups)
        return norm(options, _channels_first_or_last(input), weight, bias)[0]


class LocalResponseNorm(nn.LocalResponseNorm):
    def forward(self, input: Tensor) -> Tensor:
        if not is_served(input, most_axes=5):
            return super().forward(input)
        return lrn(WindowOptions(self.size, self.alpha, self.beta, self.k, False, "torch"), input)


class _InstanceNorm(instancenorm._InstanceNorm):
    def _apply_instance_norm(self, input: Tensor) -> Any:
        weight, bias, mean, var = self.weight, self.bias, self.running_mean, self.running_var
        if not is_served(input, weight, bias, mean, var):
            return super()._apply_instance_norm(input)
        x = _channels_first_or_last(input)
        if self.track_running_stats and not self.training:
            return norm(NormOptions("batch", self.eps), x, weight, bias, None, mean, var)[0]
        _check_spread(x, x.shape[0] * x.shape[1])
        y, _ = norm(NormOptions("instance", self.eps), x, weight, bias)
        if mean is not None and var is not None and x.numel():
            measured = torch.var_mean(x.detach().float().flatten(2), 2)
            for running, of_samples in zip((var, mean), measured, strict=True):
                running.copy_(running.float().lerp(of_samples.mean(0), self.momentum or 0.0))
        return y


class InstanceNorm1d(_InstanceNorm, nn.InstanceNorm1d):
    pass


class InstanceNorm2d(_InstanceNorm, nn.InstanceNorm2d):
    pass


class InstanceNorm3d(_InstanceNorm, nn.InstanceNorm3d):
    pass


class _BatchNorm(batchnorm._BatchNorm):
    def forward(self, input: Tensor) -> Tensor:
        weight, bias, mean, var = self.weight, self.bias, self.running_mean, self.running_var
        if not is_served(input, weight, bias, mean, var, most_axes=5):
            return super().forward(input)
        self._check_input_dim(input)
        if self.training and not self.track_running_stats:
            mean = var = None
        options = NormOptions("batch", self.eps, None, -1, 1, 1, self.training or (mean is None and var is None))
        counter = self.num_batches_tracked if self.training and self.track_running_stats else None
        y = self._normalise(options, _channels_first_or_last(input), weight, bias, mean, var, self._momentum(counter))
        if counter is not None:
            counter.add_(1)
        return y

    def _momentum(self, counter: Tensor | None) -> Any:
        """Without one, every batch so far counts equally."""
        if self.momentum is not None or counter is None:
            return self.momentum or 0.0
        return 1 / (counter + 1) if is_traced() else 1 / (int(counter) + 1)

    def _normalise(self, options: NormOptions, x: Tensor, weight: Tensor, bias: Tensor, *running: Any) -> Tensor:
        if options.training:
            _check_spread(x, x.shape[1])
        return norm(options, x, weight, bias, None, *running)[0]


class BatchNorm1d(_BatchNorm, nn.BatchNorm1d):
    pass


class BatchNorm2d(_BatchNorm, nn.BatchNorm2d):
    pass


class BatchNorm3d(_BatchNorm, nn.BatchNorm3d):
    pass


class SyncBatchNorm(_BatchNorm, nn.SyncBatchNorm):
    """Unlike PyTorch's, it also runs on CPUs."""

    def _normalise(self, options: NormOptions, x: Tensor, weight: Tensor, bias: Tensor, *running: Any) -> Tensor:
        joined = self.training and distributed.is_available() and distributed.is_initialized()
        if not joined or distributed.get_world_size(self.process_group) == 1:
            return super()._normalise(options, x, weight, bias, *running)
        y: Tensor = synced_batch_norm(x, weight, bias, *running, options, self.process_group)
        return y

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """Makes every batch norm in the module one of these, in place, so it may already be wrapped for training."""
        for layer in module.modules():
            if isinstance(layer, batchnorm._BatchNorm) and type(layer).forward in _BATCH_NORM_FORWARDS:
                layer.__class__ = cls
                layer.process_group = process_group
        return module


_BATCH_NORM_FORWARDS = (batchnorm._BatchNorm.forward, nn.SyncBatchNorm.forward, _BatchNorm.forward)
