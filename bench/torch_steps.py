"""Times whole steps of PyTorch models, converted and not, in eager mode and with default settings.

    python bench/torch_steps.py --device cuda --seed 2 listed "drawn: timm"

A training step is forward, backward and SGD. A GPU runs under bfloat16 autocast, with images channels last.
"""

import argparse
import copy
import functools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

import isobit.torch
from timing import median_ratio, record, seconds, time_together
from torch_zoo import TIME_MAJOR, Job, jobs

CHECKED_STEPS, FEWEST_ROUNDS = 3, 5


def stepper(model: nn.Module, x: Tensor, training: bool) -> Callable[[], Tensor]:
    """Each call gives its loss."""
    optimiser = torch.optim.SGD(model.train(training).parameters(), 1e-4)

    def step() -> Tensor:
        with torch.set_grad_enabled(training), torch.autocast("cuda", torch.bfloat16, enabled=x.is_cuda):
            loss: Tensor = (tree_leaves(model(x))[0].float() - 1).square().mean()
        if training:
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return loss.detach()

    return step


def first_losses(step: Callable[[], Tensor]) -> Tensor:
    torch.manual_seed(1)  # For the same dropout.
    return torch.stack([step() for _ in range(CHECKED_STEPS)])


def time_on_gpu(steps: Sequence[Callable[[], Tensor]], calls: int) -> list[float]:
    """The host may run ahead from one step to the next, as it does in training."""

    def run(step: Callable[[], Tensor]) -> float:
        return [step() for _ in range(calls)][-1].item()

    return [seconds(functools.partial(run, step), 1) / calls for step in steps]


def measure(job: Job, device: str, budget: float, scale: int) -> dict[str, Any]:
    on_gpu = device != "cpu"
    torch.manual_seed(0)
    with torch.device(device):
        model, x = job.build(on_gpu)
    x = torch.cat([x] * scale, 1 if isinstance(model, TIME_MAJOR) else 0)
    if on_gpu and x.ndim == 4:
        model, x = model.to(memory_format=torch.channels_last), x.contiguous(memory_format=torch.channels_last)
    steps = [stepper(each, x, job.training) for each in (model, isobit.torch.convert(copy.deepcopy(model)))]
    expected, found = map(first_losses, steps)
    error = float(((found - expected) / expected).abs().max())
    if not error <= (0.02 if on_gpu else 0.002):
        raise SystemExit(f"error: {job.name} has the losses {found.tolist()}; expected {expected.tolist()}")

    timer, calls = (time_on_gpu, 3) if on_gpu else (time_together, 1)
    rounds: list[list[float]] = []
    end = time.monotonic() + budget
    while len(rounds) < FEWEST_ROUNDS or time.monotonic() < end:
        way = -1 if len(rounds) % 2 else 1
        rounds.append(timer(steps[::way], calls)[::way])
    times = list(zip(*rounds, strict=True))
    medians = {"pytorch_ms": 1e3 * statistics.median(times[0]), "isobit_ms": 1e3 * statistics.median(times[1])}
    return medians | {"speedup": median_ratio(*times), "loss_error": error}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("filters", nargs="*", default=[""], help="parts of 'group: name'")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=1, help="of the drawn models (default: 1)")
    parser.add_argument("--seconds", type=float, default=4, help="to time each model for, at least (default: 4)")
    parser.add_argument("--scale", type=int, default=1, help="multiplies every batch (default: 1)")
    arguments = parser.parse_intermixed_args()
    torch.set_num_threads(1)
    gpu = None if arguments.device == "cpu" else torch.cuda.get_device_name(arguments.device)
    print(f"{'':62}{'PyTorch ms':>11}{'Isobit ms':>11}{'speed-up':>10}{'loss error':>12}")
    for job in jobs(arguments.seed):
        name = f"{job.name}, {'training' if job.training else 'inference'}"
        if any(part in f"{job.group}: {name}" for part in arguments.filters):
            row = measure(job, arguments.device, arguments.seconds, arguments.scale)
            print(
                "{:62}{pytorch_ms:11.2f}{isobit_ms:11.2f}{speedup:9.2f}x{loss_error:12.0e}".format(name, **row),
                flush=True,
            )
            settings = {key: getattr(arguments, key) for key in ("seed", "scale")}
            record("steps", {"group": job.group, "name": name, "gpu": gpu} | settings | row)


if __name__ == "__main__":
    main()
