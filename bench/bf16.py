"""Times Isobit's bfloat16 math beside PyTorch's, both through Python, on one thread and with outputs allocated."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

import isobit
from timing import Work, median_ratio, record, time_calls

COUNT = 65536
ROUNDS = 15
HEADLINE = ("exp", "exp2", "log", "log2", "log10", "sin", "cos", "tanh", "sqrt", "rsqrt")


@dataclass
class Case:
    name: str
    peer: Callable[..., torch.Tensor]
    operands: int = 1
    takes: torch.dtype = torch.bfloat16
    gives: torch.dtype = torch.bfloat16


def convert(x: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    return out.copy_(x)


CASES = [
    *(Case(name, getattr(torch, name)) for name in (*HEADLINE, "sigmoid", "ceil", "floor", "trunc")),
    Case("exp10", partial(torch.pow, 10)),
    Case("rint", torch.round),
    Case("fabs", torch.abs),
    Case("isnan", lambda x, out: torch.ne(x, x, out=out), gives=torch.bool),
    *(Case(name, getattr(torch, name), 2) for name in ("add", "sub", "mul", "div", "fmin", "fmax")),
    Case("fma", lambda x, y, z, out: torch.addcmul(z, x, y, out=out), 3),  # The nearest there is. It rounds twice.
    Case("from_f32", convert, takes=torch.float32),
    Case("to_f32", convert, gives=torch.float32),
    Case("from_f16", convert, takes=torch.float16),
    Case("to_f16", convert, gives=torch.float16),
]

# Each kind of operand is a value from 0 to 8, times this.
KINDS = {"ordinary": 1.0, "large": 1e37, "NaN": torch.nan, "subnormal": 2.0**-129}


def checked_calls(case: Case, kind: str) -> tuple[Work, Work]:
    """Isobit's call and PyTorch's, once Isobit's result has been found within a rounding of the float64 one."""
    operands = [((8 - 8 * torch.rand(COUNT)) * KINDS[kind]).to(case.takes) for _ in range(case.operands)]
    out = torch.empty(COUNT, dtype=case.gives)
    ours = partial(getattr(isobit.bf16, case.name), *operands, out=out)
    exact = case.peer(*(x.double() for x in operands), out=torch.empty(COUNT, dtype=torch.float64))
    torch.testing.assert_close(ours(), exact.to(case.gives), rtol=2**-7, atol=2**-133, equal_nan=True)
    return ours, partial(case.peer, *operands, out=out)


def measure(case: Case) -> float:
    """Prints the case's row, and returns its speed-up."""
    ours, peer = checked_calls(case, "ordinary")
    unusual = [checked_calls(case, kind)[0] for kind in KINDS if kind != "ordinary"]
    our_times, peer_times, *unusual_times = time_calls([ours, peer, *unusual], ROUNDS)
    speedup = median_ratio(peer_times, our_times)
    our_time, peer_time = (statistics.median(times) / COUNT * 1e9 for times in (our_times, peer_times))
    cliffs = [median_ratio(times, our_times) for times in unusual_times]
    print(f"{case.name:10}{our_time:8.3f}{peer_time:9.3f}{speedup:9.2f} x", *(f"{cliff:9.2f}" for cliff in cliffs))
    row = {"name": case.name, "nanoseconds": our_time, "speedup": speedup, "cliff": max(cliffs)}
    record("bf16", row | {"headline": case.name in HEADLINE})
    return speedup


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    isobit.set_num_threads(1)
    print(f"{'':10}{'ns an element':>17}{'':13}{'time over ordinary operands':>28}")
    print(f"{'':10}{'Isobit':>8}{'PyTorch':>9}{'speed-up':>11}", *(f"{kind:>9}" for kind in list(KINDS)[1:]))
    speedups = {case.name: measure(case) for case in CASES}
    worst = min(speedups, key=speedups.__getitem__)
    print(f"Geometric mean of the first ten: {statistics.geometric_mean(speedups[name] for name in HEADLINE):.2f} x")
    print(f"Worst of all: {worst}, {speedups[worst]:.2f} x")


if __name__ == "__main__":
    main()
