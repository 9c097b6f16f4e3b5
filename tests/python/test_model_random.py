"""Random graphs against ONNX Runtime, and each pass against the graph without it.

ISOBIT_TEST_SEEDS=N tries N seeds of each mix, for a longer search.
"""

import os

import numpy as np
import onnx
import pytest

import isobit
from onnx_models import assert_outputs_close, bits
from random_graphs import MIXES, random_case

SEEDS = int(os.environ.get("ISOBIT_TEST_SEEDS", "60"))


EXACT_PASSES = ["loops", "invariants", "constants", "copies", "gemms", "maps", "epilogues"]
ROUNDING_PASSES = ["idioms", "winograd"]


def run(case, threads=1, skipped=()):
    before = isobit.info()["threads"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ISOBIT_SKIP_PASSES", " ".join(skipped))
        model = isobit.Model(case.model.SerializeToString())
        isobit.set_num_threads(threads)
        try:
            return [model.run(None, feed) for feed in case.feeds]
        finally:
            isobit.set_num_threads(before)


def all_bits(results):
    return list(map(bits, results))


def check(case):
    results = run(case)
    for found in results, run(case, skipped=ROUNDING_PASSES):
        for outputs, expected in zip(found, case.expected, strict=True):
            assert_outputs_close(outputs, expected, 5e-5, floor=case.scale)
    assert all_bits(run(case, threads=3)) == all_bits(results)
    for kept in [{}, *({name, "loops"} for name in EXACT_PASSES), set(EXACT_PASSES) - {"loops"}]:
        assert all_bits(run(case, skipped=set(EXACT_PASSES) - set(kept))) == all_bits(results), f"with only {kept}"
    check_streams(case, results)


def check_streams(case, alone):
    """The two feeds as two streams of one call."""
    first, second = case.feeds
    feed = {name: x if x is second[name] else np.stack([x, second[name]]) for name, x in first.items()}
    try:
        together = isobit.Model(case.model.SerializeToString()).stream(states={}, count=2).run(None, feed)
    except ValueError as error:
        if "computed data chooses a branch" not in str(error):
            raise
    else:
        assert all_bits([y[index, ...] for y in together] for index in range(2)) == all_bits(alone)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("mix", MIXES)
def test_a_random_graph(mix, seed):
    case = random_case(mix, seed, large=seed % 10 == 9)
    try:
        check(case)
    except Exception:
        print(onnx.printer.to_text(case.model))
        raise
