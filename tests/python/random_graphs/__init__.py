"""Seeded random ONNX graphs, with the results that ONNX Runtime gives for them.

A *rule* takes a builder and an f32 value, adds a few nodes, and returns an f32 value. A *mix* weighs the families of
rules against each other.
"""

import contextlib
from typing import NamedTuple

import numpy as np
import onnx
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

from onnx_models import make_model, oracle
from random_graphs import arithmetic, control, layers, movement, quantised, windows
from random_graphs.builder import Builder

CHEAP = [arithmetic.unary, arithmetic.binary, arithmetic.binary, arithmetic.gate]
PRODUCTS = [windows.conv, windows.conv, windows.conv_transpose, layers.gemm, layers.matmul, layers.batch_norm]
EVERYTHING = [movement.RULES, movement.INDEXING, arithmetic.RULES, windows.RULES, layers.RULES, quantised.RULES]
MIXES = {
    "chains": [movement.RULES, movement.RULES, CHEAP, CHEAP, PRODUCTS],  # What fusion and copy elision work on.
    "epilogues": [PRODUCTS, CHEAP, CHEAP, [movement.pad, movement.concat, movement.transpose]],
    "rewrites": [[layers.spelt_norm, layers.spelt_gelu, windows.wide_conv], CHEAP, movement.RULES],
    "movement": [movement.RULES, movement.RULES, movement.INDEXING],
    "arithmetic": [arithmetic.RULES, arithmetic.RULES, movement.RULES],
    "windows": [windows.RULES],
    "layers": [layers.RULES, layers.RULES, quantised.RULES, movement.RULES],
    "control": [control.RULES, movement.RULES, movement.INDEXING, CHEAP, CHEAP, PRODUCTS],
    "loops": [[control.loop, control.scan], [movement.concat, movement.pad, movement.transpose], CHEAP, PRODUCTS],
    "everything": [*EVERYTHING, control.RULES],
}


class Case(NamedTuple):
    model: onnx.ModelProto
    feeds: list[dict]  # The second has other data of the same shapes, to show anything left over from the first.
    expected: list[list]
    scale: float  # The largest value in the graph, which rounding errors are relative to.


def random_case(mix, seed, large=False):
    """With `large`, tensors are big enough to be tiled and shared among threads."""
    for attempt in range(2):
        # ONNX's shape inference is sometimes wrong, and ONNX Runtime then refuses a graph whose every node it ran.
        with contextlib.suppress(Fail):
            return build_case(Builder([seed, attempt, *mix.encode()], MIXES[mix], large))
    return build_case(Builder([seed, *mix.encode()], MIXES[mix], large))


def build_case(b):
    last = b.grow(b.new_input(), b.integer(1, 10))
    # Few values are outputs, since an output cannot be fused away. All that nothing reads are, so that none is dead.
    read = {name for node in b.nodes for name in node.input}
    outputs = [x.name for x in b.results if x is last or x.name not in read or b.chance(0.05)] or [last.name]
    model = make_model(b.nodes, b.inputs, outputs, b.weights, b.opset, b.functions)
    feeds = [b.inputs, b.inputs | {name: np.asarray(-b.inputs[name]) for name in b.signals}]
    session = oracle(model.SerializeToString())
    return Case(model, feeds, [session.run(None, feed) for feed in feeds], b.scale)
