"""Times isobit.torch's recurrent layers on a CUDA device against cuDNN's, through torch.nn.

    python bench/gpu_recurrent.py                # everything
    python bench/gpu_recurrent.py bf16 others    # some of: f16 bf16 tf32 f32 others

Each result is checked against float64 first. The calls are CUDA graphs, replayed by turns on a cold L2 cache, and each
figure is a median. Forward, Isobit's weights are packed beforehand. Training packs them on every step.
"""

import copy
import statistics
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

import isobit
import isobit.torch
from isobit.torch import _recurrent
from timing import median_times, record, time_graphs

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "examples"))
import character_model  # noqa: E402

ROUNDS = 5
DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "tf32": torch.float32, "f32": torch.float32}
BOUNDS = {"f16": 3e-3, "bf16": 2e-2, "tf32": 3e-3, "f32": 1e-5}


class Case(NamedTuple):
    cell: str
    units: int
    batch: int
    steps: int

    def __str__(self) -> str:
        return f"{self.cell} H{self.units} B{self.batch} T{self.steps}"


CASES = [
    Case("LSTM", 128, 1, 512),
    Case("LSTM", 256, 1, 512),
    Case("LSTM", 256, 32, 512),
    Case("LSTM", 512, 1, 256),
    Case("LSTM", 512, 32, 256),
    Case("LSTM", 768, 16, 256),
    Case("LSTM", 1024, 64, 128),
    Case("LSTM", 384, 512, 256),
    Case("LSTM", 2048, 32, 64),
    Case("GRU", 256, 32, 512),
    Case("GRU", 1024, 32, 256),
    Case("RNN", 1024, 32, 256),
]
PROJECTED = [(Case("LSTM", 256, 1, 256), 128), (Case("LSTM", 512, 32, 256), 256), (Case("LSTM", 2048, 16, 128), 512)]


def time_cold(works: Sequence[Callable[[], Any]]) -> list[float]:
    return time_graphs(works, ROUNDS, cold_cache=True)


