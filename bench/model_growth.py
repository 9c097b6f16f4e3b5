"""How a model's time and memory grow at ten times its nodes, weights or frames. Each try is a process of its own.

python bench/model_growth.py
"""

import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import isobit
from model_startup import TRIES, megabytes, reset_peak_memory
from timing import record, seconds


class Graph(NamedTuple):
    """From x to y, in ONNX's textual syntax."""

    body: str
    x: tuple[int, ...]
    weights: dict[str, tuple[int, ...]]
    time_axis: int | None = None


def stack(layers: int, layer: str, x: tuple[int, ...], weight: tuple[int, ...], time_axis: int | None = None) -> Graph:
    """`layer` takes v{0} to v{1}, with the weight w{0}."""
    body = " ".join(layer.format(index, index + 1) for index in range(layers))
    weights = {f"w{index}": weight for index in range(layers)}
    return Graph(f"v0 = Identity (x) {body} y = Identity (v{layers})", x, weights, time_axis)


def branches(count: int) -> Graph:
    body = " ".join(f"m{index} = MatMul (x, w{index}) v{index} = Tanh (m{index})" for index in range(count))
    ends = ", ".join(f"v{index}" for index in range(count))
    return Graph(f"{body} y = Concat <axis = 1> ({ends})", (1, 32), {f"w{index}": (32, 32) for index in range(count)})


DENSE = "m{0} = MatMul (v{0}, w{0}) t{0} = Tanh (m{0}) v{1} = Add (t{0}, v{0})"
CAUSAL = "c{0} = Conv <pads = [2, 0]> (v{0}, w{0}) v{1} = Tanh (c{0})"
LSTM = "y = LSTM <hidden_size = 64> (x, w, r)"
SCAN = """last, y = Scan <num_scan_inputs = 1, body = step (h, v) => (next, next) {
    sum = Add (h, v) m = MatMul (sum, r) next = Tanh (m)
}> (start, x)"""

# What grows, the model, and a function of that size with its usual value.
SUBJECTS: list[tuple[str, str, Callable[[int], Graph], int]] = [
    ("nodes", "Residual layers", lambda nodes: stack(nodes // 3, DENSE, (1, 32), (32, 32)), 3000),
    ("nodes", "Branches that are joined", lambda nodes: branches(nodes // 2), 3000),
    ("nodes", "Streamed convolutions", lambda nodes: stack(nodes // 2, CAUSAL, (1, 16, 4), (16, 16, 3), 2), 3000),
    ("weights", "More layers", lambda weights: stack(weights // 500**2, DENSE, (1, 500), (500, 500)), 10**7),
    ("weights", "One wider layer", lambda n: Graph("y = MatMul (x, w)", (1, 1000), {"w": (1000, n // 1000)}), 10**7),
    ("frames", "LSTM", lambda frames: Graph(LSTM, (frames, 1, 64), {"w": (1, 256, 64), "r": (1, 256, 64)}), 10**4),
    ("frames", "Convolutions", lambda frames: stack(8, CAUSAL, (1, 64, frames), (64, 64, 3)), 10**4),
    ("frames", "Scan", lambda frames: Graph(SCAN, (frames, 1, 64), {"start": (1, 64), "r": (64, 64)}), 10**4),
]


def save(graph: Graph, path: Path) -> None:
    header = f'<ir_version: 10, opset_import: ["": 21]> main (float{list(graph.x)} x) => (y)'
    model, rng = onnx.parser.parse_model(f"{header} {{ {graph.body} }}"), np.random.default_rng(0)
    for name, shape in graph.weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(0.1 * rng.random(shape, np.float32), name))
    onnx.save(model, path)


def measure(path: Path, shape: tuple[int, ...], time_axis: int | None) -> tuple[float, float, float]:
    """The milliseconds to the first result and of a later run, and the megabytes that the peak has risen by."""
    isobit.set_num_threads(1)
    feeds, streams = {"x": np.ones(shape, np.float32)}, []

    def start() -> None:
        streams.append(isobit.Model(path).stream(time_axes={} if time_axis is None else {"x": time_axis}))
        streams[0].run(None, feeds)

    before = reset_peak_memory()
    first, later = seconds(start, 1), seconds(lambda: streams[0].run(None, feeds), 3)
    return first * 1e3, later * 1e3, megabytes("VmHWM") - before


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        for what, name, make, size in SUBJECTS:
            figures = []
            for graph in make(size), make(10 * size):
                save(graph, path)
                with ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as fresh:
                    tries = [fresh.submit(measure, path, graph.x, graph.time_axis).result() for _ in range(TRIES)]
                figures.append([statistics.median(each) for each in zip(*tries, strict=True)])
            row = {"name": name, "size": f"{size:,} {what}", "usual": figures[0], "tenfold": figures[1]}
            print(row, flush=True)
            record("growth", row)


if __name__ == "__main__":
    main()
