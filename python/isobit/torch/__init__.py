"""Isobit for PyTorch models: `isobit.torch.convert(model)` has it run their norms and recurrent layers."""

from isobit.torch import adapters, functional, nn
from isobit.torch._compare import Comparison, Timing, compare
from isobit.torch._convert import convert, refresh, revert
from isobit.torch._dispatch import FallbackWarning

__all__ = [
    "Comparison",
    "FallbackWarning",
    "Timing",
    "adapters",
    "compare",
    "convert",
    "functional",
    "nn",
    "refresh",
    "revert",
]
