"""Fits the polynomials of the bfloat16 functions, and writes their coefficients into src/formulas/bf16/elementary.h.

At each input, the formula's value must lie in the interval of numbers that round to the right result. These constraints
are linear in the coefficients, so a linear program can find those that meet them all with the widest margin.
This is the method of Lim and Nagarakatte's RLIBM.

It needs NumPy and SciPy. The formulas here only model those of the header, so run `isobit check bf16` afterwards.
"""

import argparse
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import linprog

HEADER = Path(__file__).parents[1] / "src/formulas/bf16/elementary.h"
MAX_ATTEMPTS = 50
DIVISION_ERROR = 3 * 2.0**-23  # GPUs compile these formulas with a division that may be 2.5 ulps out.

Array = NDArray[np.float64]
Rounding = Callable[[ArrayLike], Array]


def f32(x: ArrayLike) -> Array:
    return np.asarray(x, np.float32).astype(np.float64)


def unrounded(x: ArrayLike) -> Array:
    return np.asarray(x, np.float64)


def from_bits(bits: ArrayLike) -> Array:
    return np.asarray(bits, np.uint32).view(np.float32).astype(np.float64)


def bits_of(x: Array) -> NDArray[np.int64]:
    return x.astype(np.float32).view(np.uint32).astype(np.int64)


POSITIVE = from_bits(np.arange(1, 0x7F80) << 16)
NONZERO = np.concatenate([-POSITIVE, POSITIVE])


def horner(coefficients: Array, x: Array, rounded: Rounding) -> Array:
    """From the highest power down. A product of two f32 values is exact in f64, so each step models an fma."""
    total = np.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total = rounded(total * x + coefficient)
    return total


def rounding_intervals(exact: Array) -> tuple[Array, Array]:
    """The ties on either side of each nearest bfloat16. Infinity counts as 2¹²⁸, as it does in the header."""

    def spacing(size: Array) -> Array:
        return unrounded(np.ldexp(1.0, np.frexp(np.maximum(size, 2.0**-126))[1] - 8))

    size = np.abs(exact)
    nearest = np.rint(size / spacing(size)) * spacing(size)
    inner, outer = nearest - spacing(np.nextafter(nearest, 0)) / 2, nearest + spacing(nearest) / 2
    return np.where(exact < 0, -outer, inner), np.where(exact < 0, -inner, outer)


@dataclass
class Problem:
    size: int  # The number of unknown coefficients.
    exact: Array  # The function's value at each input.
    # Gives the numerator and the positive denominator at each input. Without rounding, both are affine in the unknowns.
    formula: Callable[[Array, Rounding], tuple[Array, ArrayLike]]
    macros: Callable[[Array], dict[str, Array]]  # The header's macros, given the unknowns.
    divides: bool = False


# Each function from here to `problems` follows the one in the header that it is named after.


def reduced_exponential(x: Array, log2_of_base: float) -> tuple[Array, Array]:
    x, factor = f32(x + 2.0**-40), f32(log2_of_base)
    n = np.rint(x * factor)
    return f32(x * factor - n), n


def bf16_exp(macro: str, base: float) -> Problem:
    factor = f32(np.log2(base))
    x = np.unique(np.clip(NONZERO, f32(-140 / factor), f32(128 / factor)))
    r, n = reduced_exponential(x, np.log2(base))
    return Problem(5, base**x, lambda c, rounded: (horner(c, r, rounded) * 2**n, 1), lambda c: {macro: c})


def bf16_sigmoid() -> Problem:
    x = np.unique(np.clip(NONZERO[np.abs(NONZERO) >= 2**-5], -97, 20))
    r, n = reduced_exponential(x, np.log2(np.e))

    def formula(c: Array, rounded: Rounding) -> tuple[Array, Array]:
        mantissa = horner(c, r, rounded)
        return mantissa * 2**n, rounded(mantissa * 2 ** np.maximum(n, -40) + 1)

    return Problem(5, 1 / (1 + np.exp(-x)), formula, lambda c: {"SIGMOID_FIT": c}, divides=True)


