"""Makes a page and a chart of one machine's results, and writes them beside the results.

python bench/report.py docs/benchmarks/zen-5.jsonl
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from pages import cpu, gpu, model, step, web

# By a suite that only their results have.
PAGES = {"gpu": gpu, "models": model, "steps": step, "web": web}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path, help="the file that bench/run or bench/gpu_host.sh wrote")
    results = parser.parse_args().results
    suites = defaultdict(list)
    for row in map(json.loads, results.read_text().splitlines()):
        suites[row.get("suite", "alone")].append(row)
    kind = next((page for suite, page in PAGES.items() if suite in suites), cpu)
    chart = results.with_suffix(".svg")
    results.with_suffix(".md").write_text(kind.page(suites, chart.name))
    kind.draw(suites, chart)


if __name__ == "__main__":
    main()
