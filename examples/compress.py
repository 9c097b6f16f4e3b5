"""Compresses a file with a small LSTM on a GPU, all at once, and restores it on a CPU, a byte at a time.

    python examples/compress.py pack book.txt book.npz
    python examples/compress.py unpack book.npz restored.txt
    python examples/compress.py demo book.txt

An entropy coder must be given exactly the same probabilities on both sides. One bit of difference garbles the rest of
the file. `pack` learns a model of the file, stores it in the archive, and uses a GPU if there is one. `unpack` needs
neither a GPU nor PyTorch. `demo` does both and compares, and unpacks on the portable CPU target.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import constriction
import numpy as np
from numpy.typing import NDArray

import isobit

BYTES, FEATURES, UNITS = 256, 16, 48
START = 0  # Stands before the first byte.
CHUNK = 1 << 16  # Bytes that are predicted in one call, which bounds the memory for their probabilities.
CATEGORICAL = constriction.stream.model.Categorical(perfect=False)  # It normalises each row itself.

Weights = dict[str, NDArray[np.float16]]


class Predictor:
    """Scores each possible next byte. A sigmoid stands in for the softmax, whose exp would not be Isobit's."""

    def __init__(self, weights: Mapping[str, Any]) -> None:
        lstm = {name.removeprefix("lstm."): array for name, array in weights.items() if name.startswith("lstm.")}
        self.embedding = weights["embedding.weight"]
        self.lstm = isobit.LSTM.from_torch(lstm, "f32")
        self.head = isobit.Linear(weights["head.weight"], weights["head.bias"], activation="sigmoid")
        self.state: Any = None

    def __call__(self, previous: Any) -> Any:
        y, self.state = self.lstm(self.embedding[previous], self.state)
        return self.head(y)


def learn(data: NDArray[np.int64], steps: int, device: str) -> Weights:
    import torch
    from torch import nn

    import isobit.torch

    torch.manual_seed(0)
    layers = {
        "embedding": nn.Embedding(BYTES, FEATURES),
        "lstm": nn.LSTM(FEATURES, UNITS),
        "head": nn.Linear(UNITS, BYTES),
    }
    nn.init.constant_(layers["head"].get_parameter("bias"), -5)  # Where a sigmoid is still like an exp.
    model = isobit.torch.convert(nn.ModuleDict(layers).to(device))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
    pieces = torch.from_numpy(data).to(device).unfold(0, min(len(data), 65), 1)
    for _ in range(steps if len(data) > 1 else 0):
        chosen = pieces[torch.randint(len(pieces), (32,))].T
        scores = model["head"](model["lstm"](model["embedding"](chosen[:-1]))[0])
        optimiser.zero_grad()
        nn.functional.cross_entropy(nn.functional.logsigmoid(scores).flatten(0, 1), chosen[1:].flatten()).backward()
        optimiser.step()
    return {name: tensor.cpu().half().numpy() for name, tensor in model.state_dict().items()}


def pack(content: bytes, archive: Path, steps: int) -> None:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    data = np.array([START, *content], np.int64)
    weights = learn(data, steps, device)
    predict = Predictor({name: torch.from_numpy(array).to(device).float() for name, array in weights.items()})
    encoder = constriction.stream.queue.RangeEncoder()
    for first in range(0, len(content), CHUNK):
        chunk = data[first : first + CHUNK + 1]
        scores = predict(torch.from_numpy(chunk[:-1]).to(device))
        encoder.encode(chunk[1:].astype(np.int32), CATEGORICAL, scores.cpu().numpy())
    code = encoder.get_compressed()
    with archive.open("wb") as file:
        np.savez(file, allow_pickle=False, code=code, length=len(content), checksum=zlib.crc32(content), **weights)
    model_bytes = sum(array.nbytes for array in weights.values())
    print(f"On {device}: {len(content):,} bytes became {code.nbytes:,}, and a model of {model_bytes:,}.")


def unpack(archive: Path) -> bytes:
    with np.load(archive) as stored:
        predict = Predictor({name: array.astype(np.float32) for name, array in stored.items() if "." in name})
        decoder = constriction.stream.queue.RangeDecoder(stored["code"])
        length, checksum = int(stored["length"]), int(stored["checksum"])
    content, latest = bytearray(), np.array([START])
    for _ in range(length):
        latest = decoder.decode(CATEGORICAL, predict(latest))
        content.append(latest[0])
    if zlib.crc32(content) != checksum:
        raise ValueError("its checksum is wrong")
    return bytes(content)


def demo(content: bytes, steps: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        archive, restored = Path(folder, "archive.npz"), Path(folder, "restored")
        pack(content, archive, steps)
        subprocess.run(
            [sys.executable, __file__, "unpack", archive, restored],
            env=os.environ | {"ISOBIT_TARGET": "portable"},
            check=True,
        )
        if restored.read_bytes() != content:
            raise SystemExit("error: the restored file differs")
    print("The portable CPU target restored every byte.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["pack", "unpack", "demo"])
    parser.add_argument("source", type=Path)
    parser.add_argument("destination", type=Path, nargs="?")
    parser.add_argument("--steps", type=int, default=300, help="of training (default: 300)")
    given = parser.parse_args()
    if (given.destination is None) != (given.action == "demo"):
        parser.error("pack and unpack take a destination, and demo takes none")
    try:
        if given.action == "pack":
            pack(given.source.read_bytes(), given.destination, given.steps)
        elif given.action == "unpack":
            given.destination.write_bytes(unpack(given.source))
        else:
            demo(given.source.read_bytes(), given.steps)
    except (OSError, ValueError, KeyError, AssertionError) as error:  # The coder asserts that its input is valid.
        raise SystemExit(f"error: cannot {given.action} {given.source}: {error}") from error


if __name__ == "__main__":
    main()
