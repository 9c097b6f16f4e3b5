"""Recurrent networks, for inference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from isobit import _core, _frameworks
from isobit._types import Activation, Array, Direction, Layout, Precision, SameKind, Weights, copy_of, shape_of

if TYPE_CHECKING:
    from torch.nn import Module
    from typing_extensions import Self

Roles = Mapping[str, Activation]


def _sizes(weights: Weights, layout: Layout, gates: int) -> tuple[int, int, int]:
    """The inputs, the units and the size of the projection, if any."""
    if not isinstance(weights, Weights):
        raise TypeError(f"weights holds a {type(weights).__name__}; expected isobit.Weights")
    outputs_first = layout not in ("keras", "onednn")
    shape = shape_of("weights.input", weights.input, 3 if layout == "onednn" else 2)
    inputs, sums = shape[::-1] if outputs_first else (shape[0], shape[-1])
    if layout != "onednn" and sums % gates:
        raise ValueError(f"weights.input has shape {list(shape)}; expected outputs for {gates} gates of equal size")
    units = sums if layout == "onednn" else sums // gates
    if weights.projection is None:
        return inputs, units, 0
    return inputs, units, shape_of("weights.projection", weights.projection, 2)[0 if outputs_first else 1]


def _repeat_last_output(y: Any, hidden: Any, lengths: Any) -> None:
    """Fills the padding of one layer's forward direction. The reverse one meets it before it has any output."""
    if y.ndim == 2:
        y, hidden = y[:, None], hidden[:, None]
    for sequence, length in enumerate(map(int, lengths)):
        if length:
            y[length:, sequence, : hidden.shape[2]] = hidden[0, sequence]


