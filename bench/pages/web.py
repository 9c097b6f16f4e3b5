"""The page of a machine's results in browsers."""

from collections import defaultdict
from pathlib import Path

from pages.drawing import Row, draw_speedups, table


def page(suites: dict[str, list[Row]], chart: str) -> str:
    rows = (
        [row["name"], row["browser"], f"`{row['target']}`", row["web"], row["native"], row["web"] / row["native"]]
        for row in suites["web"]
    )
    return f"""# Browsers on {suites["machine"][0]["processor"]}

One frame of each model through the JavaScript package, beside the native `avx2` target called from C.
`bench/report.py` made this page. [The method](../benchmarks.md#browsers) says how each figure is taken.

![Times]({chart})

{table(["Model", "Browser", "Target", "µs", "Native µs", "Times the native time"], rows)}
"""


def draw(suites: dict[str, list[Row]], path: Path) -> None:
    ratios: dict[str, list[float]] = defaultdict(list)
    for row in suites["web"]:
        ratios[f"{row['browser']}, {row['target']}"].append(row["native"] / row["web"])
    draw_speedups(ratios, "Speed in a browser over that of native AVX2, on the frame models", path)