def square_of(x: Array) -> Array:
    return f32(x * x + 2.0**-60)


def tanh_of() -> Problem:
    x = POSITIVE[(POSITIVE >= 2.0**-125) & (POSITIVE <= 4)]

    def macros(c: Array) -> dict[str, Array]:
        return {"TANH_NUMERATOR_FIT": c[:3], "TANH_DENOMINATOR_FIT": np.append(c[3:], 1)}

    def formula(c: Array, rounded: Rounding) -> tuple[Array, Array]:
        numerator, denominator = (horner(each, square_of(x), rounded) for each in macros(c).values())
        return rounded(x * numerator), denominator

    return Problem(5, np.tanh(x), formula, macros, divides=True)


def normal_log(macro: str, base: float, degree: int) -> Problem:
    x = POSITIVE[POSITIVE != 1]
    fraction, exponent = np.frexp(x)
    mantissa = 2 * fraction
    line = f32(exponent - 2 + mantissa) * f32(np.log(2) / np.log(base))

    def zero_at_one(c: Array, rounded: Rounding) -> Array:
        return np.append(c, -horner(c, np.ones(1), rounded))

    return Problem(
        degree,
        np.log(x) / np.log(base),
        lambda c, rounded: (rounded(line + horner(zero_at_one(c, rounded), mantissa, rounded)), 1),
        lambda c: {macro: zero_at_one(c, f32)},
    )


def normal_root(macro: str, inverse: bool) -> Problem:
    x = POSITIVE[(POSITIVE >= 1) & (POSITIVE < 4)]  # Other inputs only scale these by a power of four.
    guess = from_bits(0x5F3F0000 - (bits_of(x) >> 1))
    root = f32(x * guess)
    factor, square = guess if inverse else root, f32(root * guess)
    exact = x ** (-0.5 if inverse else 0.5)
    return Problem(3, exact, lambda c, rounded: (rounded(factor * horner(c, square, rounded)), 1), lambda c: {macro: c})


def moderate_sine() -> Problem:
    x = NONZERO[(np.abs(NONZERO) >= 2.0**-125) & (np.abs(NONZERO) < 2**17)]
    half_turns = x * f32(1 / np.pi)
    whole = np.concatenate([np.rint(half_turns), np.rint(f32(half_turns + 0.5))])
    count = whole - np.repeat([0, 0.5], len(x))
    r = f32(f32(np.tile(x, 2) - count * f32(3.1415925)) - count * f32(1.50995803e-7)) * (-1) ** whole
    return Problem(
        4,
        np.concatenate([np.sin(x), np.cos(x)]),
        lambda c, rounded: (rounded(r * horner(c, square_of(r), rounded)), 1),
        lambda c: {"MODERATE_SINE_FIT": c},
    )


def any_sine() -> Problem:
    sines, cosines = POSITIVE[POSITIVE >= 2**-4], POSITIVE[POSITIVE >= 2**-12]
    angle = np.concatenate([np.arctan2(np.sin(sines), np.cos(sines)), np.arctan2(np.cos(cosines), -np.sin(cosines))])
    turn = np.floor(angle / (2 * np.pi) * 2**32).astype(np.int64)
    sign = np.where((turn + 2**30) & 2**31, -1, 1)
    r = f32(f32((turn << 1).astype(np.int32)) * f32(np.pi) * 2.0**-32) * sign
    square = f32(r * r)
    return Problem(
        4,
        np.concatenate([np.sin(sines), np.cos(cosines)]),
        lambda c, rounded: (rounded(horner(c, square, rounded) * f32(r * square) + r), 1),
        lambda c: {"ANY_SINE_FIT": c},
    )


