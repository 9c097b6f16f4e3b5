"""Records what the benchmarks run on. The arguments are the peers' packages."""

import json
import os
import re
import sys
from importlib.metadata import version
from pathlib import Path

import isobit
from timing import record

PEERS = {"onednn": "oneDNN", "torch": "PyTorch", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}


def version_of(package: str) -> str:
    """oneDNN is no Python package, but conda has a record of it."""
    if package != "onednn":
        return version(package)
    return str(json.loads(next(Path(sys.prefix, "conda-meta").glob("onednn-[0-9]*.json")).read_text())["version"])


record(
    "machine",
    {
        "processor": re.findall(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[0],
        "cores": os.cpu_count(),
        "target": isobit.info()["target"],
        "peers": [f"{PEERS.get(package, package)} {version_of(package)}" for package in sys.argv[1:]],
    },
)
