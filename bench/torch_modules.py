"""Times converted modules and models against torch.nn, through PyTorch on the CPU.

    python bench/torch_modules.py --threads 1 step "norm forward"

Each result is checked first. The two functions then run by turns, and a case's speed-up is the median of its rounds'.
"""

import argparse
import copy
import functools
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

import isobit.torch
from timing import Work, keep_freed_memory, median_ratio, record, time_calls

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "examples"))
import character_model  # noqa: E402

Build = Callable[[], tuple[Work, Work]]  # PyTorch's and Isobit's.

# Cell, steps, batch, inputs, units.
RECURRENT = {
    "step": [
        "LSTM 1 1 1 32",
        "LSTM 1 1 128 128",
        "GRU 1 1 384 384",
        "LSTM 1 1 640 640",
        "GRU 1 1 8 16",
        "GRU 1 33 8 8",
    ],
    "sequence": ["LSTM 2048 1 1 32", "LSTM 256 1 128 128", "GRU 100 1 256 256", "LSTM 75 1 512 512", "biGRU 33 1 8 4"],
    "batch": ["GRU 100 33 16 16", "GRU 100 32 256 256", "LSTM 160 16 256 256", "LSTM 50 64 512 512"],
}
ROWS = [(128, 768), (4096, 96), (8192, 4096)]
IMAGES: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "batch": (lambda: nn.BatchNorm2d(256).eval(), (8, 256, 56, 56)),
    "batch training": (lambda: nn.BatchNorm2d(256), (8, 256, 56, 56)),
    "group": (lambda: nn.GroupNorm(32, 320), (2, 320, 64, 64)),
    "LRN": (lambda: nn.LocalResponseNorm(5), (8, 96, 55, 55)),
}


class Case(NamedTuple):
    group: str
    name: str
    build: Build
    tolerance: float = 1e-4


def functions(module: nn.Module, *inputs: Any, training: bool = False, frozen: bool = False) -> tuple[Work, Work]:
    ours = isobit.torch.convert(copy.deepcopy(module), frozen=frozen)
    if not training:
        return functools.partial(module, *inputs), functools.partial(ours, *inputs)
    x, upstream = inputs[0].requires_grad_(), torch.randn_like(tree_leaves(copy.deepcopy(module)(*inputs))[0])

    def both_ways(each: nn.Module) -> Any:
        with torch.enable_grad():
            return torch.autograd.grad(tree_leaves(each(*inputs))[0], [x, *each.parameters()], upstream)[0]

    return functools.partial(both_ways, module), functools.partial(both_ways, ours)


def recurrent(cell: str, steps: int, batch: int, inputs: int, units: int, training: bool) -> tuple[Work, Work]:
    module = getattr(nn, cell.removeprefix("bi"))(inputs, units, bidirectional=cell.startswith("bi"))
    x = torch.randn(steps, batch, inputs)
    return functions(module, x, module(x[:1])[1], training=training, frozen=steps == 1)


def norm(make: Callable[[], nn.Module], shape: tuple[int, ...], training: bool, **form: Any) -> tuple[Work, Work]:
    keep_freed_memory()
    return functions(make().to(form["dtype"]), torch.randn(shape).to(**form), training=training)


def training_step() -> tuple[Work, Work]:
    alphabet, text = character_model.encode((ROOT / "LICENSE").read_text())
    model = character_model.CharacterModel(len(alphabet))

    def stepper(each: character_model.CharacterModel) -> Work:
        losses = character_model.train(each, text)
        return torch.enable_grad()(lambda: torch.tensor(next(losses)))

    return stepper(model), stepper(isobit.torch.convert(copy.deepcopy(model)))


def resnet() -> tuple[Work, Work]:
    import timm

    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    return functions(model.eval(), torch.randn(1, 3, 224, 224))


def minilm() -> tuple[Work, Work]:
    import transformers

    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", dtype=torch.float32)
    return functions(model.eval(), torch.randint(1000, 20000, (4, 64)))


