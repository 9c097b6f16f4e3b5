"""The timer of every Python benchmark. A machine's speed drifts, so the calls that are compared take turns."""

import contextlib
import ctypes
import json
import os
import platform
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

Work = Callable[[], Any]
SECONDS_PER_TURN = 0.01
WARM_UP_TURNS = 5
LONGEST_SPIN_SECONDS = 10


def seconds(work: Work, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - start) / calls


def each_call(work: Work, duration: float) -> list[float]:
    """The seconds of each of as many calls as fit in `duration`, and of two at least."""
    times = [seconds(work, 1)]
    end = time.perf_counter() + duration
    while len(times) < 2 or time.perf_counter() < end:
        times.append(seconds(work, 1))
    return times


def other_threads() -> set[int]:
    return set(map(int, os.listdir("/proc/self/task"))) - {threading.get_native_id()}


def is_running(thread: int) -> bool:
    try:
        return "State:\tR" in Path(f"/proc/self/task/{thread}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def wait_for_idle_threads() -> None:
    """A library's threads spin for a while after its last call, and would take a core from the next library.

    The process's clock would miss them, since Linux adds a running thread's time to it only at the scheduler's ticks.
    """
    deadline = time.perf_counter() + LONGEST_SPIN_SECONDS
    while any(map(is_running, other_threads())):
        if time.perf_counter() > deadline:
            raise RuntimeError("A library's idle threads never stop spinning. Is OMP_WAIT_POLICY set?")
        time.sleep(0.001)


@contextlib.contextmanager
def own_processor() -> Iterator[None]:
    """Keeps every other thread off the caller's processor, where Linux often wakes a worker after a pause."""
    allowed = os.sched_getaffinity(0)

    def place(callers: set[int], others: set[int]) -> None:
        os.sched_setaffinity(0, callers)
        for thread in other_threads():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread, others)

    place({min(allowed)}, allowed - {min(allowed)})
    try:
        yield
    finally:
        place(allowed, allowed)


def time_calls(
    works: Sequence[Work], rounds: int, threaded: bool = False, turn: float = SECONDS_PER_TURN
) -> list[list[float]]:
    """Each work's seconds a call in each round."""

    def calls_per_turn(work: Work) -> int:
        """From the fastest call of a warm-up: the first ones wait for threads to start."""
        if threaded:
            wait_for_idle_threads()
        return 1 + int(turn / min(each_call(work, WARM_UP_TURNS * turn)))

    def take_turn(work: Work, calls: int) -> float:
        if threaded:
            wait_for_idle_threads()
        if calls > 1:
            work()  # Refills the cache after the other calls, and wakes the threads.
        return seconds(work, calls)

    counts = list(map(calls_per_turn, works))
    with own_processor() if threaded else contextlib.nullcontext():
        turns = [list(map(take_turn, works, counts)) for _ in range(rounds)]
    return [list(times) for times in zip(*turns, strict=True)]


def time_together(works: Sequence[Work], calls: int) -> list[float]:
    """Each work's processor seconds a call, when they share one processor.

    The scheduler then has them take turns every few milliseconds, where a single call outlasts the machine's drift.
    """
    processor = {min(os.sched_getaffinity(0))}

    def take_turns(work: Work) -> float:
        os.sched_setaffinity(0, processor)
        start = time.thread_time()
        for _ in range(calls):
            work()
        return (time.thread_time() - start) / calls

    with ThreadPoolExecutor(len(works)) as pool:
        return list(pool.map(take_turns, works))


def median_times(works: Sequence[Work], rounds: int) -> list[float]:
    """Each work's microseconds a call."""
    return [statistics.median(times) * 1e6 for times in time_calls(works, rounds)]


def time_graphs(works: Sequence[Work], rounds: int, cold_cache: bool = False) -> list[float]:
    """Each work's microseconds as a CUDA graph, by the device's clock."""
    import torch

    graphs = [torch.cuda.CUDAGraph() for _ in works]
    larger_than_cache = torch.empty(1 << 28, device="cuda") if cold_cache else None
    results = []  # Kept, so that each call writes memory of its own.
    for graph, work in zip(graphs, works, strict=True):
        work()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            results.append(work())

    def replay(graph: torch.cuda.CUDAGraph) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()  # The rest is queued while this runs.
        if larger_than_cache is not None:
            larger_than_cache.sum()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1000

    turns = [[replay(graph) for graph in graphs] for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def median_ratio(times: Sequence[float], base: Sequence[float]) -> float:
    return statistics.median(one / other for one, other in zip(times, base, strict=True))


def keep_freed_memory() -> None:
    """Otherwise glibc unmaps some large results and not others, and their page faults outweigh a norm five to one."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings = -1, -4  # As in malloc.h.
        for option, value in [(trim_threshold, 2**31 - 1), (most_mappings, 0)]:
            ctypes.CDLL(None).mallopt(option, value)


def record(suite: str, row: dict[str, Any]) -> None:
    """Adds a line to the file that bench/run has named, for bench/report.py."""
    if path := os.environ.get("ISOBIT_RESULTS"):
        rounded = json.loads(json.dumps({"suite": suite} | row), parse_float=lambda text: float(f"{float(text):.4g}"))
        with open(path, "a") as results:
            print(json.dumps(rounded), file=results)
