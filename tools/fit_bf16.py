"""Fits the polynomials of src/formulas/bf16/elementary.h, and prints their coefficients and margins.

    python tools/fit_bf16.py [NAME]...

Each bfloat16 input allows an interval of results: the numbers that round to the right answer. Undoing the rest of the
formula turns that into an interval for the polynomial's value. A linear program then finds the coefficients that stay
furthest inside all the intervals. It needs NumPy and SciPy.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linprog

Array = NDArray[np.float64]
F32_ROUNDING = 2.0**-24


def f32(x: Array | float) -> Array:
    """Rounded to f32. Applied to a·b + c in float64, it stands for an fma."""
    return np.asarray(x, np.float32).astype(np.float64)


POSITIVE: Array = (np.arange(1, 0x7F80, dtype=np.uint32) << 16).view(np.float32).astype(np.float64)
FINITE: Array = np.concatenate([-POSITIVE, [0.0], POSITIVE])


def rounding_interval(exact: Array) -> Array:
    """The least and the greatest number that round to the same bfloat16 as each of these, as two rows."""
    sizes = np.concatenate([[0.0], POSITIVE, [2.0**128]])
    ties = np.concatenate([[-np.inf], (sizes[:-1] + sizes[1:]) / 2, [np.inf]])
    above = np.searchsorted(ties, np.abs(exact))  # The formulas round a tie towards zero.
    return np.sort(np.sign(exact) * np.stack([ties[above - 1], ties[above]]), axis=0)


@dataclass
class Problem:
    """Wanted: a polynomial, or a ratio of two, whose value at each point lies between its two bounds."""

    points: Array
    bounds: Array
    scale: Array  # Of the polynomial's value: an error of this size would be as large as the formula's result.
    degree: int
    denominator_degree: int = 0  # The denominator's constant is 1.
    zero_at_one: bool = False


def exponential(x: Array, log2_of_base: float, allowed: Array) -> Problem:
    """The power is p(r) · 2ⁿ, where x · log2_of_base = n + r."""
    product = x * f32(log2_of_base)
    n = np.rint(product)
    return Problem(f32(product - n), allowed / 2**n, 2 ** (product - n), degree=4)


def power(base: float) -> Problem:
    x = FINITE[(FINITE * np.log2(base) >= -140) & (FINITE * np.log2(base) <= 128)]
    return exponential(x, np.log2(base), rounding_interval(base**x))


def sigmoid() -> Problem:
    """eˣ / (1 + eˣ), away from zero."""
    x = FINITE[(FINITE >= -97) & (FINITE <= 20) & (np.abs(FINITE) >= 2**-5)]
    y = np.clip(rounding_interval(1 / (1 + np.exp(-x))), 0, 1)
    return exponential(x, np.log2(np.e), y / (1 - y))


def tanh() -> Problem:
    """x · p(x²) / q(x²), up to 4, where the result has reached 1."""
    x = POSITIVE[(POSITIVE >= 2**-12) & (POSITIVE <= 4)]
    return Problem(f32(x * x), rounding_interval(np.tanh(x)) / x, np.tanh(x) / x, degree=2, denominator_degree=2)


def logarithm(base: float, log_of_two: float, degree: int) -> Problem:
    """(e + m − 1) · log_of_two + p(m), where x = m · 2ᵉ."""
    x = POSITIVE[POSITIVE != 1]
    e = np.floor(np.log2(x))
    m = x / 2**e
    bounds = rounding_interval(np.log(x) / np.log(base)) - (e + m - 1) * f32(log_of_two)
    return Problem(m, bounds, np.ones_like(x), degree, zero_at_one=True)


def root(inverse: bool) -> Problem:
    """A guess at the result, times p(x · guess²). Every pair of binades is like the one from 1 to 4."""
    x = POSITIVE[(POSITIVE >= 1) & (POSITIVE < 4)]
    guess = f32((0x5F3F0000 - (x.astype(np.float32).view(np.uint32) >> 1)).view(np.float32))
    factor, exact = (guess, x**-0.5) if inverse else (f32(x * guess), x**0.5)
    return Problem(f32(f32(x * guess) * guess), rounding_interval(exact) / factor, exact / factor, degree=2)


def moderate_sine() -> Problem:
    """±r · p(r²), where r is what is left of an angle under 2¹⁷ after whole half turns. The cosine shares it."""
    x = POSITIVE[(POSITIVE >= 2**-14) & (POSITIVE < 2**17)]
    product = x * f32(1 / np.pi)
    half_turns = np.concatenate([np.rint(product), np.rint(f32(product + 0.5)) - 0.5])
    r = np.abs(f32(f32(np.tile(x, 2) - half_turns * f32(3.1415925)) - half_turns * f32(1.50995803e-7)))
    exact = np.abs(np.concatenate([np.sin(x), np.cos(x)]))
    return Problem(f32(r * r), rounding_interval(exact) / r, exact / r, degree=3)


def any_sine() -> Problem:
    """r + r³ · p(r²), for any angle, of which r is what is left. Under 1/16, p's error is too small to show."""
    x = POSITIVE[POSITIVE >= 2**-12]
    exact, other = np.abs(np.concatenate([np.sin(x), np.cos(x)])), np.abs(np.concatenate([np.cos(x), np.sin(x)]))
    r = np.arctan2(exact, other)
    exact, r = exact[r >= 2**-4], r[r >= 2**-4]
    return Problem(f32(r * r), (rounding_interval(exact) - r) / r**3, exact / r**3, degree=3)


