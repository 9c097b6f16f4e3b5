"""Tables and charts for the pages of results."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

Row = dict[str, Any]


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.2f}" if value < 100 else f"{value:,.0f}"
        return "–" if value is None else str(value)

    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(cell, line)) + " |" for line in lines)


def draw_speedups(groups: dict[str, list[float]], caption: str, path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "isobit"})
    figure, axes = pyplot.subplots(figsize=(8, max(3.6, 0.3 * len(groups))), layout="constrained")
    means = [geometric_mean(values) for values in groups.values()]
    labels = [
        f"{group}  {mean:.2f}×" + (f", worst {min(values):.2f}×" if len(values) > 1 else "")
        for (group, values), mean in zip(groups.items(), means, strict=True)
    ]
    axes.barh(labels, [mean - 1 for mean in means], left=1, color="#9ecae1")
    for place, values in enumerate(groups.values()):
        axes.plot(values, [place] * len(values), "o", color="#08306b", markersize=3, alpha=0.6)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlim(left=0.9 * min(1, *map(min, groups.values())))
    figure.supxlabel(caption, fontsize="medium")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})
