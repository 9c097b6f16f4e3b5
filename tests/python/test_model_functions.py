"""The f32 functions of models against float64, in ulps. ISOBIT_TEST_STRIDE=1 tries every argument."""

import math
import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import isobit
from onnx_models import parse

STRIDE = int(os.environ.get("ISOBIT_TEST_STRIDE", "2039"))  # Between the bit patterns that are tried.
PAGE = Path(__file__).parents[2] / "docs/models.md"

EXACT = {
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Log": np.log,
    "Log1p": np.log1p,
    "Erf": lambda x: torch.erf(torch.from_numpy(x)).numpy(),
    "Sin": np.sin,
    "Cos": np.cos,
    "Atan": np.arctan,
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-np.maximum(x, -87))),  # It stays normal, as the manual says.
}
LIMITS = np.finfo(np.float32)
SPECIAL = np.float32([0, LIMITS.smallest_subnormal, LIMITS.tiny, 0.5, 1, 2, 3, 2**24, LIMITS.max, np.inf, np.nan])
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])


def stated_bound(name):
    return float(re.search(rf"(?m)^\| {name} \| ([\d.]+) \|", PAGE.read_text())[1])


def function(name, arguments="x"):
    ports = ", ".join(f"float[n] {argument}" for argument in arguments)
    model = isobit.Model(parse(f"main ({ports}) => (result) {{ result = {name} ({', '.join(arguments)}) }}", opset=29))
    return lambda *arrays: model.run(None, dict(zip(arguments, arrays, strict=True)))[0]


@np.errstate(all="ignore")
def worst_error(ours, exact, *arguments):
    """The largest error in ulps, and its arguments. An infinity counts as 2¹²⁸, and a zero must have the right sign."""
    found, expected = ours(*arguments), exact(*(x.astype(np.float64) for x in arguments))
    near, far = (np.clip(y.astype(np.float64), -(2.0**128), 2.0**128) for y in (found, expected))
    errors = np.abs(near - far) / np.ldexp(1.0, np.frexp(np.clip(np.abs(far), LIMITS.tiny, LIMITS.max))[1] - 24)
    errors[(np.signbit(found) != np.signbit(expected)) | (np.isinf(expected) & ~np.isinf(found))] = np.inf
    errors = np.where(np.isnan(found) | np.isnan(expected), np.isnan(found) != np.isnan(expected), errors / 1e9) * 1e9
    place = errors.argmax()
    return float(errors[place]), [float(x[place]) for x in arguments]


def neighbours(x, count=4):
    return (
        (np.float32(x).view(np.int32)[:, None] + np.arange(-count, count + 1, dtype=np.int32)).view(np.float32).ravel()
    )


def arguments():
    yield SPECIAL
    # The zeros of the sine and cosine, with the f32 that is nearest to one, and the places where a formula changes.
    hard = [*np.arange(1, 30_000) * math.pi / 2, 7.729179e28, 2**-25, 2**-13, 0.41421356, 0.8, 1, 2.41421356, 2**15]
    hard = neighbours([*hard, 87, 87.33654, 88.72284, 103.97208])
    yield np.concatenate([hard, -hard])
    span = STRIDE * 2**18
    for start in range(0, 2**32, span):
        yield np.arange(start, min(start + span, 2**32), STRIDE).astype(np.uint32).view(np.float32)


@pytest.mark.parametrize("name", EXACT)
def test_a_function_is_within_its_bound(name):
    ours = function(name)
    error, where = max(worst_error(ours, EXACT[name], x) for x in arguments())
    print(f"{name}: {error:.3f} ulps at {where}")
    assert error <= stated_bound(name)


def power_arguments():
    yield tuple(x.ravel() for x in np.meshgrid(SPECIAL, SPECIAL))
    rng, count = np.random.default_rng(0), 2**17
    for _ in range(max(2039 // STRIDE, 1)):
        anywhere = rng.integers(1, 0x7F800000, count, np.uint32).view(np.float32)
        # A base near 1 has the largest exponents, which magnify the error of its logarithm most.
        for base in (anywhere, np.float32(rng.uniform(0.5, 2, count)), np.float32(rng.normal(1, 1e-4, count))):
            base = base[base != 1]
            exponent = np.float32(rng.uniform(-152, 130, len(base)) / np.log2(base, dtype=np.float64))
            yield base, exponent
            yield -base, np.rint(exponent)
        yield tuple(rng.integers(0, 2**32, (2, count), np.uint32).view(np.float32))


def test_a_power_is_within_its_bound():
    ours = function("Pow", "xy")
    error, where = max(worst_error(ours, np.power, *pair) for pair in power_arguments())
    print(f"Pow: {error:.3f} ulps at {where}")
    assert error <= stated_bound("Pow")
