"""Times trained models beside ONNX Runtime, tract and OpenVINO, each called from Python in the same way.

    python bench/whole_models.py --threads 2 pyannote ResNet

Each peer's column is its time over Isobit's. A peer that cannot run a model, or gets another result, is left out.
"""

import argparse
import statistics
import sys
from collections.abc import Sequence

import numpy as np

from models import JOBS, MODELS
from peers.models import PEERS, Call, in_isobit
from timing import keep_freed_memory, median_ratio, record, time_calls


def in_turn(calls: Sequence[Call]) -> Call:
    return lambda: [y for call in calls for y in call()]


def error_of(call: Call, expected: Call) -> float:
    pairs = zip(call(), expected(), strict=True)
    return max(float(np.abs(y - wanted).max() / np.abs(wanted).max()) for y, wanted in pairs)


def calls_of(job: str, threads: int) -> dict[str, Call]:
    files = [(MODELS[name].fetch(), MODELS[name].feeds(), threads) for name in JOBS[job].files]
    calls = {"Isobit": in_turn([in_isobit(*file) for file in files])}
    for peer, load in PEERS.items():
        try:
            call = in_turn([load(*file) for file in files])
            error = error_of(call, calls["Isobit"])
        except Exception as failure:  # Each has exceptions of its own.
            print(f"{peer} cannot run {job}: {str(failure).strip()[:100]!r}", file=sys.stderr)
            continue
        if error <= (0.1 if "int8" in job else 1e-3):
            calls[peer] = call
        else:
            print(f"{peer} differs by {error:.1e} on {job}", file=sys.stderr)
    return calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("filters", nargs="*", default=[""], help="parts of the models' names")
    parser.add_argument("--threads", type=int, default=1, help="for every runtime (default: 1)")
    parser.add_argument("--rounds", type=int, default=15, help="the turns of each runtime (default: 15)")
    arguments = parser.parse_args()
    keep_freed_memory()
    print(f"{'':30}{'µs':>11}", *(f"{peer:>9}" for peer in PEERS))
    for job in (job for job in JOBS if any(part in job for part in arguments.filters)):
        calls = calls_of(job, arguments.threads)
        ours, *theirs = time_calls(list(calls.values()), arguments.rounds, threaded=arguments.threads > 1)
        peers = {peer: median_ratio(times, ours) for peer, times in zip(list(calls)[1:], theirs, strict=True)}
        microseconds = statistics.median(ours) * 1e6
        print(f"{job:30}{microseconds:11.1f}", *(f"{peers.get(peer, np.nan):9.2f}" for peer in PEERS), flush=True)
        row = {"name": job, "group": JOBS[job].kind, "threads": arguments.threads, "microseconds": microseconds}
        record("models", row | {"peers": peers})


if __name__ == "__main__":
    main()
