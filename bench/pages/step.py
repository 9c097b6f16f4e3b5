"""The page of a machine's results on whole steps of PyTorch models."""

from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from pages.drawing import Row, draw_speedups, table

GROUPS = {"cells": "Decoders that loop over a cell", "listed": "Common models", "drawn": "Models drawn at random"}


def by_name(rows: list[Row], group: str) -> dict[str, dict[int, Row]]:
    """Each model's row at each scale of its batch."""
    found: dict[str, dict[int, Row]] = defaultdict(dict)
    for row in rows:
        if row["group"] == group:
            found[row["name"]][row["scale"]] = row
    return found


def section(rows: list[Row], group: str) -> str:
    models = by_name(rows, group)
    scales = sorted({scale for model in models.values() for scale in model})
    speedups = [[model[scale]["speedup"] for model in models.values()] for scale in scales]
    lines = [
        [name, model[1]["pytorch_ms"], model[1]["isobit_ms"], *(model[scale]["speedup"] for scale in scales)]
        for name, model in models.items()
    ]
    if group == "drawn":
        lines += [
            [f"**{name}**", None, None, *map(of, speedups)] for name, of in [("Mean", geometric_mean), ("Worst", min)]
        ]
    header = [
        "Model",
        "PyTorch's ms",
        "Converted ms",
        "Speed-up",
        *(f"At {scale} times the batch" for scale in scales[1:]),
    ]
    return f"## {GROUPS[group]}\n\n{table(header, lines)}\n"


def page(suites: dict[str, list[Row]], chart: str) -> str:
    machine, rows = suites["machine"][0], suites["steps"]
    name = f"{rows[0]['gpu']}, hosted by {machine['processor']}" if rows[0]["gpu"] else machine["processor"]
    sections = "\n".join(section(rows, group) for group in GROUPS)
    return f"""# PyTorch models on {name}

Beside {", ".join(machine["peers"])}, with the models of seed {rows[0]["seed"]}.
Each loss was within {max(row["loss_error"] for row in rows):.0e} of the unconverted model's, relative to it.
`bench/report.py` made this page. [The method](../benchmarks.md#pytorch-models) says how each figure is taken.

![Speed-ups]({chart})

{sections}"""


def draw(suites: dict[str, list[Row]], path: Path) -> None:
    rows = [row for row in suites["steps"] if row["scale"] == 1]
    speedups: dict[str, list[float]] = defaultdict(list)
    for row in rows:
        speedups[row["name"] if row["group"] == "listed" else GROUPS[row["group"]]].append(row["speedup"])
    draw_speedups(speedups, "A converted model's speed over its own, for a whole step", path)
