"""Times recurrent inference on a CUDA device against cuDNN's, on shapes that are drawn from a seed.

    python bench/gpu_sweep.py [SEED]

Sizes are spread evenly on a log scale, and are as often odd as round. A case that is too large is drawn again. Each
result is checked against cuDNN's, and timed as in gpu_recurrent.py.
"""

import random
import statistics
import sys
from functools import partial

import torch

import isobit
from gpu_recurrent import BOUNDS, Case, draw, infer, time_cold
from timing import record

CASES = 100
MOST_MULTIPLY_ADDS, MOST_ELEMENTS = 1 << 36, 1 << 25
GATES = {"RNN": 1, "LSTM": 4, "GRU": 3}
GROUPS = {"f32": ["f32"], "tensor cores": ["f16", "bf16", "tf32"]}


def draw_size(rng: random.Random, most: int) -> int:
    """A round size has at most two bits set, next to each other, like 64 and 96."""
    size = int((most + 1) ** rng.random())
    unit = max(1 << size.bit_length() >> 2, 1)
    return min(size | 1 if rng.random() < 0.5 else round(size / unit) * unit, most)


def draw_shape(rng: random.Random) -> tuple[Case, int, bool]:
    """A case, its inputs, and whether it has both directions."""
    while True:
        case = Case(rng.choice(list(GATES)), draw_size(rng, 2048), draw_size(rng, 4096), draw_size(rng, 2000))
        inputs, both = draw_size(rng, 2048), rng.random() < 0.25
        elements = case.steps * case.batch * (1 + both) * (inputs + case.units)
        if elements <= MOST_ELEMENTS and elements * GATES[case.cell] * case.units <= MOST_MULTIPLY_ADDS:
            return case, inputs, both


def time_case(group: str, rng: random.Random) -> float:
    (case, inputs, both), kind = draw_shape(rng), rng.choice(GROUPS[group])
    name = f"{case} I{inputs}{' both ways' if both else ''}, {kind}"
    module, x, _ = draw(case, kind, inputs, bidirectional=both)
    works = [partial(infer, each, x) for each in (getattr(isobit, case.cell).from_torch(module, kind), module)]
    found, expected = (work().float() for work in works)
    # Weights are drawn for the units, so sums and their errors grow with the inputs to each.
    if not (found - expected).norm() <= 4 * BOUNDS[kind] * max(inputs / case.units, 1) ** 0.5 * expected.norm():
        sys.exit(f"{name} differs from cuDNN's result")
    ours, theirs = time_cold(works)
    print(f"{name:52}{ours:10.1f}{theirs:10.1f}{theirs / ours:7.2f}x")
    record("sweep", {"group": group, "name": name, "us": ours, "peer": theirs})
    return theirs / ours


def main() -> None:
    seed = int(sys.argv[1]) if sys.argv[1:] else 1
    torch.backends.cudnn.CUDNN_TENSOR_DTYPES.add(torch.bfloat16)
    record("sweep seed", {"seed": seed})
    with torch.cuda.stream(torch.cuda.Stream()):  # The default stream cannot be captured.
        for group in GROUPS:
            rng = random.Random(f"{seed} {group}")
            speedups = [time_case(group, rng) for _ in range(CASES)]
            print(f"{group}: geometric mean {statistics.geometric_mean(speedups):.2f}x, worst {min(speedups):.2f}x\n")


if __name__ == "__main__":
    main()
