"""Corners of the operators and the passes, each of which once gave a wrong result or a needless refusal."""

import numpy as np
import pytest

import isobit
from onnx_models import assert_outputs_close, oracle, parse

CORNERS = {
    "a grouped convolution in three dimensions": """
        main (float[2, 4, 3, 4, 5] x, float[6, 2, 2, 2, 3] w, float[6] b) => (y) {
            y = Conv <group = 2, pads = [1, 0, 1, 0, 1, 1]> (x, w, b)
        }""",
    "a grouped transposed convolution in three dimensions": """
        main (float[2, 4, 3, 4, 5] x, float[4, 3, 2, 2, 3] w) => (y) {
            y = ConvTranspose <group = 2, strides = [2, 1, 2]> (x, w)
        }""",
    "Hardmax along an empty axis": "main (float[3, 0] x) => (y) { y = Hardmax (x) }",
    "a reader of either branch of a computed condition": """
        main (float[100] x) => (y) <float zero = {0}> {
            sum = ReduceSum <keepdims = 0> (x)
            positive = Greater (sum, zero)
            chosen = If (positive) <
                then_branch = first () => (a) { a = Sin (x) },
                else_branch = second () => (b) { b = Cos (x) }
            >
            y = Neg (chosen)
        }""",
}


@pytest.mark.parametrize("name", CORNERS)
def test_a_corner_agrees_with_onnx_runtime(name):
    file, rng = parse(CORNERS[name]), np.random.default_rng(0)
    model, session = isobit.Model(file), oracle(file)
    feeds = {port.name: rng.standard_normal(port.shape, np.float32) for port in model.get_inputs()}
    for signed in (feeds, {name: -x for name, x in feeds.items()}):
        assert_outputs_close(model.run(None, signed), session.run(None, signed), 1e-5)


def test_a_nan_is_quantised_to_the_lowest_value_whether_or_not_that_is_stored():
    model = parse("""main (float[2] x) => (y) <float scale = {0.5}, int8 zero = {3}> {
        bytes = QuantizeLinear (x, scale, zero)
        y = DequantizeLinear (bytes, scale, zero)
    }""")
    assert isobit.Model(model).run(None, {"x": np.float32([np.nan, 1])})[0].tolist() == [(-128 - 3) * 0.5, 1]


def test_a_whole_power_of_an_integer_is_exact_though_the_exponent_is_a_float():
    model = isobit.Model(parse("main (int64[3] x, float[3] e) => (y) { y = Pow (x, e) }"))
    assert model.run(None, {"x": [4097, 10, 2], "e": [2, 0.5, -1]})[0].tolist() == [4097**2, 3, 0]