def draw(case: Case, kind: str, inputs: int = 0, **options: Any) -> tuple[nn.Module, Tensor, Tensor]:
    """A module of torch.nn, x and dy. Both sides may use TF32, or neither."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = kind == "tf32"
    where = {"device": "cuda", "dtype": DTYPES[kind]}
    module = getattr(nn, case.cell)(inputs or case.units, case.units, **options, **where)
    x = torch.randn(case.steps, case.batch, module.input_size, **where, requires_grad=True)
    outputs = (module.proj_size or case.units) * (1 + module.bidirectional)
    return module, x, torch.randn(case.steps, case.batch, outputs, **where)


def converted(module: nn.Module, frozen: bool = False) -> nn.Module:
    return isobit.torch.convert(copy.deepcopy(module), frozen=frozen)


@torch.no_grad()
def infer(module: nn.Module, x: Any) -> Any:
    return module(x)[0]


def train(module: nn.Module, x: Tensor, dy: Tensor) -> list[Tensor]:
    y = module(x)[0]
    return [y.detach(), *torch.autograd.grad(y, [x, *module.parameters()], dy)]


def compare(module: nn.Module, x: Tensor, dy: Tensor, kind: str) -> float:
    """The worst ratio of Isobit's error to cuDNN's, over y and the gradients."""
    expected = train(copy.deepcopy(module).double(), x.detach().double().requires_grad_(), dy.double())
    ours, theirs = (
        [float((found - exact).norm() / exact.norm()) for found, exact in zip(results, expected, strict=True)]
        for results in (train(converted(module), x, dy), train(module, x, dy))
    )
    if not all(error < BOUNDS[kind] for error in ours):
        sys.exit(f"{module} in {kind} is off by {ours} in relative norm")
    return max(own / peer for own, peer in zip(ours, theirs, strict=True))


def print_heading(title: str) -> None:
    print(f"\n{title + ', µs a step':34}forward   cuDNN          with backward   cuDNN          error over cuDNN's")


def report(kind: str, name: str, steps: int, times: Sequence[float], error: float | None = None) -> tuple[float, float]:
    """Takes Isobit's and cuDNN's time for each pass, and returns the speed-ups."""
    speedups, each = (times[1] / times[0], times[3] / times[2]), [time / steps for time in times]
    forward, backward = (f"{each[2 * i]:{8 + 7 * i}.2f}{each[2 * i + 1]:8.2f}{speedups[i]:7.2f}x" for i in range(2))
    print(f"{name:33}{forward}{backward}", "" if error is None else f"{error:8.2f}")
    record("recurrent", {"group": kind, "name": name, "us": each, "error": error})
    return speedups


def time_layer(group: str, name: str, kind: str, module: nn.Module, x: Tensor, dy: Tensor) -> tuple[float, float]:
    error = compare(module, x, dy, kind)
    # A frozen module would pack inside the graph, since a replay must see new weights.
    works = [
        partial(infer, each, x) for each in (getattr(isobit, type(module).__name__).from_torch(module, kind), module)
    ]
    works += [partial(train, each, x, dy) for each in (converted(module), module)]
    return report(group, name, len(x), time_cold(works), error)


def time_cases(kind: str) -> None:
    print_heading(kind)
    speedups = [time_layer(kind, str(case), kind, *draw(case, kind)) for case in CASES]
    for name, column in zip(("forward", "with backward"), zip(*speedups, strict=True), strict=True):
        print(f"{name}: geometric mean {statistics.geometric_mean(column):.2f}x, worst {min(column):.2f}x")


def time_packed(case: Case) -> None:
    module, x, _ = draw(case, "bf16")
    packed = pack_padded_sequence(x.detach(), torch.linspace(case.steps, 1, case.batch).int())
    packed.data.requires_grad_()

    def train_packed(each: nn.Module) -> Any:
        return torch.autograd.grad(each(packed)[0].data, [packed.data, *each.parameters()], packed.data.detach())

    torch.testing.assert_close(infer(converted(module), packed).data, infer(module, packed).data, atol=0.02, rtol=0)
    works = [partial(infer, each, packed) for each in (converted(module, frozen=True), module)]
    works += [partial(train_packed, each) for each in (converted(module), module)]
    report("others", f"{case}, packed, eager", case.steps, time_eagerly(works))


def time_eagerly(works: Sequence[Callable[[], Any]]) -> list[float]:
    def finished(work: Callable[[], Any]) -> None:
        work()
        torch.cuda.synchronize()

    return median_times([partial(finished, work) for work in works], 15)


@torch.no_grad()
def time_int8(case: Case) -> None:
    module, x, _ = draw(case, "f16")
    network = getattr(isobit, case.cell).from_torch(module.state_dict(), "int8")
    expected = module(x)[0].float()
    if not (network(x)[0] - expected).norm() < 0.02 * expected.norm():
        sys.exit(f"{case} in int8 is off by more than 2%")
    works = [partial(each, x) for each in (network, getattr(isobit, case.cell).from_torch(module, "f16"), module)]
    ours, own_f16, theirs = (time / case.steps for time in time_cold(works))
    print(f"{case!s:33}{ours:8.2f}{own_f16:9.2f}{theirs:13.2f}")
    record("int8", {"name": str(case), "us": ours, "f16": own_f16, "peer": theirs})


def peak_megabytes(work: Callable[[], Any]) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def report_memory(case: Case) -> None:
    module, x, dy = draw(case, "bf16")
    weights, structure = list(module.parameters()), _recurrent.Structure(case.cell, biased=True)

    @torch.no_grad()
    def train_with(recompute_gates: bool) -> None:
        network, y = _recurrent.pack(structure, weights, "bf16"), torch.empty_like(dy)
        tape = x.new_empty(network.tape_size(case.steps, case.batch, recompute_gates), dtype=torch.uint8)
        network.forward(x, y, None, None, None, tape, recompute_gates)
        gradients = (isobit.Weights(*map(torch.empty_like, weights)),)
        network.backward(x, dy, None, torch.empty_like(x), None, gradients, None, tape, recompute_gates)

    works = [partial(train_with, False), partial(train_with, True), partial(train, module, x, dy)]
    print(f"\ntraining {case} in bf16: peak MB, and µs a step")
    for name, work, time in zip(
        ("gates on the tape", "gates recomputed", "cuDNN"), works, time_cold(works), strict=True
    ):
        megabytes = peak_megabytes(work)
        print(f"{name:33}{megabytes:8.0f}{time / case.steps:8.2f}")
        record("memory", {"name": f"{case}, {name}", "megabytes": megabytes, "us": time / case.steps})


def time_character_model() -> None:
    alphabet, text = character_model.encode((ROOT / "LICENSE").read_text())
    model = character_model.CharacterModel(len(alphabet)).to("cuda", torch.bfloat16)
    steps = [partial(next, character_model.train(each, text.cuda())) for each in (converted(model), model)]
    ours, theirs = time_eagerly(steps)
    record("eager", {"name": "the character model's training step, bf16", "us": ours, "peer": theirs})
    print(f"\nthe character model's step in bf16: {ours:.0f} µs against {theirs:.0f}, {theirs / ours:.2f}x")


def time_projections() -> None:
    for kind in ("bf16", "tf32", "f32"):
        print_heading(f"{kind}, projected")
        for case, outputs in PROJECTED:
            time_layer(f"projected {kind}", f"{case} P{outputs}", kind, *draw(case, kind, outputs, proj_size=outputs))


def time_others() -> None:
    print_heading("bf16")
    stack = Case("LSTM", 128, 32, 589)
    time_layer(
        "others", f"{stack} I60, 4 x 2 layers", "bf16", *draw(stack, "bf16", 60, num_layers=4, bidirectional=True)
    )
    time_packed(CASES[2])
    time_projections()
    print(f"\n{'int8, µs a step':33}    int8  our f16  cuDNN's f16")
    for case in CASES:
        time_int8(case)
    report_memory(CASES[7])
    time_character_model()


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA device")
    # Without this, PyTorch would copy bf16 weights into cuDNN's layout on every call.
    torch.backends.cudnn.CUDNN_TENSOR_DTYPES.add(torch.bfloat16)
    machine = {
        "name": torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "cudnn": torch.backends.cudnn.version(),
    }
    print(machine)
    record("gpu", machine)
    with torch.cuda.stream(torch.cuda.Stream()):  # The default stream cannot be captured.
        for name in sys.argv[1:] or [*DTYPES, "others"]:
            time_others() if name == "others" else time_cases(name)


if __name__ == "__main__":
    main()
