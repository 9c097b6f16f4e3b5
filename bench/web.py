"""Times the frame models in browsers, against the native AVX2 target. Run `make site` first.

python bench/web.py build/release/isobit
"""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path

from selenium.webdriver.remote.webdriver import WebDriver

from browsers import BROWSERS, call, open_browser, serve
from models import JOBS, MODELS
from timing import record

TARGETS = ("wasmfma", "wasm")
ROUNDS, SECONDS = 7, 0.15
SCRIPT = "/bench/frames.js"


def inputs_of(name: str) -> dict[str, list[int] | int]:
    model = MODELS[name]
    given = {port: x for port, x in model.inputs.items() if port not in model.states}
    return {port: list(x) if isinstance(x, tuple) else x.item() for port, x in given.items()}


def time_natively(command: str, name: str) -> float:
    options = ["--device", "avx2", "--seconds", str(SECONDS), "--json"]
    for port, x in inputs_of(name).items():
        options += ["--shape", f"{port}={'x'.join(map(str, x))}"] if isinstance(x, list) else ["--value", f"{port}={x}"]
    options += [f"--state={port}={output}" for port, output in MODELS[name].states.items()]
    return float(json.loads(subprocess.check_output([command, "bench", *options, MODELS[name].fetch()]))["mean"])


def time_both(command: str, browser: WebDriver, name: str, target: str) -> tuple[float, float]:
    """They take turns, so that the machine's drift reaches both."""
    url = f"/{name}/{MODELS[name].fetch().name}"
    call(browser, SCRIPT, "prepare", url, inputs_of(name), MODELS[name].states, {"target": target})
    for _ in range(3):  # An engine optimises in the background, once it has seen what is hot.
        call(browser, SCRIPT, "time", SECONDS)
        time.sleep(0.3)
    rounds = [(time_natively(command, name), call(browser, SCRIPT, "time", SECONDS)) for _ in range(ROUNDS)]
    native, web = map(statistics.median, zip(*rounds, strict=True))
    return native, web


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", help="the native isobit")
    parser.add_argument("--browsers", nargs="+", choices=BROWSERS, default=BROWSERS)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    arguments = parser.parse_args()
    jobs = {title: job.files for title, job in JOBS.items() if job.kind == "frame"}
    folders = {name: MODELS[name].fetch().parent for names in jobs.values() for name in names}
    with serve({"bench": Path(__file__).parent, **folders}) as address:
        for kind in arguments.browsers:
            with open_browser(kind) as browser:
                browser.get(f"{address}/bench/")
                for target in arguments.targets:
                    for title, names in jobs.items():
                        times = [time_both(arguments.command, browser, name, target) for name in names]
                        native, web = map(sum, zip(*times, strict=True))
                        version = f"{kind.title()} {browser.capabilities['browserVersion'].split('.')[0]}"
                        row = {"name": title, "browser": version, "target": target, "native": native, "web": web}
                        print(
                            f"{version:14}{target:9}{title:16}{native:8.1f}{web:9.1f} µs {web / native:6.2f}",
                            flush=True,
                        )
                        record("web", row)


if __name__ == "__main__":
    main()
