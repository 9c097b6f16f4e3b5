"""Builds a graph one node at a time. ONNX Runtime runs each node at once, which gives the shapes of its outputs."""

import copy
import itertools
import math
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from onnx_models import make_model, oracle

OLDEST_OPSET, NEWEST_OPSET = 9, 26
REFUSALS = (errors.Fail, errors.InvalidArgument, errors.InvalidGraph, errors.NotImplemented, errors.RuntimeException)
LARGEST_VALUE, MAX_RANK = 100, 5


class Unsuitable(Exception):
    """The rule does not apply to this value or opset, and is undone."""


def require(condition):
    if not condition:
        raise Unsuitable


@dataclass(eq=False)
class Value:
    name: str
    array: np.ndarray
    exact: bool  # Every runtime gives the same bits, so a step function of it has one right answer.

    @property
    def shape(self):
        return self.array.shape

    @property
    def rank(self):
        return self.array.ndim

    @property
    def size(self):
        return self.array.size


def names_read(node):
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from names_read(inner)


class Builder:
    def __init__(self, seed, families, large):
        self.rng, self.families, self.large = np.random.default_rng(seed), families, large
        self.opset = self.integer(OLDEST_OPSET, NEWEST_OPSET)
        self.numbers, self.depth, self.scale = itertools.count(), 0, 1.0
        self.nodes, self.results, self.functions, self.values = [], [], [], {}
        self.inputs, self.weights = {}, {}
        self.signals = []  # The inputs that may have either sign.

    def subgraph(self):
        """A builder that sees this one's values, and adds to the same inputs and weights."""
        inner = copy.copy(self)
        inner.nodes, inner.results, inner.values, inner.depth = [], [], dict(self.values), self.depth + 1
        return inner

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def integers(self, low, high, count):
        return [self.integer(low, high) for _ in range(count)]

    def real(self, low, high):
        return float(self.rng.uniform(low, high))

    def chance(self, probability=0.5):
        return self.rng.random() < probability

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def maybe(self, value, since=OLDEST_OPSET):
        return value if self.opset >= since and self.chance() else None

    def spelt(self, axis, rank):
        """The axis, perhaps counted from the end."""
        return axis - rank if self.opset >= 11 and self.chance(0.3) else axis

    def axis(self, x):
        require(x.rank > 0)
        return self.spelt(self.integer(0, x.rank - 1), x.rank)

    def axes(self, rank):
        require(rank > 0)
        return [self.spelt(int(axis), rank) for axis in self.rng.permutation(rank)[: self.integer(1, rank)]]

    def width(self):
        return self.pick(1, 2, 3, 4, 5, 8, 16, 17, *([32, 33, 64, 100] if self.large else []))

    def normal(self, *shape, scale=1.0):
        return np.asarray(scale * self.rng.standard_normal(shape), np.float32)

    def named(self, array, exact=True):
        x = Value(f"v{next(self.numbers)}", np.asarray(array), exact)
        self.values[x.name] = x
        return x

    def constant(self, array):
        x = self.named(array)
        if self.chance(0.8):
            self.weights[x.name] = x.array
        else:
            self.nodes.append(helper.make_node("Constant", [], [x.name], value=numpy_helper.from_array(x.array)))
        return x

    def variable(self, array):
        x = self.named(array)
        self.inputs[x.name] = x.array
        return x

    def weight(self, array):
        return self.constant(array) if self.chance(0.8) else self.variable(array)

    def setting(self, numbers, dtype=np.int64):
        """Numbers that planning needs. As an input they are fixed, and a model may have only so many of those."""
        array = np.array(numbers, dtype)
        return self.variable(array) if len(self.inputs) < 20 and self.chance(0.1) else self.constant(array)

    def new_input(self, shape=None):
        if shape is None:
            shape = [self.pick(1, 2, 3, 4, 5, 6, 8, 9) for _ in range(self.pick(0, 1, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5))]
            while shape and math.prod(shape) < (30_000 if self.large else 20):
                shape[self.integer(0, len(shape) - 1)] *= self.pick(2, 3)
            if shape and self.chance(0.04):
                shape[self.integer(0, len(shape) - 1)] = 0
        x = self.variable(self.normal(*shape))
        self.signals.append(x.name)
        return x

    def partner(self, x, grows=True):
        """A value that broadcasts with x: an earlier one, as in a residual connection, or a new one."""
        earlier = [y for y in self.values.values() if y.shape == x.shape and y.array.dtype == np.float32]
        if self.chance(0.4):
            return self.pick(*earlier)
        sizes = [self.pick(1, 3) if size == 1 and grows else self.pick(1, size) for size in x.shape]
        shape = sizes[self.pick(0, self.integer(0, x.rank)) :]
        return self.new_input(shape) if self.chance(0.3) else self.constant(self.normal(*shape))

    def node(self, op_type, *inputs, outputs=1, exact=False, **attributes):
        """Returns the output, or a list if there are several. With `exact`, exact inputs give exact outputs."""
        names = [f"v{next(self.numbers)}" for _ in range(outputs)]
        inputs = list(inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        node = helper.make_node(op_type, [x.name if x else "" for x in inputs], names, **attributes)
        known = self.inputs | self.weights | {name: x.array for name, x in self.values.items()}
        feeds = {name: known[name] for name in names_read(node) if name in known}
        model = make_model([node], feeds, names, opset=self.opset, functions=self.functions)
        try:
            arrays = oracle(model.SerializeToString()).run(None, feeds)
        except REFUSALS as error:
            raise Unsuitable(f"{op_type}: {error}") from error
        for array in arrays:
            require(array.size <= (400_000 if self.large else 20_000) and array.ndim <= MAX_RANK)
            if array.dtype == np.float32:
                require(np.all(np.abs(array) <= LARGEST_VALUE))
                self.scale = max(self.scale, float(np.abs(array).max(initial=0)))
        exact = exact and all(x.exact for x in inputs if x)
        results = [Value(name, array, exact) for name, array in zip(names, arrays, strict=True)]
        self.nodes.append(node)
        self.results += results
        self.values |= {y.name: y for y in results}
        return results[0] if outputs == 1 else results

    def move(self, op_type, *inputs, **attributes):
        return self.node(op_type, *inputs, exact=True, **attributes)

    def listed(self, op_type, x, name, numbers, since, **attributes):
        """For a list that is an attribute until an opset, and the second input from then on."""
        if numbers is None or self.opset < since:
            return self.node(op_type, x, **{name: numbers}, **attributes)
        return self.node(op_type, x, self.setting(numbers), **attributes)

    def cast(self, x, dtype):
        return self.move("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, x, shape):
        return self.move("Reshape", x, self.setting(shape))

    def factors(self, size, count):
        shape = []
        for _ in range(count - 1):
            shape.append(self.pick(*(n for n in range(1, min(size, 64) + 1) if size % n == 0)))
            size //= shape[-1]
        return self.rng.permutation([*shape, size]).tolist()

    def with_rank(self, x, *ranks):
        if x.rank in ranks:
            return x
        require(x.size > 0)
        return self.reshape(x, self.factors(x.size, self.pick(*ranks)))

    def grow(self, x, count):
        """Applies so many rules. Most continue a chain, and the others branch from an earlier value."""
        for _ in range(20 * count):
            lists = [self.nodes, self.results, self.functions, self.signals, self.values, self.inputs, self.weights]
            lengths = list(map(len, lists))
            earlier = [y for y in self.results if y.array.dtype == np.float32]
            start = self.pick(*earlier) if earlier and self.chance(0.2) else x
            try:
                x = self.pick(*self.pick(*self.families))(self, start)
                count -= 1
            except Unsuitable:
                for items, length in zip(lists, lengths, strict=True):
                    while len(items) > length:
                        items.popitem() if isinstance(items, dict) else items.pop()
            if count == 0:
                break
        return x
