"""Times norms on a CUDA device, on shapes that are drawn from a seed.

    python bench/gpu_norm_sweep.py [SEED]

The first sweep is of every norm, against the faster of eager PyTorch and torch.compile. The second is of large layer
and RMS norms, against a copy. Each result is checked first, and timed as in gpu.py.
"""

import contextlib
import multiprocessing
import os
import random
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing.synchronize import RLock
from typing import Any

import torch
from torch.nn import functional as theirs

from gpu import PASSES, Case, Function, check, draw_arguments, measure, report, run, time_beside_copy
from gpu_sweep import CASES, draw_size
from isobit.torch import functional as ours
from timing import record

MOST_ELEMENTS, LARGE_BYTES = 1 << 26, 32 << 20
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}


def draw_rows(rng: random.Random, kind: str, least_bytes: int = 0) -> Case:
    name, dtype = rng.choice(list(DTYPES.items()))
    while True:
        rows, width = draw_size(rng, 100_000), draw_size(rng, 16384)
        if width >= 4 and least_bytes <= rows * width * dtype.itemsize and rows * width <= MOST_ELEMENTS:
            break
    functions: tuple[Function, Function, int] = (
        (ours.layer_norm, lambda x, w, b: theirs.layer_norm(x, w.shape, w, b), 2)
        if kind == "layer"
        else (partial(ours.rms_norm, eps=1e-5), lambda x, w: theirs.rms_norm(x, w.shape, w, 1e-5), 1)
    )
    return Case(f"{kind} {name}", (rows, width), *functions, dtype=dtype, parameter_dtype=dtype)


def channel_functions(kind: str, groups: int) -> tuple[Function, Function, int]:
    if kind == "group":
        return lambda x, w, b: ours.group_norm(x, groups, w, b), lambda x, w, b: theirs.group_norm(x, groups, w, b), 2
    if kind == "instance":
        return ours.instance_norm, lambda x, w, b: theirs.instance_norm(x, weight=w, bias=b), 2
    if kind == "batch":
        return (
            lambda x, w, b: ours.batch_norm(x, None, None, w, b, training=True),
            lambda x, w, b: theirs.batch_norm(x, None, None, w, b, training=True),
            2,
        )
    return partial(ours.lrn, size=5), lambda x: theirs.local_response_norm(x, 5), 0


def draw_images(rng: random.Random, kind: str) -> Case:
    while True:
        batch, channels, positions = draw_size(rng, 64), draw_size(rng, 2048), draw_size(rng, 50_000)
        if batch * channels * positions <= MOST_ELEMENTS and positions * (batch if kind == "batch" else 1) > 1:
            break
    height = max(side for side in range(1, int(positions**0.5) + 1) if positions % side == 0)
    groups = max(count for count in range(1, draw_size(rng, 32) + 1) if channels % count == 0)
    (name, dtype), (order, layout) = rng.choice(list(DTYPES.items())), rng.choice(list(LAYOUTS.items()))
    return Case(
        f"{kind}{groups if kind == 'group' else ''} {name} {order}",
        (batch, channels, height, positions // height),
        *channel_functions(kind, groups),
        layout,
        dtype,
        torch.float32 if kind == "batch" else dtype,
    )


def draw_case(seed: int, index: int) -> Case:
    rng = random.Random(f"{seed} {index}")
    kind = rng.choice(["layer", "rms", "group", "instance", "batch", "lrn"])
    return draw_rows(rng, kind) if kind in ("layer", "rms") else draw_images(rng, kind)


class Worker:
    """Compiling takes far longer than timing. So workers compile side by side, and take turns on the GPU."""

    gpu: RLock
    turn = contextlib.ExitStack()

    @classmethod
    def start(cls, gpu: RLock) -> None:
        cls.gpu = gpu
        torch._inductor.config.compile_threads = 1
        torch._functorch.config.force_non_lazy_backward_lowering = True
        torch.cuda.set_stream(torch.cuda.Stream())  # The default stream cannot be captured.

    @classmethod
    def compile_and_wait(cls, graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
        """Inductor tunes its kernels when they first run, so that needs the GPU to itself too."""
        compiled = torch._inductor.compile(graph, inputs)
        cls.turn.enter_context(cls.gpu)
        cls.turn.callback(torch.cuda.empty_cache)
        return compiled

    @classmethod
    def time_case(cls, seed: int, index: int, group: str) -> float:
        case = draw_case(seed, index)
        torch.compiler.reset()
        compiled = torch.compile(case.theirs, backend=cls.compile_and_wait, dynamic=False, fullgraph=True)
        with cls.turn:
            run(compiled, *draw_arguments(case, group != "forward", torch.empty, sets=1)[0])
            return report("norm sweep", group, case, measure(case, group, compiled, may_cancel=group != "forward"))


def time_against_peers(seed: int) -> None:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(min(os.cpu_count() or 1, 16), context, Worker.start, (context.RLock(),)) as pool:
        groups = {name: pool.map(partial(Worker.time_case, seed, group=name), range(CASES)) for name in PASSES}
        for name, found in groups.items():
            speedups = list(found)
            print(f"{name}: geometric mean {statistics.geometric_mean(speedups):.2f}x, worst {min(speedups):.2f}x\n")


def time_against_copy(rng: random.Random) -> float:
    case = draw_rows(rng, rng.choice(["layer", "rms"]), LARGE_BYTES)
    arguments = draw_arguments(case, backward=False)
    check(case, arguments[0])
    copy, time = time_beside_copy([case.ours], arguments)
    print(f"{case!s:40}{time:9.1f}{time / copy:8.2f}")
    record("large rows", {"name": str(case), "us": time, "peer": copy})
    return time / copy


def main() -> None:
    seed = int(sys.argv[1]) if sys.argv[1:] else 1
    time_against_peers(seed)
    rng = random.Random(f"{seed} large")
    with torch.cuda.stream(torch.cuda.Stream()):
        ratios = [time_against_copy(rng) for _ in range(CASES)]
    print(f"time over a copy: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
