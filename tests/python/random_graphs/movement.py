"""Rules that rearrange, select and place elements."""

import numpy as np
from onnx import numpy_helper

from random_graphs.builder import require

END = 2**63 - 1


def transpose(b, x):
    require(x.rank > 1)
    return b.move("Transpose", x, perm=b.rng.permutation(x.rank).tolist() if b.chance(0.9) else None)


def reshape(b, x):
    require(x.size > 0)
    shape = b.factors(x.size, b.integer(1, 5))
    if x.rank > 1 and b.chance():  # Merging and splitting neighbours is what often stays a view.
        axis = b.integer(0, x.rank - 2)
        middle = b.factors(x.shape[axis] * x.shape[axis + 1], b.integer(1, 3))
        shape = [*(b.pick(0, size) for size in x.shape[:axis]), *middle, *x.shape[axis + 2 :]]
    if b.chance():
        shape[b.integer(0, len(shape) - 1)] = -1
    return b.reshape(x, shape)


def flatten(b, x):
    return b.move("Flatten", x, axis=b.pick(b.axis(x), x.rank))


def squeeze(b, x):
    ones = [b.spelt(axis, x.rank) for axis, size in enumerate(x.shape) if size == 1]
    if ones and b.chance(0.7):
        return b.listed("Squeeze", x, "axes", b.maybe(ones[: b.integer(1, len(ones))]), 13, exact=True)
    return b.listed("Unsqueeze", x, "axes", [b.spelt(b.integer(0, x.rank), x.rank + 1)], 13, exact=True)


