"""The command line: `python -m isobit compare MODEL`."""

import argparse
from pathlib import Path
from typing import get_args

from isobit import _compare
from isobit._types import Precision


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def setting(text: str) -> tuple[str, list[int]]:
    name, _, numbers = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} has no name; expected NAME=NUMBERS")
    return name, [int(number) for number in numbers.replace("x", ",").split(",") if number]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m isobit")
    summary = "Sets a model's results and speed beside ONNX Runtime's. The exit status is 1 if the results differ."
    add = parser.add_subparsers(required=True).add_parser("compare", help=summary, description=summary).add_argument
    add("model", type=Path, help="an ONNX file")
    add("--inputs", type=Path, metavar="FILE.npz", help="arrays by name, from numpy.savez (default: random ones)")
    repeated = {"type": setting, "action": "append", "default": []}
    for option, metavar, meaning in [
        ("--shape", "NAME=SIZES", "an input's shape, as in audio=1x576, or the size of a named axis (default: 1)"),
        ("--value", "INPUT=N", "fills an input with an integer, such as a sample rate"),
    ]:
        add(option, metavar=metavar, help=meaning, **repeated)  # type: ignore[arg-type]
    add("--precision", choices=get_args(Precision), default="f32", help="how Isobit stores the weights")
    add("--threads", type=positive, default=1, help="for each runtime (default: 1)")
    add("--seconds", type=float, default=2, help="how long to time the two for (default: 2)")
    add("--tolerance", type=float, help="relative to an output's largest value (default: 1e-4 in f32)")
    return parser


def main(words: list[str] | None = None) -> int:
    parser = make_parser()
    given = parser.parse_args(words)
    try:
        choices = _compare.InputChoices(given.inputs, dict(given.shape), dict(given.value))
        agree = _compare.compare(given.model, choices, given.precision, given.threads, given.seconds, given.tolerance)
    except (ImportError, MemoryError, OSError, TypeError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")
    return 0 if agree else 1


if __name__ == "__main__":
    raise SystemExit(main())
