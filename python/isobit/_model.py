"""Whole ONNX models."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike, NDArray

from isobit import _core
from isobit._types import Precision


@dataclass(frozen=True)
class Port:
    """An input or output, as the file declares it and as ONNX Runtime describes it."""

    name: str
    shape: list[int | str | None]  # A size that is left open is its name, or None.
    type: str  # Such as "tensor(float)".


def describe(name: str, dtype: str | None, shape: list[int | str | None]) -> Port:
    return Port(name, shape, f"tensor({'float' if dtype == 'float32' else dtype or 'undefined'})")


class Stream:
    """A model that carries its state from each call to the next. It serves one thread at a time."""

    def __init__(self, model: _core.Model, states: Mapping[str, str]) -> None:
        self._session = _core.Session(model, dict(states))

    def run(self, output_names: Iterable[str] | None, input_feed: Mapping[str, ArrayLike]) -> list[NDArray[Any]]:
        """As `Model.run`, but without the states. Feeding a state sets it, and naming its output returns it."""
        return self._session.run(output_names, input_feed)

    def reset(self) -> None:
        """Sets the state to zero, as it is at the start."""
        self._session.reset()


class Model:
    """An ONNX model, from a path or from the bytes of a file. Any number of threads may run it at once.

    `precision` is how its weight matrices are stored: "f32", "f16", "bf16" or "int8".
    """

    def __init__(self, path_or_bytes: str | os.PathLike[str] | bytes, precision: Precision = "f32") -> None:
        if isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._model = _core.Model.load(bytes(path_or_bytes), False, precision)
        else:
            os.stat(os.fspath(path_or_bytes))  # For Python's own error if there is no such file.
            self._model = _core.Model.load(os.fsencode(path_or_bytes), True, precision)
        self._session = _core.Session(self._model, {})

    def get_inputs(self) -> list[Port]:
        return [describe(*port) for port in self._model.inputs()]

    def get_outputs(self) -> list[Port]:
        return [describe(*port) for port in self._model.outputs()]

    def run(self, output_names: Iterable[str] | None, input_feed: Mapping[str, ArrayLike]) -> list[NDArray[Any]]:
        """Returns the named outputs, or with None all of them.

        The first call with some shapes plans for them. The plans of the last eight are kept, and share their weights.
        """
        return self._session.run(output_names, input_feed)

    def stream(self, *, states: Mapping[str, str]) -> Stream:
        """`states` maps each input that is a state to the output that feeds it in the next call."""
        return Stream(self._model, states)
