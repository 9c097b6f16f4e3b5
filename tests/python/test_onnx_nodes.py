"""The node tests that ship with ONNX."""

import importlib
import pkgutil
import re

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases

import isobit
from isobit import _core

NAMES = re.compile(r"(layer|rms|group|instance|batch)_?norm(alization)?|lrn|lstm|gru|rnn")
# Importing a module generates its cases. ONNX's own collector takes many seconds, as it imports every operator's.
for module in pkgutil.iter_modules(node_cases.__path__):
    if NAMES.fullmatch(module.name):
        importlib.import_module(f"{node_cases.__name__}.{module.name}")


def layer_norm(x, scale, bias, axis=-1, epsilon=1e-5):
    axes = tuple(range(axis % x.ndim, x.ndim))
    kept = x.shape[: axes[0]] + (1,) * len(axes)
    statistics = np.empty((_core.STATISTICS_ROWS, np.prod(kept)), np.float32)
    _core.Norm("layer", eps=epsilon, axis=axis, axis_count=len(axes), statistics=statistics).forward(x)
    mean, _, inverse_deviation = statistics.reshape(-1, *kept)
    return isobit.layer_norm(x, scale, bias, axis=axes, eps=epsilon), mean, inverse_deviation


def rms_norm(x, scale, axis=-1, epsilon=1e-5):
    return [isobit.rms_norm(x, scale, axis=tuple(range(axis % x.ndim, x.ndim)), eps=epsilon)]


def batch_norm(x, scale, bias, mean, var, epsilon=1e-5, momentum=0.9, training_mode=0):
    mean, var = mean.copy(), var.copy()
    options = {"eps": epsilon, "momentum": 1 - momentum, "training": training_mode, "unbiased": False}
    return isobit.batch_norm(x, mean, var, scale, bias, **options), mean, var


def recurrent(kind):
    def run(x, W, R, B=None, lengths=None, hidden=None, cell=None, P=None, layout=0, **attributes):
        state = (hidden, cell) if kind is isobit.LSTM else hidden
        y, state = kind.from_onnx(W, R, B, P, **attributes)(x.swapaxes(0, layout), state, lengths)
        y = y.reshape(*y.shape[:2], len(W), -1).transpose((1, 0, 2, 3) if layout else (0, 2, 1, 3))
        return y, *(part.swapaxes(0, layout) for part in (state if kind is isobit.LSTM else [state]))

    return run


OPERATORS = {
    "LayerNormalization": layer_norm,
    "RMSNormalization": rms_norm,
    "GroupNormalization": lambda x, *p, num_groups, epsilon=1e-5: [isobit.group_norm(x, num_groups, *p, eps=epsilon)],
    "InstanceNormalization": lambda *inputs, epsilon=1e-5: [isobit.instance_norm(*inputs, eps=epsilon)],
    "BatchNormalization": batch_norm,
    "LRN": lambda x, bias=1.0, **attributes: [isobit.lrn(x, k=bias, **attributes)],
    "RNN": recurrent(isobit.RNN),
    "LSTM": recurrent(isobit.LSTM),
    "GRU": recurrent(isobit.GRU),
}
CASES = [case for case in node_cases._NodeTestCases if "expanded" not in case.name]
CASES = [case for case in CASES if case.model.graph.node[0].op_type in OPERATORS]  # Other tests generate cases too.


def test_every_operator_has_node_tests():
    assert {case.model.graph.node[0].op_type for case in CASES} == OPERATORS.keys()


def with_gaps(values, names):
    rest = iter(values)
    return [next(rest) if name else None for name in names]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case):
    (node,), ((inputs, wanted),) = case.model.graph.node, case.data_sets
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    outputs = OPERATORS[node.op_type](*with_gaps(inputs, node.input), **attributes)
    for place, expected in enumerate(with_gaps(wanted, node.output)):
        if expected is not None:
            np.testing.assert_allclose(outputs[place], expected, rtol=1e-4, atol=1e-6, strict=True)
