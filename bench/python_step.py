"""Times one recurrent step from Python, beside the same step from C, on one thread.

python bench/python_step.py build/release/isobit
"""

import argparse
import statistics
from functools import partial

import torch

import isobit
from timing import median_times, record
from workloads import Workload, listed, time_from_c

ROUNDS = 5


def measure(command: list[str], step: Workload) -> None:
    cell, inputs = step.kind.upper(), step.shape[-1]
    net = getattr(isobit, cell).from_torch(getattr(torch.nn, cell)(inputs, step.units).state_dict())
    x, rounds = torch.randn(step.shape), []
    works = [partial(net, each, net(each)[1]) for each in (x.numpy(), x)]
    for _ in range(ROUNDS):
        base = time_from_c(command, step)["microseconds"]
        rounds.append((base, *(time - base for time in median_times(works, ROUNDS))))
    base, with_arrays, with_tensors = map(statistics.median, zip(*rounds, strict=True))
    name = f"{cell} I{inputs} H{step.units}"
    print(f"{name:16}{base:8.2f}{with_arrays:12.2f}{with_tensors:14.2f}")
    record("python", {"name": name, "c": base, "numpy": with_arrays, "torch": with_tensors})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", help="the isobit command, built from the same source as the package")
    command = [parser.parse_args().command, "bench"]
    isobit.set_num_threads(1)
    print(f"{'µs a step':16}{'C':>8}{'NumPy adds':>12}{'PyTorch adds':>14}")
    for step in listed(command, "recurrent step B1 f32"):
        if step.units <= 128 and not step.planned:  # In a larger one, Python's share is lost in the noise.
            measure(command, step)


if __name__ == "__main__":
    main()
