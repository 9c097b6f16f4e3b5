"""Times one recurrent step from Python, beside the same step from C, on one thread.

python bench/python_step.py build/isobit
"""

import argparse
import json
import statistics
import subprocess
import timeit
from typing import Any

import torch

import isobit
from timing import record

STEPS = [("LSTM", 1, 32), ("GRU", 8, 16), ("LSTM", 128, 128)]  # Cell, inputs, units.
ROUNDS, CALLS = 5, 2000


def from_c(command: str, cell: str, inputs: int, units: int) -> float:
    words = f"step {cell.lower()} B1 I{inputs} H{units} f32"
    return float(json.loads(subprocess.check_output([command, "bench", "--json", words]))["microseconds"])


def from_python(net: Any, x: Any) -> float:
    timer = timeit.Timer("net(x, state)", globals={"net": net, "x": x, "state": net(x)[1]})
    return statistics.median(timer.repeat(ROUNDS, CALLS)) / CALLS * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", help="the isobit command, built from the same source as the package")
    command = parser.parse_args().command
    isobit.set_num_threads(1)
    print(f"{'µs a step':16}{'C':>8}{'NumPy adds':>12}{'PyTorch adds':>14}")
    for cell, inputs, units in STEPS:
        net = getattr(isobit, cell).from_torch(getattr(torch.nn, cell)(inputs, units).state_dict())
        x, rounds = torch.randn(1, 1, inputs), []
        for _ in range(ROUNDS):
            base = from_c(command, cell, inputs, units)
            rounds.append((base, from_python(net, x.numpy()) - base, from_python(net, x) - base))
        base, with_arrays, with_tensors = map(statistics.median, zip(*rounds, strict=True))
        name = f"{cell} I{inputs} H{units}"
        print(f"{name:16}{base:8.2f}{with_arrays:12.2f}{with_tensors:14.2f}")
        record("python", {"name": name, "c": base, "numpy": with_arrays, "torch": with_tensors})


if __name__ == "__main__":
    main()
