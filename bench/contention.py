"""Times LSTMs on default threads over their time on one thread: alone, in two processes at once, and oversubscribed.

taskset -c 0,1 python bench/contention.py [--torch]
"""

import argparse
import multiprocessing
import os
import time

import numpy as np

import isobit

SHAPES = [(1, 1, 512), (100, 1, 256), (50, 16, 256), (50, 64, 128)]  # Steps, batch and units.
SECONDS = 0.5


def mean_time(network, x):
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < SECONDS:
        network(x)
        calls += 1
    return elapsed / calls


def measure(on_tensors, together, results):
    convert = __import__("torch").from_numpy if on_tensors else np.asarray
    rng, default, ratios = np.random.default_rng(0), isobit.info()["threads"], []
    for steps, batch, units in SHAPES:
        weight = rng.standard_normal((4 * units, units), np.float32) / units
        network = isobit.LSTM.from_torch({"weight_ih_l0": weight, "weight_hh_l0": weight})
        x, times = convert(rng.standard_normal((steps, batch, units), np.float32)), []
        for threads in 1, default:
            isobit.set_num_threads(threads)
            together.wait()
            times.append(mean_time(network, x))
        ratios.append(times[1] / times[0])
    results.put(ratios)


def worst_ratios(processes, on_tensors):
    spawn = multiprocessing.get_context("spawn")
    together, results = spawn.Barrier(processes), spawn.Queue()
    for _ in range(processes):
        spawn.Process(target=measure, args=(on_tensors, together, results)).start()
    return np.max([results.get() for _ in range(processes)], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--torch", action="store_true", help="call on tensors, and so on PyTorch's threads")
    on_tensors = parser.parse_args().torch

    def report(name, processes):
        print(f"{name:20}", *(f"{ratio:14.2f}" for ratio in worst_ratios(processes, on_tensors)), flush=True)

    print(" " * 20, *(f"T{steps} B{batch} H{units}".rjust(14) for steps, batch, units in SHAPES))
    report("alone", 1)
    report("two processes", 2)
    os.environ["OMP_NUM_THREADS"] = "64"
    report("OMP_NUM_THREADS=64", 1)


if __name__ == "__main__":
    main()
