"""Quantisation, and products of bytes."""

import math

import numpy as np

from random_graphs import windows
from random_graphs.builder import require


def random_bytes(b, dtype, *shape):
    return b.weight(np.asarray(b.rng.integers(0, 256, shape)).astype(dtype))


def byte_weights(b, dtype, *shape):
    """Signed ones have 7 bits, since ONNX Runtime's sums of two products saturate on AVX2."""
    require(math.prod(shape) <= 20_000)
    return b.weight(b.rng.integers(*((-64, 64) if dtype == np.int8 else (0, 256)), shape, dtype))


def round_trip(b, x):
    require(x.exact and x.size > 0)
    shape, options = [], {}
    if b.opset >= 13 and b.chance():
        options["axis"] = axis = b.axis(x)
        shape = [x.shape[axis]]
        if b.opset >= 21 and b.chance():
            options["block_size"], shape = b.integer(2, 4), list(x.shape)
            shape[axis] = -(-shape[axis] // options["block_size"])
    # Powers of two, since a runtime may multiply by the reciprocal.
    scale = b.weight(np.asarray(2.0 ** b.rng.integers(-7, -2, shape), np.float32))
    zero_point = random_bytes(b, b.pick(np.int8, np.uint8), *shape) if b.chance(0.8) else None
    quantised = b.move("QuantizeLinear", x, scale, zero_point, **options)
    return b.move("DequantizeLinear", quantised, scale, zero_point, **options)


def dynamically_quantised(b, x):
    require(x.exact and x.size > 1)
    if b.chance(0.2):
        quantised, _, zero_point = b.move("DynamicQuantizeLinear", x, outputs=3)
        # Equal and opposite extremes put the zero point half way between two integers.
        require(x.array.min() != -x.array.max())
        return quantised, zero_point
    zero_point = random_bytes(b, b.pick(np.int8, np.uint8))
    return b.move("QuantizeLinear", x, b.constant(np.float32(2**-5)), zero_point), zero_point


def rescaled(b, sums):
    return b.node("DequantizeLinear", sums, b.constant(np.float32(2**-16)))


def matmul_integer(b, x):
    x, zero_point = dynamically_quantised(b, b.with_rank(x, 1, 2, 3))
    dtype, n = b.pick(np.int8, np.uint8), b.width()
    weight = byte_weights(b, dtype, x.shape[-1], n)
    offset = random_bytes(b, dtype, *b.pick([], [n])) if b.chance() else None
    return rescaled(b, b.move("MatMulInteger", x, weight, b.maybe(zero_point), offset))


def conv_integer(b, x):
    x, zero_point = dynamically_quantised(b, windows.image(b, x))
    options, (groups, outputs) = windows.window(b, x), windows.grouping(b, x.shape[1])
    dtype = b.pick(np.int8, x.array.dtype.type)  # ONNX Runtime is wrong for signed inputs with unsigned weights.
    weight = byte_weights(b, dtype, groups * outputs, x.shape[1] // groups, *options["kernel_shape"])
    offset = random_bytes(b, dtype) if b.chance() else None
    return rescaled(b, b.move("ConvInteger", x, weight, b.maybe(zero_point), offset, group=groups, **options))


RULES = [round_trip, matmul_integer, conv_integer]