def recurrent_cases() -> Iterator[Case]:
    for group, shapes in [*RECURRENT.items(), ("batch training", RECURRENT["batch"])]:
        for cell, *sizes in map(str.split, shapes):
            build = functools.partial(recurrent, cell, *map(int, sizes), training=group == "batch training")
            yield Case(group, "{} T{} B{} I{} H{}".format(cell, *sizes), build)


def norm_cases() -> Iterator[Case]:
    forms: list[tuple[str, Callable[[], nn.Module], tuple[int, ...], torch.memory_format]] = []
    for name, kind in [("layer", nn.LayerNorm), ("RMS", nn.RMSNorm)]:
        forms += [(name, functools.partial(kind, shape[1]), shape, torch.contiguous_format) for shape in ROWS]
    for name, (make, image) in IMAGES.items():
        forms += [
            (f"{name} NCHW", make, image, torch.contiguous_format),
            (f"{name} NHWC", make, image, torch.channels_last),
        ]
    for group, dtype in [
        ("norm forward", torch.float32),
        ("norm bf16", torch.bfloat16),
        ("norm training", torch.float32),
    ]:
        for name, make, shape, layout in forms:
            build = functools.partial(norm, make, shape, group == "norm training", dtype=dtype, memory_format=layout)
            yield Case(group, f"{name} {'x'.join(map(str, shape))}", build, 1e-4 if dtype == torch.float32 else 1e-2)


def every_case() -> Iterator[Case]:
    yield from recurrent_cases()
    yield Case("example", "character model, one training step", training_step)
    yield Case("trained", "resnet18, one image", resnet)
    yield Case("trained", "all-MiniLM-L6-v2, 4x64 tokens", minilm)
    yield from norm_cases()  # Last, so that the others run with the allocator as it comes.


@torch.no_grad()
def measure(case: Case, rounds: int) -> dict[str, Any]:
    torch.manual_seed(0)
    works = case.build()
    expected: Tensor
    expected, found = (tree_leaves(work())[0].float() for work in works)
    error = float((found - expected).norm() / expected.norm())
    if not error <= case.tolerance:
        raise SystemExit(f"error: {case.name} differs from PyTorch by {error:.1e}; expected {case.tolerance} at most")
    del expected, found

    theirs, ours = time_calls(works, rounds)
    times = {"pytorch_us": 1e6 * statistics.median(theirs), "isobit_us": 1e6 * statistics.median(ours)}
    return {"group": case.group, "name": case.name, **times, "speedup": median_ratio(theirs, ours)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("filters", nargs="*", help="run the cases whose 'group: name' starts with one of these")
    parser.add_argument("--threads", type=int, default=1, help="for both functions (default: 1)")
    parser.add_argument("--rounds", type=int, default=7, help="turns that each takes (default: 7)")
    arguments = parser.parse_args()
    chosen = [
        case for case in every_case() if f"{case.group}: {case.name}".startswith(tuple(arguments.filters or [""]))
    ]
    if not chosen or arguments.threads < 1 or arguments.rounds < 1:
        parser.error("expected filters that match a case, and 1 or more threads and rounds")
    torch.set_num_threads(arguments.threads)

    print(f"PyTorch {torch.__version__}, Isobit on {isobit.info()['target']}, {arguments.threads} thread(s)")
    print(f"{'':56}{'PyTorch µs':>12}{'Isobit µs':>12}{'speed-up':>10}")
    rows = []
    for case in chosen:
        label = f"{case.group}: {case.name}"
        try:
            rows.append(row := measure(case, arguments.rounds))
            record("torch", row | {"threads": arguments.threads})
            print(f"{label:56}{row['pytorch_us']:12.1f}{row['isobit_us']:12.1f}{row['speedup']:9.2f}x", flush=True)
        except (ImportError, OSError, NotImplementedError) as error:  # No package, download or PyTorch kernel.
            print(f"{label:56}skipped: {error}")
    for group in dict.fromkeys(row["group"] for row in rows):
        speedups = [row["speedup"] for row in rows if row["group"] == group]
        print(f"{group:16} geometric mean {statistics.geometric_mean(speedups):6.2f}x, worst {min(speedups):6.2f}x")


if __name__ == "__main__":
    main()
