"""The types of arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypeVar

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

Array: TypeAlias = "NDArray[Any] | Tensor"
SameKind = TypeVar("SameKind", "NDArray[Any]", "Tensor")

# A name, or a name with its alpha and beta: "relu", ("leaky_relu", 0.2), ("hard_sigmoid", 1 / 6, 0.5).
Activation: TypeAlias = str | tuple[str, float] | tuple[str, float, float] | None
Axes: TypeAlias = int | tuple[int, ...] | list[int]
Precision: TypeAlias = Literal["f32", "tf32", "bf16", "f16", "int8"]
Layout: TypeAlias = Literal["torch", "onnx", "keras", "onednn"]
Direction: TypeAlias = Literal["forward", "reverse", "joined", "summed"]
Convention: TypeAlias = Literal["onnx", "torch", "onednn", "tensorflow"]


class Weights(NamedTuple):
    """One direction of one recurrent layer, with the shapes and gate order of some framework's layout.

    The scales are for int8: stored integer = weight · scale, with one scale or one for each output. Matrices of int8
    need them, and matrices of floats otherwise get the best scale for each output.
    """

    input: Array
    recurrent: Array
    bias: Array | None = None
    recurrent_bias: Array | None = None
    peephole: Array | None = None
    projection: Array | None = None
    input_scale: Array | None = None
    recurrent_scale: Array | None = None
    projection_scale: Array | None = None


def copy_of(array: Any) -> Any:
    """Of an array of either kind, or of None."""
    if array is None:
        return None
    return array.detach().clone() if hasattr(array, "detach") else array.copy()


def shape_of(name: str, array: Array, rank: int | None = None) -> tuple[int, ...]:
    """The shape of an argument that is needed before the binding has checked it."""
    if not hasattr(array, "shape"):
        raise TypeError(f"{name} is of type {type(array).__name__}; expected a NumPy array or a PyTorch tensor")
    if rank not in (None, len(array.shape)):
        raise ValueError(f"{name} has shape {list(array.shape)}; expected rank {rank}")
    return tuple(array.shape)