PROBLEMS: dict[str, Callable[[], Problem]] = {
    "exp": partial(power, np.e),
    "exp2": partial(power, 2.0),
    "exp10": partial(power, 10.0),
    "sigmoid": sigmoid,
    "tanh": tanh,
    "log": partial(logarithm, np.e, 0.693147182, 6),
    "log2": partial(logarithm, 2.0, 1.0, 5),
    "log10": partial(logarithm, 10.0, 0.30103001, 5),
    "sqrt": partial(root, inverse=False),
    "rsqrt": partial(root, inverse=True),
    "moderate_sine": moderate_sine,
    "any_sine": any_sine,
}


def horner(coefficients: Array, x: Array) -> Array:
    value = np.zeros_like(x)
    for coefficient in coefficients:
        value = f32(value * x + coefficient)
    return value


def solve(p: Problem, weights: Array) -> tuple[Array, Array]:
    """The numerator's and the denominator's coefficients in f32, from the highest power down."""
    numerator_terms = np.vander(p.points, p.degree + 1)
    denominator_terms = np.vander(p.points, p.denominator_degree + 1)[:, :-1]
    rows, limits = [], []
    for sign, bound in zip((-1, 1), p.bounds, strict=True):
        # sign · (numerator − bound · denominator) / unit + margin ≤ 0, where the margin is the last unknown.
        kept = np.isfinite(bound)
        finite, unit = bound[kept, None], (p.scale * weights)[kept, None] * F32_ROUNDING
        terms = sign * np.hstack([numerator_terms[kept], -finite * denominator_terms[kept]]) / unit
        rows.append(np.hstack([terms, np.ones_like(unit)]))
        limits.append(sign * finite / unit)

    unknowns = rows[0].shape[1]
    at_one = np.array([np.arange(unknowns) <= p.degree]) * p.zero_at_one
    solution = linprog(-np.eye(unknowns)[-1], np.vstack(rows), np.vstack(limits), at_one, [0], bounds=(None, None))
    if not solution.success:
        sys.exit(f"error: {solution.message}")
    numerator, denominator = np.split(f32(solution.x[:-1]), [p.degree + 1])
    if p.zero_at_one:  # Rounding the coefficients has moved the zero.
        numerator[-1] = -horner(numerator[:-1], np.ones(1))[0]
    return numerator, np.append(denominator, 1)


def fit(p: Problem) -> tuple[Array, Array]:
    """A ratio's constraints have been multiplied by its denominator. Later rounds divide by the last one found."""
    numerator, denominator = solve(p, np.ones_like(p.points))
    for _ in range(p.denominator_degree):
        numerator, denominator = solve(p, horner(denominator, p.points))
    return numerator, denominator


def margin(p: Problem, numerator: Array, denominator: Array) -> float:
    """The least distance of an f32 evaluation from a bound, in f32 roundings. Negative if some result is wrong."""
    value = horner(numerator, p.points) / horner(denominator, p.points)
    return float(np.min(np.minimum(value - p.bounds[0], p.bounds[1] - value) / p.scale) / F32_ROUNDING)


def as_c(coefficients: Array) -> str:
    return ", ".join(f"{np.float32(coefficient)!s}f" for coefficient in coefficients)


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(PROBLEMS):
        sys.exit(f"error: there is no polynomial {unknown.pop()}; expected some of {', '.join(PROBLEMS)}")
    for name in sys.argv[1:] or PROBLEMS:
        with np.errstate(divide="ignore"):  # An interval may be open at one end.
            problem = PROBLEMS[name]()
        numerator, denominator = fit(problem)
        print(f"{name}: {len(problem.points)} inputs, margin {margin(problem, numerator, denominator):.1f}")
        print("   ", as_c(numerator), *(["over", as_c(denominator)] if problem.denominator_degree else []))


if __name__ == "__main__":
    main()
