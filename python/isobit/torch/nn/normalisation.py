"""The norm modules. Results are laid out as PyTorch's are, since the next layer may `view` them."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, cast

import torch
import torch.distributed as distributed
from torch import Tensor, nn

from isobit.torch._conventions import laid_out
from isobit.torch._dispatch import Unsupported, is_traced, require_supported
from isobit.torch._distributed import synced_batch_norm
from isobit.torch._lrn import lrn
from isobit.torch._norm import norm
from isobit.torch._private import attributes, buffers
from isobit.torch._reference import NormOptions, WindowOptions
from isobit.torch._torch_norms import ALONE, Fused, batch_norm, group_norm, layer_norm, require, rms_norm
from isobit.torch.nn._base import change_class, forward

_AFFINE = ("weight", "bias")
_RUNNING = ("running_mean", "running_var", "num_batches_tracked")
# With the rank of a batch of inputs. BatchNorm1d also takes one axis less.
_INSTANCE_NORMS = ((nn.InstanceNorm1d, 3), (nn.InstanceNorm2d, 4), (nn.InstanceNorm3d, 5))
_BATCH_NORMS = ((nn.BatchNorm1d, 2), (nn.BatchNorm1d, 3), (nn.BatchNorm2d, 4), (nn.BatchNorm3d, 5))


def _has_rank(module: nn.Module, table: tuple[tuple[type[nn.Module], int], ...], rank: int) -> bool:
    return any(rank == expected and isinstance(module, kind) for kind, expected in table)


def _layer_norm(module: nn.LayerNorm, x: Tensor, fused: Fused = ALONE) -> Any:
    weight, bias = attributes(module, _AFFINE)
    return layer_norm(x, module.normalized_shape, weight, bias, module.eps, fused=fused)


def _rms_norm(module: nn.RMSNorm, x: Tensor, fused: Fused = ALONE) -> Any:
    return rms_norm(x, module.normalized_shape, module.weight, module.eps, fused=fused)


def _group_norm(module: nn.GroupNorm, x: Tensor, fused: Fused = ALONE) -> Any:
    weight, bias = attributes(module, _AFFINE)
    return group_norm(x, module.num_groups, weight, bias, module.eps, fused=fused)


def _local_response_norm(module: nn.LocalResponseNorm, x: Tensor) -> Tensor:
    return lrn(WindowOptions(module.size, module.alpha, module.beta, module.k, False, "torch"), x)


def _instance_norm(module: nn.InstanceNorm1d, x: Tensor) -> Tensor:
    if _has_rank(module, _INSTANCE_NORMS, x.ndim + 1):
        return _instance_norm(module, x.unsqueeze(0)).squeeze(0)
    require(_has_rank(module, _INSTANCE_NORMS, x.ndim) and x.shape[1] == module.num_features)
    x, mean, var = laid_out("instance", x), module.running_mean, module.running_var
    if module.track_running_stats and not module.training:
        return norm(NormOptions("batch", module.eps), x, module.weight, module.bias, None, mean, var)[0]
    require(x.numel() == 0 or x.numel() > x.shape[0] * x.shape[1])
    y, _ = norm(NormOptions("instance", module.eps), x, module.weight, module.bias)
    if mean is not None and var is not None and x.numel():
        measured = torch.var_mean(x.detach().float().flatten(2), 2)
        for running, of_samples in zip((var, mean), measured, strict=True):
            target = running if is_traced() else running.data  # As in PyTorch, an earlier graph stays valid.
            target.copy_(running.float().lerp(of_samples.mean(0), module.momentum or 0.0))
    return y


def is_synced(module: nn.Module) -> bool:
    if not (isinstance(module, nn.SyncBatchNorm) and module.training):
        return False
    joined = distributed.is_available() and distributed.is_initialized()
    return joined and distributed.get_world_size(module.process_group) > 1


def _batch_norm(module: Any, x: Tensor, fused: Fused = ALONE) -> Any:
    require(x.ndim >= 2 if isinstance(module, nn.SyncBatchNorm) else _has_rank(module, _BATCH_NORMS, x.ndim))
    (weight, bias), (mean, var, counter) = attributes(module, _AFFINE), buffers(module, _RUNNING)
    if module.training and not module.track_running_stats:
        mean = var = counter = None
    training, counter = module.training or (mean is None and var is None), counter if module.training else None

    # The count goes up first, as in PyTorch: recomputing a checkpoint may stop as soon as the norm has run.
    momentum = module.momentum
    if counter is not None:
        counter.add_(1)
        if momentum is None:  # Every batch so far counts equally.
            momentum = 1 / (counter if is_traced() else int(counter))
    momentum = 0.0 if momentum is None else momentum
    try:
        if not is_synced(module):
            return batch_norm(x, mean, var, weight, bias, training, momentum, module.eps, fused=fused)
        require_supported(x, weight, bias, mean, var, most_axes=5)
        options = NormOptions("batch", module.eps, training=True)
        return synced_batch_norm(laid_out("batch", x), weight, bias, mean, var, momentum, options, module.process_group)
    except (Unsupported, TypeError, ValueError):
        if counter is not None:  # PyTorch gets the call, and counts it again.
            counter.sub_(1)
        raise


# By PyTorch's forward: the kind of norm, and Isobit's function for it, which can fuse.
FUSING: dict[Any, tuple[str, Callable[..., Any]]] = {
    nn.LayerNorm.forward: ("layer", _layer_norm),
    nn.RMSNorm.forward: ("rms", _rms_norm),
    nn.GroupNorm.forward: ("group", _group_norm),
    nn.BatchNorm1d.forward: ("batch", _batch_norm),
}


class LayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Any:
        return forward(self, input, _layer_norm, nn.LayerNorm.forward, input)


class RMSNorm(nn.RMSNorm):
    def forward(self, x: Tensor) -> Any:
        return forward(self, x, _rms_norm, nn.RMSNorm.forward, x)


class GroupNorm(nn.GroupNorm):
    def forward(self, input: Tensor) -> Any:
        return forward(self, input, _group_norm, nn.GroupNorm.forward, input)


class LocalResponseNorm(nn.LocalResponseNorm):
    def forward(self, input: Tensor) -> Any:
        return forward(self, input, _local_response_norm, nn.LocalResponseNorm.forward, input)


class _InstanceNorm(nn.Module):
    def forward(self, input: Tensor) -> Any:
        return forward(self, input, _instance_norm, nn.InstanceNorm1d.forward, input)


class InstanceNorm1d(_InstanceNorm, nn.InstanceNorm1d):
    pass


class InstanceNorm2d(_InstanceNorm, nn.InstanceNorm2d):
    pass


class InstanceNorm3d(_InstanceNorm, nn.InstanceNorm3d):
    pass


class _BatchNorm(nn.Module):
    def forward(self, input: Tensor) -> Any:
        theirs = nn.SyncBatchNorm.forward if isinstance(self, nn.SyncBatchNorm) else nn.BatchNorm1d.forward
        return forward(self, input, _batch_norm, theirs, input)


class BatchNorm1d(_BatchNorm, nn.BatchNorm1d):
    pass


class BatchNorm2d(_BatchNorm, nn.BatchNorm2d):
    pass


class BatchNorm3d(_BatchNorm, nn.BatchNorm3d):
    pass


class SyncBatchNorm(_BatchNorm, nn.SyncBatchNorm):
    """Unlike PyTorch's, it also runs on CPUs."""

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """Makes every batch norm in the module one of these, in place, so it may already be wrapped for training."""
        for name, layer in module.named_modules():
            if type(layer).forward in _BATCH_NORM_FORWARDS:
                change_class(layer, functools.partial(_synced_class, cast(Any, cls)))
                layer.process_group = process_group
            elif isinstance(layer, tuple(kind for kind, _ in _BATCH_NORMS)):
                advice = "has its own forward, so it still takes statistics from its own process alone"
                warnings.warn(f"{type(layer).__name__} at {name!r} {advice}", stacklevel=2)
        return module


_BATCH_NORM_FORWARDS = (nn.BatchNorm1d.forward, nn.SyncBatchNorm.forward, _BatchNorm.forward)
_PLAIN_BATCH_NORMS = (*(kind for kind, _ in _BATCH_NORMS), nn.SyncBatchNorm, BatchNorm1d, BatchNorm2d, BatchNorm3d)


@functools.cache
def _synced_class(synced: Any, kind: Any) -> type[nn.Module]:
    """Somebody's own class keeps its methods, in a subclass of both."""
    either: type[nn.Module] = kind if issubclass(kind, synced) else synced
    if kind in _PLAIN_BATCH_NORMS or issubclass(either, kind):
        return either

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _empty_synced, (synced, kind), self.__getstate__()

    members = {"forward": synced.forward, "__reduce_ex__": reduce, "__module__": kind.__module__}
    return type(kind.__name__, (kind, synced), members)


def _empty_synced(synced: Any, kind: Any) -> nn.Module:
    """For unpickling, as the subclass cannot be found by name."""
    derived = _synced_class(synced, kind)
    return derived.__new__(derived)
