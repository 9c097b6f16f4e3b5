"""Times the sweeps beside oneDNN, PyTorch and ONNX Runtime, and sums up against the fastest on each case.

    python bench/versus_peers.py build/release/versus_onednn --seed 1 --threads 2 "norms-forward layer" linear-f32

oneDNN is timed from C, and the other two from Python. Each peer's column is its time over Isobit's.
"""

import argparse
import statistics
import sys
from collections import defaultdict
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import isobit
from pages.cpu import BEHIND, PEERS
from peers import linear, norms, recurrent
from peers.runtime import LIKE_ORT
from timing import Work, keep_freed_memory, median_ratio, record, time_calls
from workloads import Workload, listed, time_all_from_c

ROUNDS, SECONDS_PER_TURN = 5, 0.002
RECORDED = ["name", "threads", "microseconds", "limit", "over_limit", "peers"]


def check(w: Workload, works: dict[str, Work]) -> None:
    """That they compute the same thing. The C program has compared Isobit with float64."""
    tolerance = {"f32": 0.01, "int8": 0.1}.get(w.type, 0.05)

    def result_of(work: Work) -> torch.Tensor:
        y = torch.as_tensor(tree_leaves(work())[0]).float()
        return (y.swapaxes(1, 2) if w.family == "recurrent" and y.ndim == 4 else y).flatten()  # ONNX's directions.

    expected = result_of(works["Isobit"])
    scale = expected.norm().clamp(min=0.1 * len(expected) ** 0.5)  # The gradient of two values is nearly zero.
    for peer, work in works.items():
        error = (result_of(work) - expected).norm() / scale
        if not error <= tolerance:
            print(f"{peer} is off by {error:.1e} on {w.name}, and is timed all the same", file=sys.stderr)


def time_in_python(w: Workload, threads: int) -> dict[str, float]:
    torch.manual_seed(0)
    works = {"norm": norms, "linear": linear, "recurrent": recurrent}[w.family].functions(w)
    check(w, works)
    for rounds in (ROUNDS, 3 * ROUNDS):
        times = dict(zip(works, time_calls(list(works.values()), rounds, threads > 1, SECONDS_PER_TURN), strict=True))
        ours = {"PyTorch": times["Isobit"], "ORT": times.get(LIKE_ORT, times["Isobit"])}
        ratios = {peer: median_ratio(times[peer], ours[peer]) for peer in ours if peer in times}
        if min(ratios.values(), default=1) >= BEHIND:
            break
    return ratios


def measure(command: list[str], w: Workload, row: dict[str, Any]) -> dict[str, Any]:
    if row.get("speedup", 1) < BEHIND:
        row = time_all_from_c(command, w.name)[w.name]
    if w.sweep == "narrow-weights":
        return row | {"peers": {"f32": row["speedup"]}}
    if w.sweep == "norms-blocked":  # No other peer has such layouts.
        return row | {"peers": {"oneDNN": row["speedup"]}}
    return row | {"peers": ({"oneDNN": row["speedup"]} if "speedup" in row else {}) | time_in_python(w, row["threads"])}


def print_row(row: dict[str, Any]) -> None:
    limit = f"{row['over_limit']:.2f} x {row['limit']}"
    ratios = (f"{row['peers'][peer]:8.2f}" if peer in row["peers"] else f"{'-':>8}" for peer in PEERS)
    print(f"{row['name']:80}{row['microseconds']:11.2f}{limit:>18}", *ratios, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", help="versus_onednn, built from the same source as the package")
    parser.add_argument("filters", nargs="*", help="as for isobit bench")
    parser.add_argument("--threads", type=int, default=1, help="for every library (default: 1)")
    parser.add_argument("--seed", type=int, default=1, help="of the sweeps (default: 1)")
    arguments = parser.parse_intermixed_args()
    torch.set_num_threads(arguments.threads)
    isobit.set_num_threads(arguments.threads)
    keep_freed_memory()

    title = f"{isobit.info()['target']}, {arguments.threads} thread(s)"
    print(f"{title:80}{'µs':>11}{'over the limit':>18}", *(f"{peer:>8}" for peer in PEERS))
    speedups = defaultdict(list)
    command = [arguments.program, "--sweep", str(arguments.seed), "--threads", str(arguments.threads)]
    from_c = time_all_from_c(command, *arguments.filters)
    for workload in listed(command, *arguments.filters):
        print_row(row := measure(command, workload, from_c[workload.name]))
        record("peers", {key: row[key] for key in RECORDED} | {"group": workload.sweep, "seed": arguments.seed})
        speedups[workload.sweep] += sorted(row["peers"].values())[:1]  # Some cases in 16 bits have no peer.
    for group, values in speedups.items():
        print(f"{group:24} geometric mean {statistics.geometric_mean(values):5.2f} x, worst {min(values):5.2f} x")


if __name__ == "__main__":
    main()
