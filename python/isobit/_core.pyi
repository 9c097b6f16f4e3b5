# The C interface, with arrays for tensors and names for enumerations. include/isobit/ gives the meanings.
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from numpy.typing import ArrayLike, NDArray

from isobit._types import Activation, Array, SameKind

# y, sum, x, residual, weight and bias.
_Gradients: TypeAlias = tuple[Array | None, ...]
_State: TypeAlias = Array | tuple[Array | None, Array | None] | None
# In the order of isobit.Weights.
_Weights: TypeAlias = tuple[Array | None, ...]

STATISTICS_ROWS: int
MOMENTS_ROWS: int
SUMS_ROWS: int
# By name. Each takes `out`, and then its operands.
BF16_FUNCTIONS: dict[str, Callable[..., Any]]

def version() -> str: ...
def target() -> str: ...
def targets() -> list[str]: ...
def threads() -> int: ...
def set_threads(n: int) -> None: ...
def check_cuda(device: int, /) -> None: ...
def empty_like(x: SameKind) -> SameKind: ...
def convert(x: SameKind, source: str, target: str, out: SameKind | None) -> SameKind: ...
def batch_moments(x: Array, moments: Array, /) -> None: ...

class Norm:
    def __init__(
        self,
        kind: str,
        weight: Array | None = None,
        bias: Array | None = None,
        residual: Array | None = None,
        eps: float = 1e-5,
        activation: Activation = None,
        axis: int = -1,
        axis_count: int = 1,
        groups: int = 1,
        sum: Array | None = None,
        statistics: Array | None = None,
        mean: Array | None = None,
        variance: Array | None = None,
        training: bool = False,
        momentum: float = 0.1,
        unbiased: bool = True,
    ) -> None: ...
    def forward(self, x: SameKind, out: SameKind | None = None, type: str | None = None) -> SameKind: ...
    def backward(self, x: Array, gradients: _Gradients, /) -> None: ...
    def merge(self, moments: Array, /) -> None: ...
    def apply(self, x: SameKind, /) -> SameKind: ...
    def gradient_sums(self, x: Array, gradients: _Gradients, sums: Array, /) -> None: ...
    def gradient_apply(self, x: Array, gradients: _Gradients, sums: Array, /) -> None: ...

class LRN:
    def __init__(
        self, size: int, alpha: float, beta: float, k: float, within_channel: bool, convention: str
    ) -> None: ...
    def forward(self, x: SameKind, out: SameKind | None = None) -> SameKind: ...
    def backward(self, x: SameKind, dy: Array, out: SameKind | None = None) -> SameKind: ...

class Network:
    def __init__(
        self,
        cell: str,
        weights: tuple[_Weights, ...],
        inputs: int,
        units: int,
        projection: int = 0,
        peepholes: bool = False,
        layout: str = "torch",
        direction: str = "forward",
        precision: str = "f32",
        activations: dict[tuple[int, int], Activation] = ...,
        clip: float | None = None,
        cell_clip: float | None = None,
        static_scale: float = 0.0,
        static_shift: float | None = None,
        flip_output: bool = False,
        unchecked: bool = False,
        unpacked: bool = False,
        is_cell: bool = False,
    ) -> None: ...
    @property
    def unpacked(self) -> bool: ...
    def infer(
        self, x: SameKind, state: _State, lengths: object, weights: tuple[_Weights, ...] = ()
    ) -> tuple[SameKind, Any]: ...
    def forward(
        self,
        x: Array,
        y: Array | None,
        initial: _State,
        final: _State,
        lengths: object = None,
        tape: Array | None = None,
        recompute_gates: bool = False,
        weights: tuple[_Weights, ...] = (),
    ) -> None: ...
    def tape_size(self, steps: int, batch: int, recompute_gates: bool = False) -> int: ...
    def backward(
        self,
        x: Array,
        dy: Array | None,
        dfinal: _State,
        dx: Array | None,
        dinitial: _State,
        dweights: tuple[_Weights, ...],
        lengths: object,
        tape: Array,
        recompute_gates: bool = False,
        weights: tuple[_Weights, ...] = (),
    ) -> None: ...

class Linear:
    def __init__(self, weight: Array, bias: Array | None, activation: Activation, precision: str) -> None: ...
    def infer(self, x: SameKind) -> SameKind: ...

_Port: TypeAlias = tuple[str, str | None, list[int | str | None]]

class Model:
    @staticmethod
    def load(source: bytes, is_path: bool, precision: str) -> Model: ...
    def inputs(self) -> list[_Port]: ...
    def outputs(self) -> list[_Port]: ...

class Session:
    def __init__(self, model: Model, states: dict[str, str], time_axes: dict[str, int], count: int) -> None: ...
    def run(self, output_names: Iterable[str] | None, input_feed: Mapping[str, ArrayLike]) -> list[NDArray[Any]]: ...
    def reset(self) -> None: ...
    def reset_stream(self, index: int) -> None: ...
    def delays(self) -> list[int]: ...
