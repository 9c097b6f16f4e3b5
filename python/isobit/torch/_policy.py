"""The calls that a converted module leaves to PyTorch, because Isobit would be slower. docs/pytorch.md states the rule.

A call through Python costs some microseconds more than PyTorch's own, which only a large enough tensor repays. Under
torch.compile, PyTorch's norms and cells are fused with their neighbours, as an opaque operator cannot be.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from isobit.torch._dispatch import is_eager
from isobit.torch._frozen import is_frozen
from isobit.torch.nn.normalisation import is_synced

Pays = Callable[[Any, Any], bool]  # Of a module and its first input.

# On a CPU and on a GPU, each without gradients and with them. A kind that is not here pays at any size.
FEWEST_ELEMENTS = {
    "layer": ((1 << 17, 1 << 20), (1 << 22, 1 << 23)),
    "rms": ((0, 0), (1 << 22, 1 << 23)),
    "group": ((1 << 17, 1 << 19), (1 << 20, 1 << 22)),
    "batch": ((1 << 17, 1 << 15), (1 << 22, 1 << 24)),
}
# A lone sequence on a CPU uses each weight once. Unless they are packed, Isobit must transpose them to keep its order
# of addition, and PyTorch need not.
TOO_MANY_WEIGHTS_FOR_ONE_ROW = 1 << 17
# Beyond these multiply-adds, a GPU's step takes longer than launching PyTorch's kernels. Its rows come in whole tiles.
MOST_WORK_ON_A_GPU, TILE_ROWS = 1 << 27, 32

_KINDS: dict[Any, str] = {nn.LayerNorm.forward: "layer", nn.RMSNorm.forward: "rms", nn.GroupNorm.forward: "group"}
_KINDS |= dict.fromkeys([nn.BatchNorm1d.forward, nn.SyncBatchNorm.forward], "batch")


def is_large(kind: str, x: Tensor) -> bool:
    return kind not in FEWEST_ELEMENTS or x.numel() >= FEWEST_ELEMENTS[kind][x.is_cuda][torch.is_grad_enabled()]


def _cell_pays(cell: Any, x: Tensor) -> bool:
    rows = x.shape[0] if x.ndim == 2 else 1
    gates = 4 if isinstance(cell, nn.LSTMCell) else 3 if isinstance(cell, nn.GRUCell) else 1
    weights = gates * cell.hidden_size * (cell.input_size + cell.hidden_size)
    if x.is_cuda:
        return bool(max(rows, TILE_ROWS) * weights <= MOST_WORK_ON_A_GPU)
    return rows > 1 or weights < TOO_MANY_WEIGHTS_FOR_ONE_ROW or (is_frozen(cell) and not torch.is_grad_enabled())


def always(module: Any, x: Any) -> bool:
    return True


def unless_compiling(module: Any, x: Any) -> bool:
    return not is_dynamo_compiling()


def rule_for(kind: type[nn.Module]) -> Pays:
    """For one of the classes of torch.nn that Isobit has, or a subclass."""
    if issubclass(kind, nn.RNNBase):
        return always
    is_cell, may_sync, norm = (
        issubclass(kind, nn.RNNCellBase),
        issubclass(kind, nn.SyncBatchNorm),
        _KINDS.get(kind.forward, ""),
    )

    def pays(module: Any, x: Any) -> bool:
        if may_sync and is_synced(module):  # Every process must choose alike.
            return True
        if not is_eager(x):  # The module's forward knows what to do with any other input.
            return not is_dynamo_compiling()
        return _cell_pays(module, x) if is_cell else is_large(norm, x)

    return pays
