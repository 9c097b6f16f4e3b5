"""The time and the peak memory of loading each model, beside ONNX Runtime's. Each try is a process of its own.

python bench/model_startup.py build/release/isobit
"""

import argparse
import json
import re
import statistics
import subprocess
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from models import JOBS, MODELS
from peers.models import in_isobit, in_onnx_runtime
from timing import record, seconds

RUNTIMES = {"Isobit": in_isobit, "ORT": in_onnx_runtime}
TRIES = 5


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def reset_peak_memory() -> float:
    """Returns the megabytes that are resident now."""
    Path("/proc/self/clear_refs").write_text("5")
    return megabytes("VmRSS")


def start(runtime: str, job: str) -> tuple[float, float]:
    """The milliseconds that the first result costs beyond a later one, and the megabytes that the peak has risen by."""
    files = [(MODELS[name].fetch(), MODELS[name].feeds(), 1) for name in JOBS[job].files]
    calls = []
    before = reset_peak_memory()
    loading = seconds(lambda: calls.extend(RUNTIMES[runtime](*file) for file in files), 1)
    first, later = (seconds(lambda: all(call() for call in calls), 1) for _ in range(2))
    return (loading + first - later) * 1e3, megabytes("VmHWM") - before


def runner_bytes(command: str, name: str) -> int:
    shapes = [f"--shape={port}={'x'.join(map(str, x.shape))}" for port, x in MODELS[name].feeds().items() if x.ndim]
    return int(
        json.loads(subprocess.check_output([command, "inspect", "--json", *shapes, MODELS[name].fetch()]))[
            "runner_bytes"
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", help="the `isobit` program")
    parser.add_argument("filters", nargs="*", default=[""], help="parts of the models' names")
    arguments = parser.parse_args()
    context = get_context("forkserver")
    context.set_forkserver_preload(["peers.models"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh:
        for job in (job for job in JOBS if any(part in job for part in arguments.filters)):
            files = JOBS[job].files
            row = {"name": job, "file_mb": sum(MODELS[name].fetch().stat().st_size for name in files) / 1e6}
            row["tensors_mb"] = sum(runner_bytes(arguments.command, name) for name in files) / 1e6
            tries = [[fresh.submit(start, runtime, job).result() for runtime in RUNTIMES] for _ in range(TRIES)]
            for runtime, own in zip(RUNTIMES, zip(*tries, strict=True), strict=True):
                milliseconds, peak = map(statistics.median, zip(*own, strict=True))
                row[runtime] = {"milliseconds": milliseconds, "peak_mb": peak}
            print(row, flush=True)
            record("startup", row)


if __name__ == "__main__":
    main()
