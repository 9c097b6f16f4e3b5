"""The workloads of `isobit bench`, which are listed or drawn in tools/bench."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Workload:
    name: str
    family: str  # "norm", "linear", "recurrent" or "math".
    kind: str  # Which norm, cell or function.
    type: str  # Of a layer's weights, or else of x.
    backward: bool
    shape: list[int]  # Of x.
    channels_last: bool

    groups: int = 0
    window: int = 0
    training: bool = False

    units: int = 0  # The outputs of a linear layer, or of one direction of a recurrent one.
    directions: int = 1
    ragged: bool = False
    sweep: str = ""

    @property
    def group(self) -> str:
        """Of a listed recurrent workload: "step", "sequence", "batch" or "extra"."""
        return self.name.split()[1]

    @property
    def planned(self) -> bool:
        return "planned" in self.name.split()


def _rows(command: Sequence[str], *arguments: str) -> list[dict[str, Any]]:
    lines = subprocess.check_output([*command, "--json", *arguments], text=True).splitlines()
    return list(map(json.loads, lines))


def listed(command: Sequence[str], *filters: str) -> list[Workload]:
    """`command` runs `isobit bench` or `versus_onednn`."""
    return [Workload(**row) for row in _rows(command, "--list", *filters)]


def time_all_from_c(command: Sequence[str], *filters: str) -> dict[str, dict[str, Any]]:
    return {row["name"]: row for row in _rows(command, *filters)}


def time_from_c(command: Sequence[str], workload: Workload) -> dict[str, Any]:
    return time_all_from_c(command, workload.name)[workload.name]
