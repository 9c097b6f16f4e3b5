"""Times Isobit on a CUDA device against PyTorch eager, torch.compile and a copy of the same bytes.

    python bench/gpu.py                 # everything
    python bench/gpu.py layer bf16      # the cases whose names start with one of these

Each result is checked first. Each function runs as a CUDA graph that goes through several sets of tensors, from a cold
L2 cache. The graphs are replayed by turns, and each figure is a median.
"""

import math
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as theirs

from isobit import bf16
from isobit.torch import functional as ours
from timing import median_times, record, time_graphs

Function = Callable[..., Tensor]
ROTATED_BYTES, FEWEST_SETS, MOST_SETS = 256 << 20, 4, 32
ROUNDS = 9
PASSES = {"forward": 1.0, "forward+backward": 2.5}  # With the copies that each must at least make.


class Case(NamedTuple):
    name: str
    shape: tuple[int, ...]
    ours: Function
    theirs: Function
    parameters: int
    layout: torch.memory_format = torch.contiguous_format
    dtype: torch.dtype = torch.bfloat16
    parameter_dtype: torch.dtype = torch.bfloat16

    def __str__(self) -> str:
        return f"{self.name} {'x'.join(map(str, self.shape))}"


def norm_cases() -> Iterator[Case]:
    for rows in [(16384, 768), (16384, 4096), (262144, 96), (2048, 65536)]:
        yield Case("layer", rows, ours.layer_norm, lambda x, w, b: theirs.layer_norm(x, w.shape, w, b), 2)
    for rows in [(16384, 4096), (524288, 128)]:
        yield Case("rms", rows, partial(ours.rms_norm, eps=1e-5), lambda x, w: theirs.rms_norm(x, w.shape, w, 1e-5), 1)

    layouts = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}
    for images in [(2, 320, 64, 64), (1, 128, 512, 512)]:
        for name, layout in layouts.items():
            yield Case(
                f"group+silu {name}",
                images,
                lambda x, w, b: ours.group_norm(x, 32, w, b, activation="silu"),
                lambda x, w, b: theirs.silu(theirs.group_norm(x, 32, w, b)),
                2,
                layout,
            )
    mean, var = torch.zeros(256, device="cuda"), torch.ones(256, device="cuda")
    for name, layout in layouts.items():
        yield Case(
            f"batch+relu {name}",
            (128, 256, 56, 56),
            lambda x, w, b: ours.batch_norm(x, mean, var, w, b, training=True, activation="relu"),
            lambda x, w, b: theirs.relu(theirs.batch_norm(x, mean.to(w.dtype), var.to(w.dtype), w, b, training=True)),
            2,
            layout,
            parameter_dtype=torch.float32,
        )
    lrn = partial(ours.lrn, size=5, convention="torch")
    yield Case("lrn nchw", (128, 96, 55, 55), lrn, lambda x: theirs.local_response_norm(x, 5), 0, dtype=torch.float32)


def time_rotating(functions: Sequence[Callable[..., Any]], arguments: Sequence[Sequence[Tensor]]) -> list[float]:
    """Microseconds a call, for each function. Its graph makes one call on each set of arguments."""

    def on_each(function: Callable[..., Any]) -> list[Any]:
        return [function(*each) for each in arguments]

    times = time_graphs([partial(on_each, function) for function in functions], ROUNDS, cold_cache=True)
    return [time / len(arguments) for time in times]


def time_beside_copy(functions: Sequence[Function], arguments: Sequence[Sequence[Tensor]]) -> list[float]:
    """The first time is that of a copy of x. CUDA's own is slow at some sizes, so a negation counts as one too."""
    copies = [lambda dy, x, *_: x.detach().clone(), lambda dy, x, *_: -x.detach()]
    cloned, negated, *times = time_rotating([*copies, *(partial(run, f) for f in functions)], arguments)
    return [min(cloned, negated), *times]


def draw_arguments(case: Case, backward: bool, make: Function = torch.randn, sets: int = 0) -> list[list[Tensor]]:
    """Several sets of dy, x and the parameters."""

    def draw() -> Tensor:
        if case.layout != torch.channels_last:
            return make(case.shape, dtype=case.dtype, device="cuda")
        return make((case.shape[0], *case.shape[2:], case.shape[1]), dtype=case.dtype, device="cuda").movedim(3, 1)

    parameters = [
        make(case.shape[1], dtype=case.parameter_dtype, device="cuda", requires_grad=backward)
        for _ in range(case.parameters)
    ]
    wanted = ROTATED_BYTES // (math.prod(case.shape) * case.dtype.itemsize) + 1
    sets = sets or min(max(wanted, FEWEST_SETS), MOST_SETS)
    return [[draw(), draw().requires_grad_(backward), *parameters] for _ in range(sets)]


def run(function: Function, dy: Tensor, *inputs: Tensor) -> list[Tensor]:
    y = function(*inputs)
    return [y.detach(), *torch.autograd.grad(y, inputs, dy)] if y.requires_grad else [y]


