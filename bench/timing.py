"""Timing calls against each other. A machine's speed drifts, so they take turns, and ratios are taken in each round."""

import ctypes
import json
import os
import platform
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

Work = Callable[[], Any]
SECONDS_A_TURN = 0.01
SECONDS_TO_WARM_UP = 0.1


def seconds(work: Work, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - start) / calls


def calls_a_turn(work: Work, pause: float) -> int:
    """From the fastest call of a warm-up: the first ones wait for threads to start, and would make turns too short."""
    times = [seconds(work, 1)]
    end = time.perf_counter() + SECONDS_TO_WARM_UP
    while len(times) < 2 or time.perf_counter() < end:
        times.append(seconds(work, 1))
    time.sleep(pause)
    return 1 + int(SECONDS_A_TURN / min(times))


def time_calls(works: Sequence[Work], rounds: int, pauses: Sequence[float] | None = None) -> list[list[float]]:
    """Each work's seconds a call in each round. A pause after its turn lets its threads stop spinning."""

    def turn(work: Work, calls: int, pause: float) -> float:
        if calls > 1:
            work()  # Wins back the cache.
        taken = seconds(work, calls)
        time.sleep(pause)
        return taken

    pauses = pauses or [0] * len(works)
    counts = list(map(calls_a_turn, works, pauses))
    turns = [list(map(turn, works, counts, pauses)) for _ in range(rounds)]
    return [list(times) for times in zip(*turns, strict=True)]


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