def problems() -> Iterator[Problem]:
    yield from (bf16_exp("EXP_FIT", np.e), bf16_exp("EXP2_FIT", 2.0), bf16_exp("EXP10_FIT", 10.0))
    yield from (bf16_sigmoid(), tanh_of())
    yield from (normal_log("LOG_FIT", np.e, 6), normal_log("LOG2_FIT", 2, 5), normal_log("LOG10_FIT", 10, 5))
    yield from (normal_root("SQRT_FIT", False), normal_root("RSQRT_FIT", True))
    yield from (moderate_sine(), any_sine())


def constraints(problem: Problem, guess: Array) -> tuple[Array, Array]:
    """A and b of A·c ≤ b: a row for each input's lower bound, and then one for each upper bound.

    Near `guess`, a row's slack is the value's distance from that bound, as a fraction of the interval.
    """
    low, high = rounding_intervals(problem.exact)

    def excess(c: Array) -> Array:
        numerator, denominator = problem.formula(c, unrounded)
        return np.concatenate([low * unrounded(denominator) - numerator, numerator - high * unrounded(denominator)])

    scale = np.tile((high - low) * unrounded(problem.formula(guess, unrounded)[1]), 2)
    constant = excess(np.zeros(problem.size))
    rows = np.stack([excess(unit) - constant for unit in np.eye(problem.size)], axis=1)
    return rows / scale[:, None], -constant / scale


def widest_margin(rows: Array, limits: Array, fixed: list[float]) -> tuple[Array, float]:
    """Maximises the least slack, with the first unknowns fixed. Few rows bind, so a row joins once it is violated."""
    size = rows.shape[1]
    bounds = [(value, value) for value in fixed] + [(-100, 100)] * (size - len(fixed)) + [(-1, 1)]
    tolerances = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    active = np.zeros(len(rows), bool)
    active[:: len(rows) // 100] = True
    while True:
        with_margin = np.column_stack([rows[active], np.ones(active.sum())])
        solution = linprog(-np.eye(size + 1)[-1], with_margin, limits[active], bounds=bounds, options=tolerances)
        if not solution.success:
            raise SystemExit(f"error: {solution.message}")
        c, margin = solution.x[:-1], solution.x[-1]
        slack = np.where(active, np.inf, limits - rows @ c)
        if slack.min() >= margin:
            return c, margin
        active[np.argsort(slack, kind="stable")[:50]] = True


def fit(problem: Problem) -> Array:
    guess, _ = widest_margin(*constraints(problem, np.zeros(problem.size)), [])
    rows, limits = constraints(problem, guess)
    low, high = rounding_intervals(problem.exact)
    for _ in range(MAX_ATTEMPTS):
        # Coefficients are rounded to f32 one at a time, so that the later ones can make up for the earlier.
        fixed: list[float] = []
        for index in range(problem.size):
            fixed.append(float(f32(widest_margin(rows, limits, fixed)[0][index])))
        numerator, denominator = problem.formula(np.array(fixed), f32)
        fraction, exponent = np.frexp(numerator / unrounded(denominator))
        value = np.ldexp(f32(fraction), exponent)  # The header keeps a tiny result's exponent apart, too.
        doubt = np.abs(value) * DIVISION_ERROR * problem.divides
        wrong = np.concatenate([value - doubt <= low, value + doubt >= high])
        if not wrong.any():
            return np.array(fixed)
        # The formula's own roundings pushed these inputs out of their intervals, so they need more room.
        limits = limits - wrong * 2.0**-18  # A quarter of an f32 ulp.
    raise SystemExit(f"error: no fit for {' and '.join(problem.macros(np.array(fixed)))}; try a higher degree")


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    text = HEADER.read_text(encoding="utf-8")
    for problem in problems():
        for macro, coefficients in problem.macros(fit(problem)).items():
            line = f"#define {macro} " + ", ".join(f"{np.float32(each)!s}f" for each in coefficients)
            print(line, flush=True)
            text, count = re.subn(rf"^#define {macro} .*$", line, text, flags=re.MULTILINE)
            if count != 1:
                raise SystemExit(f"error: {HEADER} defines {macro} {count} times; expected once")
    HEADER.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