def check(case: Case, arguments: Sequence[Tensor], may_cancel: bool = False) -> None:
    """Compares with float64. The gradient of a group of two or three values nearly cancels. If a case may have such
    groups, a result counts as having an RMS of at least 1, as dy has, and f32 gets a wider bound."""
    least_rms, f32_bound = (1, 1e-4) if may_cancel else (0, 1e-5)
    wide = [tensor.detach().double().contiguous().requires_grad_(tensor.requires_grad) for tensor in arguments]
    for found, expected in zip(run(case.ours, *arguments), run(case.theirs, *wide), strict=True):
        error = float((found - expected).norm() / expected.norm().clamp(min=least_rms * expected.numel() ** 0.5))
        if not error < (f32_bound if case.dtype == torch.float32 else 4e-3):
            raise ArithmeticError(f"{case} is off by {error:.1e} in relative norm")


def measure(case: Case, group: str, compiled: Function, may_cancel: bool = False) -> list[float]:
    """The microseconds of a copy, Isobit, eager PyTorch and `compiled`."""
    arguments = draw_arguments(case, backward=group != "forward")
    check(case, arguments[0], may_cancel)
    return time_beside_copy([case.ours, case.theirs, compiled], arguments)


def report(suite: str, group: str, case: Case, measured: Sequence[float]) -> float:
    """Prints a row, and returns the speed-up over the faster peer."""
    copy, *times = measured
    speedup, floors = min(times[1:]) / times[0], [time / copy / PASSES[group] for time in times]
    print(f"{case!s:40}{times[0]:9.1f}", *(f"{floor:8.2f}" for floor in floors), f"{speedup:8.2f}x")
    record(suite, {"group": group, "name": str(case), "us": times[0], "floors": floors, "speedup": speedup})
    return speedup


def time_norm(case: Case, group: str) -> float:
    torch.compiler.reset()
    return report("norm", group, case, measure(case, group, torch.compile(case.theirs, dynamic=False, fullgraph=True)))


def time_norms(cases: Sequence[Case]) -> None:
    for name in PASSES if cases else ():
        print(f"\n{name:40}       µs   Isobit    eager  compile  speed-up   (the middle three over the floor)")
        speedups = [time_norm(case, name) for case in cases]
        print(f"geometric mean {statistics.geometric_mean(speedups):.2f}x, worst {min(speedups):.2f}x")


def time_bf16() -> None:
    print("\nbf16 math on 2^26 values, over a copy of as many bytes")
    unary = (
        "ceil cos exp exp10 exp2 fabs floor isnan log log10 log2 rint rsqrt sigmoid sin sqrt tanh trunc to_f32 to_f16"
    )
    counts = (
        dict.fromkeys(unary.split(), 1) | dict.fromkeys(["add", "sub", "mul", "div", "fmin", "fmax"], 2) | {"fma": 3}
    )
    arguments = [[(8 - 8 * torch.rand(1 << 26, device="cuda")).bfloat16() for _ in range(3)] for _ in range(4)]
    for name, count in counts.items():
        function, operands = getattr(bf16, name), [each[:count] for each in arguments]
        result = function(*operands[0])
        if not torch.equal(result[:65536].cpu(), function(*(x[:65536].cpu() for x in operands[0]))):
            sys.exit(f"bf16.{name} differs from the CPU's")
        copy, time = time_rotating([lambda x, *_: x.clone(), function], operands)
        over_copy = time / copy * 2 / (count + result.element_size() / 2)
        print(f"{name:10}{over_copy:6.2f}")
        record("math", {"name": name, "over_copy": over_copy})


def time_eager_calls() -> None:
    print("\neager calls on 8x4096, wall time in µs      Isobit  PyTorch    ratio")
    x = torch.randn(8, 4096, dtype=torch.bfloat16, device="cuda")
    weight, bias = (torch.nn.Parameter(row.clone()) for row in x[:2])
    calls = {
        "layer": [lambda: ours.layer_norm(x, weight, bias), lambda: theirs.layer_norm(x, (4096,), weight, bias)],
        "rms": [lambda: ours.rms_norm(x, weight), lambda: theirs.rms_norm(x, (4096,), weight)],
        "group": [lambda: ours.group_norm(x, 32, weight, bias), lambda: theirs.group_norm(x, 32, weight, bias)],
    }
    for name, pair in calls.items():
        for recording in (False, True):
            with torch.set_grad_enabled(recording):
                own, peer = median_times(pair, ROUNDS)
            title = name + (", recording for autograd" if recording else "")
            print(f"{title:41}{own:9.1f}{peer:9.1f}{own / peer:9.2f}")
            record("eager", {"name": title, "us": own, "peer": peer})


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device")
    wanted = tuple(sys.argv[1:]) or ("",)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    if "eager".startswith(wanted):
        time_eager_calls()
    with torch.cuda.stream(torch.cuda.Stream()):  # The default stream cannot be captured.
        if "bf16".startswith(wanted):
            time_bf16()
        time_norms([case for case in norm_cases() if case.name.startswith(wanted)])


if __name__ == "__main__":
    main()
