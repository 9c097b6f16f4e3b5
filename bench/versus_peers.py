"""Times norms, linear and recurrent layers beside oneDNN, PyTorch and ONNX Runtime, and sums up against the fastest.

    python bench/versus_peers.py build/release/versus_onednn --threads 2 "norm layer" "recurrent step"

oneDNN is timed from C, and the other two from Python. Each peer's column is its time over Isobit's.
"""

import argparse
import statistics
from collections import defaultdict
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import isobit
from peers import linear, norms, recurrent
from timing import Work, keep_freed_memory, median_ratio, record, time_calls
from workloads import Workload, listed, time_from_c

PEERS = ["oneDNN", "PyTorch", "ORT"]
ROUNDS = 7
SPINNING_SECONDS = {"Isobit": 0.05, "PyTorch": 0.05, "ORT": 0.3}


def group_of(w: Workload) -> str | None:
    """None for a workload that has no peer."""
    if w.family == "norm":
        return "norm, training" if w.backward or w.training else f"norm, {w.type} forward"
    if w.family == "math" or w.type not in ("f32", "int8") or w.ragged or w.planned or w.group == "extra":
        return None
    if w.family == "linear":
        return f"linear, {w.type}"
    return "recurrent, " + ("int8" if w.type == "int8" else "training" if w.backward else w.group)


def check(name: str, works: dict[str, Work]) -> None:
    """That they compute the same thing. The C program has compared Isobit with float64."""
    coarse = "bf16" in name or "relu" in name  # At a ReLU's corner, rounding alone picks the slope.
    tolerance = 0.05 if "int8" in name else 0.02 if coarse else 1e-3
    expected = torch.as_tensor(tree_leaves(works["Isobit"]())[0]).float().flatten()
    for peer, work in works.items():
        error = (torch.as_tensor(tree_leaves(work())[0]).float().flatten() - expected).norm() / expected.norm()
        if not error <= tolerance:
            raise SystemExit(f"error: {peer} is off by {error:.1e} on {name}; expected {tolerance} at most")


def time_in_python(workload: Workload, threads: int) -> dict[str, float]:
    torch.manual_seed(0)
    works = {"norm": norms, "linear": linear, "recurrent": recurrent}[workload.family].functions(workload)
    if (workload.kind, workload.type) == ("lrn", "bf16"):
        del works["PyTorch"]  # It has no such kernel.
    check(workload.name, works)
    pauses = [SPINNING_SECONDS[library] for library in works] if threads > 1 else None
    ours, *theirs = time_calls(list(works.values()), ROUNDS, pauses)
    return {peer: median_ratio(times, ours) for peer, times in zip(list(works)[1:], theirs, strict=True)}


def measure(program: str, workload: Workload, threads: int) -> dict[str, Any]:
    row = time_from_c([program], workload, threads)
    return row | {"peers": ({"oneDNN": row["speedup"]} if "speedup" in row else {}) | time_in_python(workload, threads)}


def print_row(row: dict[str, Any]) -> None:
    limit = f"{row['over_limit']:.2f} x {row['limit']}"
    ratios = (f"{row['peers'][peer]:8.2f}" if peer in row["peers"] else f"{'-':>8}" for peer in PEERS)
    print(f"{row['name']:60}{row['microseconds']:11.2f}{limit:>18}", *ratios, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", help="versus_onednn, built from the same source as the package")
    parser.add_argument("filters", nargs="*", help="as for isobit bench")
    parser.add_argument("--threads", type=int, default=1, help="for every library (default: 1)")
    arguments = parser.parse_intermixed_args()
    torch.set_num_threads(arguments.threads)
    isobit.set_num_threads(arguments.threads)
    keep_freed_memory()

    title = f"{isobit.info()['target']}, {arguments.threads} thread(s)"
    print(f"{title:60}{'µs':>11}{'over the limit':>18}", *(f"{peer:>8}" for peer in PEERS))
    speedups = defaultdict(list)
    for workload in listed([arguments.program], *arguments.filters):
        if group := group_of(workload):
            print_row(row := measure(arguments.program, workload, arguments.threads))
            record("peers", row | {"group": group})
            speedups[group] += sorted(row["peers"].values())[:1]  # Without AVX-512, no peer has bfloat16 LRN.
    for group, values in speedups.items():
        print(f"{group:24} geometric mean {statistics.geometric_mean(values):5.2f} x, worst {min(values):5.2f} x")


if __name__ == "__main__":
    main()
