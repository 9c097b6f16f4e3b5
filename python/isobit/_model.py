"""Whole ONNX models."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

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


def version_of(path: str | bytes) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def reload(source: str | bytes, precision: Precision, version: tuple[int, int] | None) -> Model:
    if version and version_of(source) != version:
        raise ValueError(f"{source!r} has changed since the pickled model was loaded from it")
    return Model(source, precision)


class Stream:
    """A model that carries its state from each call to the next. It serves one thread at a time."""

    def __init__(
        self, model: _core.Model, states: Mapping[str, str], time_axes: Mapping[str, int], count: int | None
    ) -> None:
        if count is not None and count < 1:
            raise ValueError(f"count is {count}; expected at least 1")
        self._model = model
        self._session = _core.Session(model, dict(states), dict(time_axes), count or 0)

    @property
    def delay(self) -> dict[str, int]:
        """For each output, how many of its frames the model looks ahead. The stream starts with so many zeros."""
        delays = self._session.delays()
        if not delays:
            raise RuntimeError("the delay is not known until the stream has run once")
        return {name: delay for (name, _, _), delay in zip(self._model.outputs(), delays, strict=True)}

    def run(self, output_names: Iterable[str] | None, input_feed: Mapping[str, ArrayLike]) -> list[NDArray[Any]]:
        """As `Model.run`, but without the states. Feeding a state sets it, and naming its output returns it."""
        return self._session.run(output_names, input_feed)

    def reset(self, index: int | None = None) -> None:
        """Sets the state to zero, as it is at the start. With an index, it does so for one of several streams."""
        if index is None:
            self._session.reset()
        else:
            self._session.reset_stream(index)

    def __reduce__(self) -> NoReturn:
        # A shallow copy would share the state without saying so.
        raise TypeError("a stream cannot be copied or pickled; make another, and feed it this one's states")


class Model:
    """An ONNX model, from a path or from the bytes of a file. Any number of threads may run it at once.

    `precision` is how its weight matrices are stored: "f32", "f16", "bf16" or "int8".
    """

    def __init__(self, path_or_bytes: str | os.PathLike[str] | bytes, precision: Precision = "f32") -> None:
        self._precision = precision
        if isinstance(path_or_bytes, bytes | bytearray | memoryview):
            self._source: str | bytes = bytes(path_or_bytes)
            self._version = None
        else:
            self._source = os.fsdecode(Path(path_or_bytes).absolute())
            self._version = version_of(self._source)  # It also gives Python's own error if there is no such file.
        self._model = _core.Model.load(os.fsencode(self._source), self._version is not None, precision)
        self._session = _core.Session(self._model, {}, {}, 0)

    def get_inputs(self) -> list[Port]:
        return [describe(*port) for port in self._model.inputs()]

    def get_outputs(self) -> list[Port]:
        return [describe(*port) for port in self._model.outputs()]

    def run(self, output_names: Iterable[str] | None, input_feed: Mapping[str, ArrayLike]) -> list[NDArray[Any]]:
        """Returns the named outputs, or with None all of them.

        The first call with some shapes plans for them. The plans of the last eight are kept, and share their weights.
        """
        return self._session.run(output_names, input_feed)

    def stream(
        self,
        *,
        states: Mapping[str, str] | None = None,
        time_axes: Mapping[str, int] | None = None,
        count: int | None = None,
    ) -> Stream:
        """`states` maps each input that is a state to the output that feeds it in the next call.

        `time_axes` is for a model that was exported for whole sequences, and maps inputs to their axes of time. Chunks
        of any length then give the bits of a run on the whole. The first run refuses a model that cannot work so.

        With `count`, each call serves so many streams. Inputs and outputs get a first axis for them, and an input that
        is fed without it is common to all.
        """
        if states is None and time_axes is None:
            raise TypeError("the stream would carry nothing; expected states or time_axes, or states={} for no state")
        return Stream(self._model, states or {}, time_axes or {}, count)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the path or the bytes that the model came from."""
        return reload, (self._source, self._precision, self._version)

    def __copy__(self) -> Model:
        return self  # It never changes.

    def __deepcopy__(self, memo: object) -> Model:
        return self
