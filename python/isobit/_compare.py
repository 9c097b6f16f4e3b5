"""A model's results and speed beside ONNX Runtime's."""

from __future__ import annotations

import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isobit._model import Model, Port
from isobit._runtime import info, set_num_threads
from isobit._types import Precision

Array = NDArray[Any]
Call = Callable[[], list[Array]]

TOLERANCES = {"f32": 1e-4, "f16": 1e-2, "bf16": 5e-2, "int8": 1e-1}


@dataclass(frozen=True)
class InputChoices:
    """What the user has said about the inputs. The rest is random."""

    file: Path | None
    shapes: dict[str, list[int]]  # Of inputs, or of the axes that the file names.
    values: dict[str, list[int]]

    def feeds(self, ports: list[Port]) -> dict[str, Array]:
        given = self.read_file()
        axes = {size for port in ports for size in port.shape if isinstance(size, str)}
        names = {port.name for port in ports}
        check_names("input", {*given, *self.values}, names)
        check_names("input or axis", set(self.shapes), names | axes)
        of_axes = {name: shape for name, shape in self.shapes.items() if name not in names}
        for name, numbers in (of_axes | self.values).items():
            if len(numbers) != 1:
                raise ValueError(f"{name} is given {len(numbers)} numbers; expected one")

        sizes: dict[int | str | None, int] = {}
        for port in ports:  # An axis has the size that it has in any input whose shape is given.
            shape = given[port.name].shape if port.name in given else self.shapes.get(port.name, [])
            sizes |= {axis: size for axis, size in zip(port.shape, shape, strict=False) if axis in axes}
        sizes |= {axis: size for axis, (size,) in of_axes.items()}
        rng = np.random.default_rng(0)
        return {port.name: given[port.name] if port.name in given else self.make(port, sizes, rng) for port in ports}

    def read_file(self) -> dict[str, Array]:
        if self.file is None:
            return {}
        with self.file.open("rb") as file:
            if file.read(2) != b"PK":
                raise ValueError(f"{self.file} is not an .npz file; expected one from numpy.savez")
        with np.load(self.file) as archive:
            return dict(archive)

    def make(self, port: Port, sizes: dict[int | str | None, int], rng: np.random.Generator) -> Array:
        shape = self.shapes.get(port.name, [n if isinstance(n, int) else sizes.get(n, 1) for n in port.shape])
        name = port.type.removeprefix("tensor(").removesuffix(")")
        dtype = np.dtype("float32" if name in ("float", "undefined") else name)
        if port.name in self.values:
            return np.full(shape, self.values[port.name][0], dtype)
        # Integers are mostly indices, lengths and masks, for which 1 is nearly always valid.
        return np.ones(shape, dtype) if dtype.kind in "biu" else np.asarray(rng.standard_normal(shape), dtype)


def check_names(kind: str, given: set[str], known: set[str]) -> None:
    if given - known:
        raise ValueError(f"the model has no {kind} {min(given - known)!r}; it has {sorted(known)}")


def peer_call(path: Path, feeds: dict[str, Array], threads: int) -> tuple[str, Call]:
    try:
        import onnxruntime
    except ImportError as error:
        raise ImportError("comparing needs ONNX Runtime: run `pip install onnxruntime`") from error
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        session.run(None, feeds)
    except Exception as error:  # Its errors have no other base in common.
        raise ValueError(f"ONNX Runtime cannot run the model: {error}") from error
    return f"ONNX Runtime {onnxruntime.__version__}", lambda: session.run(None, feeds)


def difference(ours: Array, theirs: Array) -> float:
    """Relative to the largest of their values. Integers, infinities and NaNs must be the same."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return np.inf
    if ours.dtype.kind in "biu":
        return 0 if np.array_equal(ours, theirs) else np.inf
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return np.inf
    a, b = ours[finite].astype(np.float64), theirs[finite].astype(np.float64)
    return float(np.abs(a - b).max(initial=0) / np.abs(b).max(initial=1e-30))


def median_times(calls: list[Call], seconds: float, threads: int) -> list[float]:
    """The calls take turns, so that a change in the machine's load falls on all of them."""
    rounds = 5
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, times, strict=True):
            if threads > 1:
                time.sleep(min(0.1, seconds))  # The other runtime's threads spin for a while after its last call.
            call()
            end = time.perf_counter() + seconds / rounds / len(calls)
            own.append(timeit.timeit(call, number=1))
            while time.perf_counter() < end:
                start = time.perf_counter()
                call()
                own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]


def describe(x: Array) -> str:
    return f"{x.dtype} {list(x.shape)}"


def compare(
    path: Path, choices: InputChoices, precision: Precision, threads: int, seconds: float, tolerance: float | None
) -> bool:
    """Prints the comparison, and returns whether the results agree."""
    tolerance = TOLERANCES[precision] if tolerance is None else tolerance
    set_num_threads(threads)
    model = Model(path, precision)
    feeds = choices.feeds(model.get_inputs())
    for name, x in feeds.items():
        print(f"input   {name}: {describe(x)}")
    try:
        ours = model.run(None, feeds)
    except ValueError as error:
        raise ValueError(f"{error}\nTo run it on other inputs, give --shape, --value or --inputs.") from error
    peer, call = peer_call(path, feeds, threads)

    agree = True
    for port, y, theirs in zip(model.get_outputs(), ours, call(), strict=True):
        gap = difference(y, theirs)
        agree &= gap <= tolerance
        verdict = f"differs by {gap:.1e} of its largest value" if np.isfinite(gap) else "differs outright"
        print(f"output  {port.name}: {describe(y)}, {verdict}")
    print(f"The results {'agree within' if agree else 'DIFFER by more than'} {tolerance:g}.")

    own, other = median_times([lambda: model.run(None, feeds), call], seconds, threads)
    print(f"Median of a call on {threads} thread{'s' * (threads > 1)}:")
    print(f"{own * 1e6:12,.1f} us  Isobit {info()['version']} ({info()['target']}, {precision} weights)")
    print(f"{other * 1e6:12,.1f} us  {peer}")
    print(f"Isobit is {other / own:.2f} times as fast.")
    return agree
