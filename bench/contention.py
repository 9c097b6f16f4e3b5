"""Times LSTMs on default threads over their time on one thread: alone, in two processes at once, and oversubscribed.

taskset -c 0,1 python bench/contention.py build/release/isobit [--torch]
"""

import argparse
import multiprocessing
import os
import statistics
from functools import partial

import numpy as np

import isobit
from timing import each_call
from workloads import listed

SECONDS = 0.5


def measure(workloads, on_tensors, together, results):
    convert = __import__("torch").from_numpy if on_tensors else np.asarray
    rng, default, ratios = np.random.default_rng(0), isobit.info()["threads"], []
    for workload in workloads:
        units, inputs = workload.units, workload.shape[-1]
        weights = {
            name: rng.standard_normal((4 * units, width), np.float32) / width
            for name, width in [("weight_ih_l0", inputs), ("weight_hh_l0", units)]
        }
        work = partial(isobit.LSTM.from_torch(weights), convert(rng.standard_normal(workload.shape, np.float32)))
        times = []
        for threads in 1, default:
            isobit.set_num_threads(threads)
            together.wait()
            times.append(statistics.mean(each_call(work, SECONDS)))  # A median would hide the stalls.
        ratios.append(times[1] / times[0])
    results.put(ratios)


def worst_ratios(workloads, processes, on_tensors):
    spawn = multiprocessing.get_context("spawn")
    together, results = spawn.Barrier(processes), spawn.Queue()
    for _ in range(processes):
        spawn.Process(target=measure, args=(workloads, on_tensors, together, results)).start()
    return np.max([results.get() for _ in range(processes)], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", help="the isobit command, which lists the workloads")
    parser.add_argument("--torch", action="store_true", help="call on tensors, and so on PyTorch's threads")
    arguments = parser.parse_args()
    lstms = listed([arguments.command, "bench"], "lstm f32 forward")
    workloads = [each for each in lstms if each.units >= 256 and not each.planned]  # Smaller ones use one thread.

    def report(name, processes):
        ratios = worst_ratios(workloads, processes, arguments.torch)
        print(f"{name:20}", *(f"{ratio:14.2f}" for ratio in ratios), flush=True)

    print(" " * 20, *(f"T{each.shape[0]} B{each.shape[1]} H{each.units}".rjust(14) for each in workloads))
    report("alone", 1)
    report("two processes", 2)
    os.environ["OMP_NUM_THREADS"] = "64"
    report("OMP_NUM_THREADS=64", 1)


if __name__ == "__main__":
    main()
