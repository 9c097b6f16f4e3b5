"""The linear layer."""

from __future__ import annotations

from typing import Any

from isobit import _core
from isobit._types import Activation, Array, Precision, SameKind, copy_of


class Linear:
    """`y = activation(weight·x + bias)`, for inference on the device that the weight is on.

    `weight` is [outputs, inputs], and is copied at the given precision. The activation is None, "relu",
    "leaky_relu", "silu", "gelu", "sigmoid", "tanh", "affine" or "hard_sigmoid". A tuple adds its parameters, as in
    ("leaky_relu", slope) or ("affine", alpha, beta). Each row of x gives the same bits alone or in any batch.
    """

    def __init__(
        self, weight: Array, bias: Array | None = None, *, activation: Activation = None, precision: Precision = "f32"
    ) -> None:
        self._layer = _core.Linear(weight, bias, activation, precision)
        self._arguments = (copy_of(weight), copy_of(bias), activation, precision)

    def __getstate__(self) -> dict[str, Any]:
        """Packed weights suit only one processor, so a pickle holds what they were packed from."""
        return {name: value for name, value in vars(self).items() if name != "_layer"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._layer = _core.Linear(*self._arguments)

    def __call__(self, x: SameKind) -> SameKind:
        """Maps [..., inputs] to [..., outputs]."""
        return self._layer.infer(x)
