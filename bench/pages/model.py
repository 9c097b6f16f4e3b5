"""The page of a CPU's results on whole models."""

from pathlib import Path
from typing import Any

from pages.cpu import cases, summary
from pages.drawing import Row, draw_speedups, table

PEERS = ["ORT", "tract", "OpenVINO"]


def startup(rows: list[Row]) -> str:
    def cells(row: Row) -> list[Any]:
        runtimes = [row[runtime][figure] for figure in ("milliseconds", "peak_mb") for runtime in ("Isobit", "ORT")]
        return [row["name"], *runtimes, row["file_mb"], row["tensors_mb"]]

    return table(["Model", "ms", "ORT's ms", "Peak MB", "ORT's peak MB", "File MB", "Runner MB"], map(cells, rows))


def precision(rows: list[Row]) -> str:
    def cells(row: Row) -> list[Any]:
        errors = [f"{row[key]:.1e}" if row[key] else None for key in ("worst_recording", "worst_value")]
        flipped = f"{row['flipped']} of {row['frames']}" if "flipped" in row and row["precision"] != "f32" else None
        return [row["name"], row["precision"], row["microseconds"], *errors, flipped]

    return table(["Model", "Weights", "µs a frame", "Recording", "Output", "Changed decisions"], map(cells, rows))


def growth(rows: list[Row]) -> str:
    def cells(row: Row) -> list[Any]:
        pairs = zip(row["usual"], row["tenfold"], strict=True)
        return [row["name"], row["size"], *(cell for usual, tenfold in pairs for cell in (usual, tenfold / usual))]

    return f"""
## Ten times the size

Each figure is for the size that is given. The column after it is how many times it grows at ten times that size. With
ten times the nodes, the weights go from under 7 MB to over 40 MB, which is more than a cache may hold.

{table(["Model", "Size", "First result, ms", "×", "A later run, ms", "×", "Peak MB", "×"], map(cells, rows))}
"""


def page(suites: dict[str, list[Row]], chart: str) -> str:
    machine, models = suites["machine"][0], suites["models"]
    streams = ([row["name"], row["count"], row["microseconds"], f"{row['of_peak']:.0%}"] for row in suites["streams"])
    long_runs = ([row["name"], f"{row['frames']:,}", row["growth_kb"], row["silence"]] for row in suites["long run"])
    return f"""# Whole models on {machine["processor"]}

{machine["cores"]} cores, on the `{machine["target"]}` target, beside {", ".join(machine["peers"])}.
`bench/report.py` made this page. [The method](../benchmarks.md#whole-models) says how each figure is taken.

## Against the fastest peer

![Speed-ups]({chart})

{summary(models)}

Each peer's column is its time over Isobit's, and the last is the fastest peer's. A dash is a peer that cannot run the
model.

{cases(models, ["Model", "µs", *PEERS], lambda row: [row["name"], row["microseconds"], *map(row["peers"].get, PEERS)])}

## Loading

The last column is the runner's block, with its tensors and scratch.

{startup(suites["startup"])}

## Precision of the weights

On ten recordings of speech, against f32. The first error is that of the worst recording, in relative norm. The second
is that of the worst single output, over the largest output. A decision is whether Silero's probability exceeds 0.5.

{precision(suites["precision"])}

## Many streams in one call

{table(["Model", "Streams", "µs for each", "Of the fma peak"], streams)}

## A long stream

{table(["Model", "Frames", "Growth of memory, KB", "Time on silence over that on speech"], long_runs)}
{growth(suites["growth"]) if "growth" in suites else ""}"""


def draw(suites: dict[str, list[Row]], path: Path) -> None:
    rows = [row for row in suites["models"] if row["threads"] == 1 and row["group"] in ("frame", "clip")]
    speedups = {f"{row['name']}, one {row['group']}": [min(row["peers"].values())] for row in rows}
    draw_speedups(speedups, "Speed over the fastest of ONNX Runtime, tract and OpenVINO, one thread", path)
