"""The norms and LRN against PyTorch in float64, over seeded random shapes, strides and options."""

import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import isobit
from isobit import _core
from norms import KINDS, arguments, call_public, draw_case, draw_shape, lrn_reference, reference
from support import ROUNDING, as_numpy, assert_close, assert_close_in_norm, exact, leaf, normal, pick, scattered


def in_float64(tensors):
    return [None if tensor is None else exact(tensor) for tensor in tensors]


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("kind", KINDS)
def test_forward(kind, seed):
    case = draw_case(np.random.default_rng([seed, KINDS.index(kind)]), kind)
    doubles = in_float64(arguments(case))
    expected, expected_sum = reference(case, *doubles)

    y = call_public(isobit, case, *(map(as_numpy, arguments(case)) if seed % 2 else arguments(case)))
    if kind in ("layer", "rms") and case.residual is not None:
        y, total = y
        assert_close(total, expected_sum, 0)
    assert y.dtype == (as_numpy(case.x) if seed % 2 else case.x).dtype
    assert_close(y, expected, rounding=ROUNDING[case.dtype])
    if kind == "batch":
        assert_close(case.mean, doubles[4])
        assert_close(case.var, doubles[5])


def statistics_for(case):
    if case.kind in ("layer", "rms"):
        groups = case.x.numel() // math.prod(case.x.shape[case.axis : case.axis + case.count])
    else:
        samples, channels = case.x.shape[:2]
        groups = {"group": samples * case.groups, "instance": samples * channels, "batch": channels}[case.kind]
    return torch.empty(_core.STATISTICS_ROWS, groups)


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("kind", KINDS)
def test_backward(kind, seed):
    rng = np.random.default_rng([seed, KINDS.index(kind), 1])
    case = draw_case(rng, kind)
    summed = kind in ("layer", "rms") and case.residual is not None
    dy, dsum = (scattered(rng, normal(rng, *case.x.shape, dtype=case.dtype)) for _ in range(2))
    inputs = [case.x, case.residual, case.weight, case.bias]
    x, residual, weight, bias = leaves = [leaf(tensor) for tensor in inputs]
    y, total = reference(case, x, weight, bias, residual, *in_float64([case.mean, case.var]))
    ((y * dy).sum() + (total * dsum).sum() * summed).backward()

    total = torch.empty_like(case.x) if summed else None
    options = [case.eps, case.activation, case.axis if kind in ("layer", "rms") else -1, case.count, case.groups, total]
    statistics = statistics_for(case) if seed % 2 else None
    norm = _core.Norm(
        kind, case.weight, case.bias, case.residual, *options, statistics, case.mean, case.var, case.training
    )
    norm.forward(case.x)
    found = [None if tensor is None else scattered(rng, torch.full_like(tensor, torch.nan)) for tensor in inputs]
    norm.backward(total if summed else case.x, (dy, dsum if summed else None, *found))
    for gradient, original in zip(found, leaves, strict=True):
        if original is not None:
            assert_close_in_norm(gradient, original.grad, 1e-5 + ROUNDING[gradient.dtype], floor=0.5)


@pytest.mark.parametrize("sizes", [(3, 5), (1, 0, 7)])
def test_batch_norm_in_steps_equals_the_whole_batch(sizes):
    rng = np.random.default_rng(0)
    x, dy = normal(rng, sum(sizes), 6, 5) + 100, normal(rng, sum(sizes), 6, 5)
    weight, mean, var = normal(rng, 6), torch.zeros(6), torch.ones(6)
    wide_x, wide_weight, wide_mean, wide_var = leaf(x), leaf(weight), exact(mean), exact(var)
    expected = F.silu(F.batch_norm(wide_x, wide_mean, wide_var, wide_weight, training=True))
    expected.backward(exact(dy))

    moments, sums = torch.empty(len(sizes), _core.MOMENTS_ROWS, 6), torch.empty(len(sizes), _core.SUMS_ROWS, 6)
    statistics, dx, dweight = torch.empty(_core.STATISTICS_ROWS, 6), torch.empty_like(x), torch.empty(len(sizes), 6)
    norm = _core.Norm("batch", weight, activation="silu", statistics=statistics, mean=mean, variance=var, training=True)
    parts = list(enumerate(zip(x.split(sizes), dy.split(sizes), dx.split(sizes), strict=True)))
    for index, (part, _, _) in parts:
        _core.batch_moments(part, moments[index])
    norm.merge(moments)
    for index, (part, part_dy, _) in parts:
        norm.gradient_sums(part, (part_dy, None, None, None, dweight[index], None), sums[index])
    for _, (part, part_dy, part_dx) in parts:
        norm.gradient_apply(part, (part_dy, None, part_dx, None, None, None), sums.sum(0))

    assert_close(torch.cat([norm.apply(part) for part in x.split(sizes)]), expected)
    for found, wanted in [(mean, wide_mean), (var, wide_var), (dx, wide_x.grad), (dweight.sum(0), wide_weight.grad)]:
        assert_close_in_norm(found, wanted, 1e-5)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    ("convention", "within_channel"), list(itertools.product(["onnx", "torch", "onednn", "tensorflow"], [False, True]))
)
def test_lrn(convention, within_channel, seed):
    rng = np.random.default_rng([seed, len(convention), within_channel])
    dtype, shape = pick(rng, torch.float32, *ROUNDING), draw_shape(rng, rng.integers(2 + within_channel, 6))
    x, dy = (scattered(rng, normal(rng, *shape, dtype=dtype)) for _ in range(2))
    size = int(rng.integers(1, 8)) | (convention == "tensorflow")
    options = {"alpha": pick(rng, 1e-4, 2.0), "beta": pick(rng, 0.5, 0.75, 1.0, 0.3), "k": pick(rng, 1.0, 2.0)}
    options |= {"within_channel": within_channel, "convention": convention}
    wide = leaf(x)
    expected = lrn_reference(wide, size, **options)
    expected.backward(exact(dy))

    assert_close(isobit.lrn(as_numpy(x) if seed % 2 else x, size, **options), expected, 2e-6, ROUNDING[dtype])
    assert_close_in_norm(_core.LRN(size, **options).backward(x, dy), wide.grad, 1e-5 + ROUNDING[dtype])