def slice_(b, x):
    axes = b.axes(x.rank)[: b.pick(1, 1, 2, 5)]
    ranges = []
    for size in (x.shape[axis] for axis in axes):
        low, step = b.integer(0, size // 2), b.pick(1, 1, 1, 2, 3, -1, -2) if b.opset >= 10 else 1
        high = b.pick(b.integer(min(low + 1, size), size), END)
        if b.chance(0.1):
            ranges.append((*b.integers(-size - 2, size + 2, 2), step))
        else:
            ranges.append((low, high, step) if step > 0 else (high, b.pick(low - size - 1, -END), step))
    starts, ends, steps = map(list, zip(*ranges, strict=True))
    if b.opset < 10:
        return b.move("Slice", x, starts=starts, ends=ends, axes=axes)
    return b.move("Slice", x, *map(b.setting, [starts, ends, axes, steps]))


def split(b, x):
    axis, count = b.axis(x), b.integer(2, 4)
    if b.chance():
        sizes = np.diff([0, *sorted(b.integers(0, x.shape[axis], count - 1)), x.shape[axis]]).tolist()
        parts = b.listed("Split", x, "split", sizes, 13, axis=axis, outputs=count, exact=True)
    else:
        parts = b.move("Split", x, axis=axis, outputs=count, num_outputs=count if b.opset >= 18 else None)
    return b.move("Concat", *parts[::-1], axis=axis) if b.chance(0.2) else max(parts, key=lambda part: part.size)


def concat(b, x):
    axis = b.axis(x) % x.rank

    def resized(shape, size):
        return (*shape[:axis], size, *shape[axis + 1 :])

    floats = [y for y in b.values.values() if y.array.dtype == np.float32 and y.rank == x.rank]
    earlier = [y for y in floats if resized(y.shape, 0) == resized(x.shape, 0)]
    parts = [x]
    for _ in range(b.integer(0, 3)):
        part = b.pick(*earlier) if b.chance(0.6) else b.weight(b.normal(*resized(x.shape, b.integer(0, 4))))
        parts.insert(b.integer(0, len(parts)), b.node("Tanh", part) if b.chance(0.3) else part)
    return b.move("Concat", *parts, axis=b.spelt(axis, x.rank))


def pad(b, x):
    require(x.rank > 0)
    mode = b.pick("constant", "constant", "constant", "reflect", "edge", *["wrap"] * (b.opset >= 19))
    require(x.size > 0 or mode == "constant")
    axes = b.maybe(b.axes(x.rank), 18)
    sizes = [x.shape[axis] for axis in axes or range(x.rank)]
    lowest = -1 if b.chance(0.2) and mode != "wrap" else 0
    pads = [b.pick(0, b.integer(lowest if size > 2 else 0, 3)) for size in sizes * 2]
    if mode in ("reflect", "wrap"):
        pads = [min(count, max(size - 1 + 2 * lowest, 0)) for count, size in zip(pads, sizes * 2, strict=True)]
    if not axes and x.rank > 2 and b.chance():  # As in front of a convolution.
        pads[:2] = pads[x.rank : x.rank + 2] = [0, 0]
    fill = b.maybe(b.real(-1, 1))
    if b.opset < 11:
        return b.move("Pad", x, mode=mode, pads=pads, value=fill)
    return b.move("Pad", x, b.setting(pads), fill and b.weight(np.float32(fill)), axes and b.setting(axes), mode=mode)


def expand(b, x):
    shape = [b.pick(1, 2, 3) if size == 1 else b.pick(1, size) for size in x.shape]
    return b.move("Expand", x, b.setting(b.integers(1, 3, b.integer(0, 1)) + shape))


def tile(b, x):
    require(x.rank > 0)
    return b.move("Tile", x, b.setting([b.pick(1, 1, 1, 2, 3) for _ in x.shape]))


def blocks(b, x):
    x, size = b.with_rank(x, 4), b.pick(2, 2, 3)
    if x.shape[1] % size**2 == 0:
        return b.move("DepthToSpace", x, blocksize=size, mode=b.maybe("CRD", 11))
    require(x.shape[2] % size == x.shape[3] % size == 0)
    return b.move("SpaceToDepth", x, blocksize=size)


def identity(b, x):
    return b.move(b.pick("Identity", "Dropout"), x)


def indices(b, size, shape):
    require(size > 0)
    return b.rng.integers(-size if b.opset >= 11 else 0, size, shape)


def gather(b, x):
    axis = b.axis(x)
    index = indices(b, x.shape[axis], b.integers(1, 4, b.integer(0, 2)))
    if b.chance(0.3):  # Evenly spaced indices could be a view.
        index = np.arange(x.shape[axis])[:: b.pick(1, 2, -1)]
    return b.move("Gather", x, b.weight(np.array(index, b.pick(np.int32, np.int64))), axis=axis)


def gather_elements(b, x):
    require(x.size > 0)
    axis = b.axis(x)
    shape = [b.pick(size, b.integer(1, size)) for size in x.shape]
    shape[axis] = b.integer(1, 6)
    return b.move("GatherElements", x, b.weight(indices(b, x.shape[axis], shape)), axis=axis)


def gather_nd(b, x):
    require(x.rank > 0 and x.size > 0)
    batch = b.integer(0, x.rank - 1) if b.opset >= 12 else 0
    shape = [*x.shape[:batch], *b.integers(1, 3, b.integer(0, 2))]
    tuples = np.stack([indices(b, size, shape) for size in x.shape[batch : b.integer(batch + 1, x.rank)]], -1)
    return b.move("GatherND", x, b.weight(tuples), batch_dims=batch or None)


def reduction(b):
    return b.maybe(b.pick("add", "mul", *["max", "min"] * (b.opset >= 18)), 16)


def scatter_elements(b, x):
    require(x.size > 0)
    axis, how = b.axis(x), reduction(b)
    corner = tuple(slice(b.integer(1, size)) for size in x.shape)
    index = b.rng.random(x.shape).argsort(axis)[corner]
    index = index // 2 if how else index  # Only a reduction defines what a repeated index does.
    inputs = x, b.weight(index), b.new_input(index.shape)
    return b.node("Scatter" if b.opset < 11 else "ScatterElements", *inputs, axis=axis, reduction=how, exact=not how)


def scatter_nd(b, x):
    require(x.rank > 0 and x.size > 0)
    depth, how = b.integer(1, x.rank), reduction(b)
    places = np.arange(np.prod(x.shape[:depth]))
    places = (b.rng.permutation(places) if b.chance() else places[b.integer(0, len(places) - 1) :])[: b.integer(1, 12)]
    tuples = np.stack(np.unravel_index(places, x.shape[:depth]), -1)
    if b.chance():  # A cache that is shifted reads what it overwrites.
        updates = b.move("GatherND", x, b.constant(tuples[::-1]))
    else:
        updates = b.new_input([len(places), *x.shape[depth:]])
    return b.node("ScatterND", x, b.weight(tuples), updates, reduction=how, exact=not how)


def trilu(b, x):
    return b.move("Trilu", x, b.weight(np.int64(b.integer(-3, 3))) if b.chance() else None, upper=b.maybe(0))


def reverse_sequence(b, x):
    require(x.rank > 1 and x.size > 0)
    time = b.integer(0, 1)
    lengths = b.weight(b.rng.integers(1, x.shape[time] + 1, x.shape[1 - time]))
    return b.move("ReverseSequence", x, lengths, time_axis=time, batch_axis=1 - time)


def shape_arithmetic(b, x):
    require(x.rank > 0)
    shape = b.move("Shape", x)
    shape.exact = True
    if b.chance():
        filled = b.move("ConstantOfShape", shape, value=b.maybe(numpy_helper.from_array(b.normal(1))))
        return b.node("Add", x, filled)
    end = b.move("Gather", shape, b.setting(x.rank - 1)) if x.rank > 1 else b.move("Size", x)
    return b.node("Sub", x, b.cast(b.move("Range", b.setting(0), end, b.setting(1)), np.float32))


RULES = [transpose, transpose, reshape, reshape, flatten, squeeze, slice_, slice_, split, concat, concat, pad, expand]
RULES += [tile, blocks, identity, gather, scatter_nd]
INDEXING = [gather, gather_elements, gather_nd, scatter_elements, scatter_nd, trilu, reverse_sequence, shape_arithmetic]
