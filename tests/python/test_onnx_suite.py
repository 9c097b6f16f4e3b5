"""ONNX's backend test suite. Run this file as a program to write the table of operators in docs/models.md."""

import collections
import re
import unittest
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.base import Backend, BackendRep
from onnx.backend.test import BackendTest
from onnx.backend.test.loader import load_model_tests

import isobit
from onnx_models import assert_outputs_close, oracle
from onnx_scope import FAMILIES, OPERATORS, is_in_scope

PAGE = Path(__file__).parents[2] / "docs/models.md"
TABLE = re.compile(r"\| Family \| Operators.*\n(\|.*\n)+")

# Cases that need another tolerance than ONNX's, which is 1e-3 relative and 1e-7 absolute.
TOLERANCES = {
    # Where the exact result is 0, the expected data holds the rounding noise of another transform.
    "test_dft_inverse": {"atol": 1e-6},
    # The expansion takes the logarithm of a sum that rounds to 1, and the case asks for an atol of 0.
    "test_logsoftmax.*expanded": {"atol": 1e-7},
    # The expected data was rounded to 16 bits after every node, and Isobit rounds only the outputs.
    "fp16_expanded": {"rtol": 2**-9},
}

# Cases whose expected data is wrong. They are compared with ONNX Runtime instead.
WRONG_DATA = ["test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"]


class Prepared(BackendRep):
    def __init__(self, model):
        self.model = isobit.Model(model.SerializeToString())

    def run(self, inputs):
        return self.model.run(None, {port.name: x for port, x in zip(self.model.get_inputs(), inputs, strict=True)})


class IsobitBackend(Backend):
    @classmethod
    def prepare(cls, model, device="CPU", **tolerances):
        return Prepared(model)

    @classmethod
    def supports_device(cls, device):
        return device == "CPU"


def model_of(case):
    return case.model or onnx.load(Path(case.model_dir) / "model.onnx")


def tolerance_of(name):
    return next((tolerance for pattern, tolerance in TOLERANCES.items() if re.search(pattern, name)), {})


with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Some cases overflow on purpose while they are generated.
    ALL = {case.name: case for kind in ("node", "simple") for case in load_model_tests(kind=kind)}
IN_SCOPE = [name for name, case in ALL.items() if is_in_scope(model_of(case), (case.data_sets or [[()]])[0][0])]
PASSING = [name for name in IN_SCOPE if name not in WRONG_DATA]


def chosen_tests():
    """BackendTest's own filters would leave the other cases in, as skips."""
    every = BackendTest(IsobitBackend, __name__, {name: tolerance_of(name) for name in PASSING}).tests
    return {name: getattr(every, f"{name}_cpu") for name in PASSING}


TestBackend = type("TestBackend", (unittest.TestCase,), chosen_tests())


@pytest.mark.parametrize("name", WRONG_DATA)
def test_a_case_with_wrong_data_agrees_with_onnx_runtime(name):
    model, ((inputs, expected),) = ALL[name].model, ALL[name].data_sets
    session = oracle(model.SerializeToString())
    theirs = session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)})
    assert not np.allclose(theirs[0], expected[0], rtol=1e-3, atol=1e-7), "the data has been corrected"
    assert_outputs_close(Prepared(model).run(inputs), theirs, 1e-6)


def test_every_other_case_is_refused():
    accepted = []
    for name in sorted(ALL.keys() - set(IN_SCOPE)):
        try:
            Prepared(model_of(ALL[name])).run(ALL[name].data_sets[0][0] if ALL[name].data_sets else [])
            accepted.append(name)
        except ValueError as error:
            if not re.search("does not support|not supported|exported for inference", str(error)):
                accepted.append(f"{name}: {error}")
    assert not accepted


def cases_by_operator():
    """An expanded case is an operator's definition in terms of others, and so counts for none."""
    models = [model_of(ALL[name]) for name in PASSING if "expanded" not in name]
    return collections.Counter(name for model in models for name in {node.op_type for node in model.graph.node})


def operator_table():
    counts = cases_by_operator()
    rows = [
        f"| {family} | {', '.join(f'{name} ({counts[name]})' for name in names.split())} |\n"
        for family, names in FAMILIES.items()
    ]
    return "| Family | Operators, with the number of ONNX's cases that each passes |\n|---|---|\n" + "".join(rows)


def test_every_operator_has_a_case():
    assert cases_by_operator().keys() == OPERATORS


def test_the_manual_lists_the_operators():
    # The counts are left out, since each release of ONNX adds cases.
    listed, wanted = (re.sub(r" \(\d+\)", "", table) for table in (TABLE.search(PAGE.read_text())[0], operator_table()))
    assert listed == wanted, f"run python {__file__}"


if __name__ == "__main__":
    if not unittest.main(exit=False).result.wasSuccessful():
        raise SystemExit(1)
    PAGE.write_text(TABLE.sub(operator_table(), PAGE.read_text()))
