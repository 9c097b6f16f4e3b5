"""Random graphs against ONNX Runtime. ISOBIT_TEST_SEEDS=N tries N seeds of each mix, for a longer search."""

import os

import onnx
import pytest

import isobit
from onnx_models import assert_outputs_close, bits
from random_graphs import MIXES, random_case

SEEDS = int(os.environ.get("ISOBIT_TEST_SEEDS", "60"))


def check(case):
    model, threads = isobit.Model(case.model.SerializeToString()), isobit.info()["threads"]
    results = {}
    try:
        for count in (1, 3):
            isobit.set_num_threads(count)
            results[count] = [model.run(None, feed) for feed in case.feeds]
    finally:
        isobit.set_num_threads(threads)
    for alone, threaded, expected in zip(results[1], results[3], case.expected, strict=True):
        assert_outputs_close(alone, expected, 5e-5, floor=case.scale)
        assert bits(alone) == bits(threaded)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("mix", MIXES)
def test_a_random_graph(mix, seed):
    case = random_case(mix, seed, large=seed % 10 == 9)
    try:
        check(case)
    except Exception:
        print(onnx.printer.to_text(case.model))
        raise
