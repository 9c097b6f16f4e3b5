"""The page of a CPU's results."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from pages.drawing import Row, draw_speedups, table

PEERS = ["oneDNN", "PyTorch", "ORT", "f32"]
BEHIND = 0.95  # A case that is further behind is timed again, for longer, and that timing stands.
WORST_LISTED = 5


def over_fastest(row: Row) -> float | None:
    return min(row["peers"].values(), default=None) if "peers" in row else row["speedup"]


def speedups(rows: list[Row], threads: int) -> dict[str, list[float]]:
    groups = defaultdict(list)
    for row in rows:
        if row["threads"] == threads and (speedup := over_fastest(row)):
            groups[row["group"]].append(speedup)
    return groups


def summary(rows: list[Row]) -> str:
    def figures(values: list[float]) -> list[Any]:
        return [geometric_mean(values), min(values), f"{sum(value < BEHIND for value in values)} of {len(values)}"]

    one, two = speedups(rows, 1), speedups(rows, 2)
    header, lines = ["Group", "Geometric mean", "Worst", "Behind"], [[group, *figures(one[group])] for group in one]
    if not two:
        return table(header, lines)
    return table([*header, "On two threads", "Worst", "Behind"], ([*line, *figures(two[line[0]])] for line in lines))


def cases(rows: list[Row], header: Sequence[str], cells: Callable[[Row], Sequence[Any]]) -> str:
    """Each case on one thread, and then its speed-up on two if that was timed."""
    on_two = {(row["group"], row["name"]): over_fastest(row) for row in rows if row["threads"] == 2}
    if not on_two:
        return table(header, map(cells, rows))
    lines = ([*cells(row), on_two[row["group"], row["name"]]] for row in rows if row["threads"] == 1)
    return table([*header, "On two threads"], lines)


def worst_cases(rows: list[Row], threads: int) -> str:
    def cells(row: Row) -> list[Any]:
        limit = f"{row['over_limit']:.2f} × {row['limit']}"
        return [row["name"], row["microseconds"], limit, *map(row["peers"].get, PEERS)]

    groups = defaultdict(list)
    for row in rows:
        if row["threads"] == threads and (speedup := over_fastest(row)) and speedup < BEHIND:
            groups[row["group"]].append((speedup, cells(row)))
    worst = (line for group in groups.values() for _, line in sorted(group, key=itemgetter(0))[:WORST_LISTED])
    return table(["Case", "µs", "Over the limit", *PEERS], worst)


def scaling(rows: list[Row]) -> str:
    """The range for each operation and axis."""
    groups = defaultdict(list)
    for row in rows:
        groups[" ".join(row["name"].split()[:2]), row["axis"]].append(row)

    def summarise(group: list[Row]) -> list[Any]:
        times = [row["time"] for row in group]
        scratch = max(row["grown_scratch"] / max(row["scratch"], 1) for row in group)
        over_limit = max(row["over_limit"] for row in group)
        return [min(times), max(times), over_limit, scratch, max(row["grown_scratch"] for row in group) / 1e6]

    header = ["Cases", "Ten times the", "Time, least", "Time, most", "Time over the limit, most"]
    header += ["Scratch, most", "Largest scratch, MB"]
    return table(header, ([*key, *summarise(group)] for key, group in groups.items()))


def page(suites: dict[str, list[Row]], chart: str) -> str:
    machine, peers, torch, bf16 = suites["machine"][0], suites["peers"], suites["torch"], suites["bf16"]
    headline = geometric_mean(row["speedup"] for row in bf16 if row["headline"])
    worst_on_two = f"\nAnd on two threads:\n\n{worst_cases(peers, 2)}\n" if speedups(peers, 2) else ""

    def columns(suite: str, *keys: str) -> Iterable[Sequence[Any]]:
        return map(itemgetter("name", *keys), suites[suite])

    return f"""# {machine["processor"]}

{machine["cores"]} cores, on the `{machine["target"]}` target, beside {", ".join(machine["peers"])}.
`bench/report.py` made this page. [The method](../benchmarks.md) says how each figure is taken.

## The sweeps, against the fastest peer on each case

![Speed-ups]({chart})

The seed is {peers[0]["seed"]}. A case is behind if it runs at less than {BEHIND:.0%} of the peer's speed.

{summary(peers)}

These are the worst of each sweep on one thread. Each peer's column is its time over Isobit's. The results file beside
this page has every case.

{worst_cases(peers, 1)}
{worst_on_two}
## Cases without a peer

A ragged batch has lengths spread evenly from 1 to T.

{table(["Case", "µs"], columns("alone", "microseconds"))}

## `isobit.torch` against `torch.nn`

Steps are frozen.

{summary(torch)}

{cases(torch, ["Group", "Case", "µs", "Speed-up"], itemgetter("group", "name", "isobit_us", "speedup"))}

## One step

Microseconds, over 100,000 steps from C.

{table(["Case", "Median", "99.9%", "Slowest"], columns("latency", "median", "99.9%", "slowest"))}

{table(["Case", "From C", "NumPy adds", "PyTorch's tensors add"], columns("python", "c", "numpy", "torch"))}

## Ten times the work

How many times the f32 cases' time and scratch grow, on one thread. Where the data leaves a cache, a copy's time also
grows by more than ten, so the growth of the time over the limit is given too.

{scaling(suites["scaling"])}

## bfloat16 math against PyTorch

On 65,536 values. The first ten functions have a geometric mean of {headline:.2f}. The last column is the time on large,
NaN or subnormal operands, whichever is worst, over that on ordinary ones.

{table(["Function", "ns an element", "Speed-up", "Unusual"], columns("bf16", "nanoseconds", "speedup", "cliff"))}
"""


def draw(suites: dict[str, list[Row]], path: Path) -> None:
    caption = "Speed over the fastest peer, one thread: a dot a case, and their geometric mean"
    # Most blocked cases meet oneDNN's reference code, and would stretch the axis.
    draw_speedups(speedups([row for row in suites["peers"] if row["group"] != "norms-blocked"], 1), caption, path)
