"""Records what the benchmarks run on."""

import json
import os
import re
import sys
from pathlib import Path

import isobit
from timing import record

PEERS = {"onednn": "oneDNN", "pytorch": "PyTorch", "onnxruntime": "ONNX Runtime"}

packages = [json.loads(path.read_text()) for path in sorted(Path(sys.prefix, "conda-meta").glob("*.json"))]
record(
    "machine",
    {
        "processor": re.findall(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[0],
        "cores": os.cpu_count(),
        "target": isobit.info()["target"],
        "peers": [f"{PEERS[each['name']]} {each['version']}" for each in packages if each["name"] in PEERS],
    },
)
