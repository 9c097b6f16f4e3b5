"""Times converted modules and models against torch.nn, through PyTorch on the CPU.

    python bench/torch_modules.py build/release/isobit --threads 1 step "norm forward"

Each result is checked first. The two libraries then run by turns, and a case's speed-up is the median of its rounds'.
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
from workloads import Workload, listed

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "examples"))
import character_model  # noqa: E402

Build = Callable[[], tuple[Work, Work]]  # PyTorch's and Isobit's.

NORMS: dict[str, Callable[[Workload], nn.Module]] = {
    "layer": lambda w: nn.LayerNorm(w.shape[1]),
    "rms": lambda w: nn.RMSNorm(w.shape[1]),
    "batch": lambda w: nn.BatchNorm2d(w.shape[1]).train(w.training),
    "group": lambda w: nn.GroupNorm(w.groups, w.shape[1]),
    "lrn": lambda w: nn.LocalResponseNorm(w.window),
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


def recurrent(w: Workload) -> tuple[Work, Work]:
    module = getattr(nn, w.kind.upper())(w.shape[-1], w.units, bidirectional=w.directions == 2)
    x = torch.randn(w.shape)
    return functions(module, x, module(x[:1])[1], training=w.backward, frozen=len(x) == 1)


def norm(w: Workload) -> tuple[Work, Work]:
    keep_freed_memory()
    dtype = torch.bfloat16 if w.type == "bf16" else torch.float32
    layout = torch.channels_last if w.channels_last else torch.contiguous_format
    x = torch.randn(w.shape).to(dtype=dtype, memory_format=layout)
    return functions(NORMS[w.kind](w).to(dtype), x, training=w.backward)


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


def recurrent_cases(command: list[str]) -> Iterator[Case]:
    for w in listed(command, "recurrent f32"):
        if not (w.planned or w.ragged or w.group == "extra"):
            cell = "bi" * (w.directions == 2) + w.kind.upper()
            name = "{} T{} B{} I{} H{}".format(cell, *w.shape, w.units)
            yield Case(w.group + " training" * w.backward, name, functools.partial(recurrent, w))


def norm_cases(command: list[str]) -> Iterator[Case]:
    for w in listed(command, "norm"):
        group = "norm training" if w.backward else "norm bf16" if w.type == "bf16" else "norm forward"
        kind = (w.kind.upper() if w.kind in ("rms", "lrn") else w.kind) + " training" * w.training
        layout = "" if len(w.shape) == 2 else " NHWC" if w.channels_last else " NCHW"
        name = f"{kind}{layout} {'x'.join(map(str, w.shape))}"
        yield Case(group, name, functools.partial(norm, w), 1e-4 if w.type == "f32" else 1e-2)


def every_case(command: list[str]) -> Iterator[Case]:
    yield from recurrent_cases(command)
    yield Case("example", "character model, one training step", training_step)
    yield Case("trained", "resnet18, one image", resnet)
    yield Case("trained", "all-MiniLM-L6-v2, 4x64 tokens", minilm)
    yield from norm_cases(command)  # Last, so that the others run with the allocator as it comes.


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
    parser.add_argument("command", help="the isobit command, which lists the workloads")
    parser.add_argument("filters", nargs="*", help="run the cases whose 'group: name' starts with one of these")
    parser.add_argument("--threads", type=int, default=1, help="for both libraries (default: 1)")
    parser.add_argument("--rounds", type=int, default=7, help="turns that each takes (default: 7)")
    arguments = parser.parse_intermixed_args()
    cases, wanted = every_case([arguments.command, "bench"]), tuple(arguments.filters or [""])
    chosen = [case for case in cases if f"{case.group}: {case.name}".startswith(wanted)]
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
