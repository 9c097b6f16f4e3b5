"""The page of a GPU's results."""

import math
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from pages.drawing import Row, draw_speedups, table

Suites = dict[str, list[Row]]


def of_group(rows: list[Row], group: str) -> list[Row]:
    return [row for row in rows if row["group"] == group]


def speedups_of(row: Row) -> tuple[float, float]:
    ours, theirs, ours_training, theirs_training = row["us"]
    return theirs / ours, theirs_training / ours_training


def charted(suites: Suites) -> dict[str, list[float]]:
    groups = defaultdict(list)
    for suite in ("norm", "norm sweep"):
        for row in sorted(suites[suite], key=lambda row: row["group"]):
            groups[f"{suite}, {row['group']}"].append(row["speedup"])
    for row in suites["recurrent"]:
        for name, speedup in zip(("forward", "forward+backward"), speedups_of(row), strict=True):
            if row["group"] != "others" and not row["group"].startswith("projected"):
                groups[f"recurrent {row['group']} {name}"].append(speedup)
    for row in suites["sweep"]:
        groups[f"recurrent sweep, {row['group']}"].append(row["peer"] / row["us"])
    return groups


def recurrent_table(rows: list[Row]) -> str:
    def cells(row: Row) -> list[object]:
        forward, training = speedups_of(row)
        kind = "bf16" if row["group"] == "others" else row["group"].removeprefix("projected ")
        return [row["name"], kind, *row["us"][:2], forward, *row["us"][2:], training, row["error"]]

    header = ["Case", "Type", "Forward", "cuDNN", "Speed-up", "With backward", "cuDNN", "Speed-up", "Error"]
    return table(header, map(cells, rows))


def against_peer(rows: list[Row], *header: str) -> str:
    return table(header, ([row["name"], row["us"], row["peer"], row["peer"] / row["us"]] for row in rows))


def slowest_of_sweep(rows: list[Row]) -> str:
    slowest = sorted(rows, key=lambda row: row["peer"] / row["us"])[:10]
    return against_peer(slowest, "Case", "µs", "cuDNN", "Speed-up")


def int8_table(rows: list[Row]) -> str:
    cases = [[row["name"], row["us"], row["f16"] / row["us"], row["peer"] / row["us"]] for row in rows]
    cases.append(["Geometric mean", None, *map(geometric_mean, list(zip(*cases, strict=True))[2:])])
    return table(["int8 inference", "µs a step", "Speed over Isobit's f16", "Over cuDNN's f16"], cases)


def norm_table(rows: list[Row]) -> str:
    cases = ([row["name"], row["group"], row["us"], *row["floors"], row["speedup"]] for row in rows)
    return table(["Case", "Pass", "µs", "Isobit", "Eager", "Compiled", "Speed-up"], cases)


def norm_sweep_section(suites: Suites) -> str:
    def summary(group: str, size: str, rows: list[Row]) -> list[object]:
        over_eager = geometric_mean(row["floors"][1] / row["floors"][0] for row in rows)
        speedups = [row["speedup"] for row in rows]
        return [group, size, len(rows), over_eager, geometric_mean(speedups), sum(each < 0.95 for each in speedups)]

    def size_of(row: Row) -> str:
        return "Under 2²⁰" if math.prod(map(int, row["name"].split()[-1].split("x"))) < 1 << 20 else "2²⁰ or more"

    drawn, large = suites["norm sweep"], [(row["us"] / row["peer"], row["name"]) for row in suites["large rows"]]
    by_size = (
        summary(group, size, [row for row in of_group(drawn, group) if size_of(row) == size])
        for group in ("forward", "forward+backward")
        for size in ("Under 2²⁰", "2²⁰ or more")
    )
    header = ["Pass", "Elements", "Cases", "Speed over eager", "Over the faster peer", "More than 5% behind"]
    mean, (worst, worst_name) = geometric_mean(ratio for ratio, _ in large), max(large)
    return f"""{table(header, by_size)}

These are the slowest.

{norm_table(sorted(drawn, key=lambda row: row["speedup"])[:10])}

Forward, drawn layer and RMS norms of 32 MB or more take {mean:.2f} times as long as a copy.
The worst, {worst_name}, takes {worst:.2f} times as long."""


def opencl_section(suites: Suites) -> str:
    norms, steps = [row for row in suites["opencl"] if row["group"] != "step"], of_group(suites["opencl"], "step")

    def mean(group: str, key: str) -> float:
        return geometric_mean(row[key] / row["cuda"] for row in of_group(norms, group))

    def cudnn(row: Row, kind: str) -> float:
        name = row["name"].removeprefix("recurrent ").upper()
        return float(next(peer["us"][1] for peer in of_group(suites["recurrent"], kind) if peer["name"] == name))

    means = ([group, mean(group, "us"), mean(group, "with_host")] for group in ("forward", "forward+backward"))
    cases = ([row["name"], row["group"], row["us"], row["cuda"], row["ratio"], row["with_host"]] for row in norms)
    layers = [[row["name"], row["us"], cudnn(row, "tf32"), cudnn(row, "f32")] for row in steps]
    layers.append(["Geometric mean", *map(geometric_mean, list(zip(*layers, strict=True))[1:])])
    return f"""{table(["Time over CUDA's, geometric mean", "On the device", "With the host's time to queue"], means)}

{table(["Case", "Pass", "OpenCL, µs", "CUDA, µs", "Ratio", "OpenCL with the host, µs"], cases)}

{table(["f32 forward, µs a step", "OpenCL", "cuDNN with TF32", "cuDNN without"], layers)}"""


def page(suites: Suites, chart: str) -> str:
    machine = suites["gpu"][0]
    means = ([group, geometric_mean(values), min(values)] for group, values in charted(suites).items())
    memory = ([row["name"], row["megabytes"], row["us"]] for row in suites["memory"])
    behind = sum(row["peer"] / row["us"] < 0.95 for row in suites["sweep"])
    return f"""# {machine["name"]}

Beside PyTorch {machine["torch"]} and cuDNN {machine["cudnn"]}.
`bench/report.py` made this page. [The method](../benchmarks.md) says how each figure is taken.

![Speed-ups]({chart})

{table(["Group", "Geometric mean", "Worst"], means)}

## Recurrent layers

Microseconds a step. P is the size of a projection.
The error is the distance from float64 over cuDNN's, for whichever of y and the gradients is worst.

{recurrent_table(suites["recurrent"])}

{int8_table(suites["int8"])}

{table(["Training in bf16", "Peak MB", "µs a step"], memory)}

## Recurrent inference on drawn shapes

With seed {suites["sweep seed"][0]["seed"]}, {behind} of the {len(suites["sweep"])} cases are more than 5% behind cuDNN.
These are the slowest.

{slowest_of_sweep(suites["sweep"])}

## Norms

The middle three columns are times over the floor: a copy of the same bytes, or 2.5 copies with backward.

{norm_table(suites["norm"])}

## Norms on drawn shapes

{norm_sweep_section(suites)}

## Eager calls

Wall time. The norms are of 8x4096.

{against_peer(suites["eager"], "Call", "µs", "PyTorch", "Speed-up")}

## bfloat16 math

{table(["Function, on 2²⁶ values", "Time over a copy"], ([row["name"], row["over_copy"]] for row in suites["math"]))}

## OpenCL

{opencl_section(suites)}
"""


def draw(suites: Suites, path: Path) -> None:
    draw_speedups(charted(suites), "Speed over the fastest peer: a dot a case, and their geometric mean", path)