class Recurrent:
    """A stack of layers, with its own packed copy of the weights. Many threads may call it at once."""

    _cell: ClassVar[str]
    _gates: ClassVar[int]
    _roles: ClassVar[Mapping[str, int]]  # As numbered in isobit/constants.h.
    _repeats_last_output = False  # In the padding, as Keras does.
    _is_from_cell = False

    def __init__(
        self,
        weights: Sequence[Weights],
        *,
        layout: Layout = "torch",
        direction: Direction = "forward",
        precision: Precision = "f32",
        activations: Roles | Sequence[Roles] = (),
        clip: float | None = None,
        cell_clip: float | None = None,
        static_scale: float = 0.0,
        static_shift: float | None = None,
        linear_before_reset: bool = True,
        flip_output: bool = False,
        batch_first: bool = False,
    ) -> None:
        """The general form. `from_torch`, `from_onnx` and `from_keras` fill it in from those frameworks' terms.

        weights: layer by layer, with each layer's forward direction before its reverse one.
        direction: "joined" and "summed" run both ways, and merge the outputs after every layer.
        activations: those that differ from the usual, by role; or one such mapping for each direction.
        clip, cell_clip: bounds on each gate's input, and on an LSTM's cell state.
        static_scale, static_shift: for int8, quantise activations as `round(x·scale + shift)`, not row by row.
            Give both or neither.
        linear_before_reset: which GRU this is. PyTorch's and cuDNN's is true.
        flip_output: return y backwards in time, as Keras's `go_backwards` does.
        batch_first: x and y are [batch, steps, ·]. The state keeps its shape.
        """
        if not weights:
            raise ValueError("weights is empty; expected one isobit.Weights for each layer and direction")
        if not linear_before_reset and self._cell != "gru":
            raise ValueError("linear_before_reset is false; expected that only for a GRU")
        inputs, units, projection = _sizes(weights[0], layout, self._gates)
        options: dict[str, Any] = {
            "cell": self._cell if linear_before_reset else "gru_reset_first",
            "inputs": inputs,
            "units": units,
            "projection": projection,
            "peepholes": weights[0].peephole is not None,
            "layout": layout,
            "direction": direction,
            "precision": precision,
            "activations": self._place(activations, 2 if direction in ("joined", "summed") else 1),
            "clip": clip,
            "cell_clip": cell_clip,
            "static_scale": static_scale,
            "static_shift": static_shift,
            "flip_output": bool(flip_output),
        }
        self._network = _core.Network(weights=tuple(weights), **options)
        self._arguments: dict[str, Any] = options | {"weights": tuple(tuple(map(copy_of, each)) for each in weights)}
        self._batch_first = bool(batch_first)

    def __getstate__(self) -> dict[str, Any]:
        """Packed weights suit only one processor, so a pickle holds what they were packed from."""
        return {name: value for name, value in vars(self).items() if name != "_network"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._network = _core.Network(**self._arguments)

    @classmethod
    def _place(cls, activations: Roles | Sequence[Roles], directions: int) -> dict[tuple[int, int], Activation]:
        sides = [activations] * directions if isinstance(activations, Mapping) else activations
        if len(sides) not in (0, directions) or not all(isinstance(roles, Mapping) for roles in sides):
            raise ValueError(f"activations is {activations!r}; expected a mapping by role, or one for each direction")
        for role in {role for roles in sides for role in roles} - cls._roles.keys():
            raise ValueError(f"activations has the role {role!r}; expected one of {', '.join(cls._roles)}")
        return {(side, cls._roles[role]): kind for side, roles in enumerate(sides) for role, kind in roles.items()}

    @classmethod
    def from_torch(cls, weights: Module | Mapping[str, Array], precision: Precision = "f32", **options: Any) -> Self:
        """From a PyTorch layer or cell, or from its `state_dict()`, which lacks `batch_first` and `nonlinearity`."""
        network = cls(**_frameworks.read_torch(cls._cell, weights, options), precision=precision)
        network._is_from_cell = not isinstance(weights, Mapping) and not hasattr(weights, "num_layers")
        return network

    @classmethod
    def from_onnx(
        cls,
        W: Array,
        R: Array,
        B: Array | None = None,
        P: Array | None = None,
        *,
        precision: Precision = "f32",
        **attributes: Any,
    ) -> Self:
        """From the inputs and attributes of an ONNX node."""
        return cls(**_frameworks.read_onnx(cls._cell, W, R, B, P, attributes), precision=precision)

    @classmethod
    def from_keras(cls, weights: Sequence[Array], precision: Precision = "f32", **config: Any) -> Self:
        """From the `get_weights()` and `get_config()` of a Keras layer, or of a `Bidirectional` around one."""
        arguments = _frameworks.read_keras(cls._cell, weights, config)
        repeats = arguments.pop("repeats_last_output")
        network = cls(**arguments, precision=precision)
        network._repeats_last_output = repeats
        return network

    def __call__(
        self,
        x: SameKind,
        state: Array | tuple[Array, Array] | None = None,
        lengths: Sequence[int] | Array | None = None,
    ) -> tuple[SameKind, Any]:
        """Runs [steps, batch, inputs], or one sequence [steps, inputs], and returns the output and the new state.

        A state is [layers·directions, batch, units], and an LSTM's is the pair (hidden, cell). It starts as float32
        zeros. Passing it back in gives the same bits as one long call. Past a sequence's length, x is not read and the
        output is zero.
        """
        if self._is_from_cell and len(shape_of("x", x)) == 2:
            raise ValueError(
                "x has rank 2, which is a batch to a cell and a sequence here; expected [steps, batch, inputs]"
            )
        swapped = self._batch_first and len(shape_of("x", x)) == 3
        y, final = self._network.infer(x.swapaxes(0, 1) if swapped else x, state, lengths)
        if lengths is not None and self._repeats_last_output:
            _repeat_last_output(y, final[0] if isinstance(final, tuple) else final, lengths)
        return y.swapaxes(0, 1) if swapped else y, final


class RNN(Recurrent):
    """`h' = activation(W·x + R·h + b)`"""

    _cell, _gates = "rnn", 1
    _roles: ClassVar = {"candidate": 2}


class LSTM(Recurrent):
    """Long short-term memory, with optional peepholes and projection."""

    _cell, _gates = "lstm", 4
    _roles: ClassVar = {"input_gate": 0, "forget_gate": 1, "candidate": 2, "output_gate": 3, "cell_output": 4}


class GRU(Recurrent):
    """The gated recurrent unit, with the reset applied after the product or before it."""

    _cell, _gates = "gru", 3
    _roles: ClassVar = {"reset_gate": 0, "update_gate": 1, "candidate": 2}
