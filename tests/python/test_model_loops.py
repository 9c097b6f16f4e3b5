"""Loops far longer than could be unrolled, and those that must be. The random graphs have short ones."""

import numpy as np
import pytest

import isobit
from onnx_models import assert_outputs_close, oracle, parse

STEPS = 200_000

# As tf2onnx writes a masked recurrent layer: no trip count, and the length and the weights among the states.
WHILE_LOOP = """main (float[T, 3] x, float[1, 4] h0, float[3, 4] w, float[4, 4] r) => (h, y, count) {
    zero = Constant <value = int64 {0}> ()
    shape = Shape (x)
    length = Gather (shape, zero)
    going = Less (zero, length)
    count, n, h, same_w, y = Loop ("", going, zero, length, h0, w) <body = body (
        int64 i, bool go, int64 t, int64 end, float[1, 4] state, float[3, 4] weights
    ) => (bool go_on, int64 next_t, int64 same_end, float[1, 4] next, float[3, 4] same_weights, float[1, 4] out) {
        one = Constant <value = int64 {1}> ()
        row = Gather (x, t)
        a = MatMul (row, weights)
        b = MatMul (state, r)
        sum = Add (a, b)
        out = Tanh (sum)
        next = Identity (out)
        next_t = Add (t, one)
        go_on = Less (next_t, end)
        same_end = Identity (end)
        same_weights = Identity (weights)
    }>
}"""

# Each iteration writes one row of a state, which must not be copied whole.
TENSOR_ARRAY = """main (float[T, 3] x) => (y) {
    zero = Constant <value = int64 {0}> ()
    shape = Shape (x)
    length = Gather (shape, zero)
    empty = ConstantOfShape (shape)
    y = Loop (length, "", empty) <body = body (int64 i, bool go, array) => (go, next) {
        vector = Constant <value = int64[1] {1}> ()
        place = Reshape (i, vector)
        row = Gather (x, i)
        negated = Neg (row)
        next = ScatterND (array, place, negated)
    }>
}"""

MUST_BE_UNROLLED = {
    "a state that grows": "next = Concat <axis = 0> (state, x)",
    "a slice by the counter": """one = Constant <value = int64[1] {1}> () first = Reshape (i, one)
        end = Add (first, one) part = Slice (x, first, end) next = Add (state, part)""",
    "a branch by the counter": """one = Constant <value = int64 {1}> () is_second = Equal (i, one)
        next = If (is_second) <then_branch = a () => (p) { p = Neg (state) },
            else_branch = b () => (q) { q = Exp (state) }>""",
}


def noise(*shape):
    return 0.3 * np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize("steps", [1, 2, STEPS])
def test_a_while_loop_over_a_sequence(steps):
    model, feeds = parse(WHILE_LOOP), {"x": noise(steps, 3), "h0": noise(1, 4), "w": noise(3, 4), "r": noise(4, 4)}
    assert_outputs_close(isobit.Model(model).run(None, feeds), oracle(model).run(None, feeds))


def test_a_state_is_updated_in_place():
    """Copying it in each iteration would pass the limit on a run's operations."""
    x = noise(2**20, 3)
    (y,) = isobit.Model(parse(TENSOR_ARRAY)).run(None, {"x": x})
    np.testing.assert_array_equal(y, -x)


@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
def test_a_layer_with_options_that_the_kernels_lack(direction):
    sides = 1 + (direction == "bidirectional")
    model = parse(f"""main (float[T, 1, 3] x, float[{sides}, 16, 3] w, float[{sides}, 16, 4] r) => (y, h, c) {{
        y, h, c = LSTM <hidden_size = 4, input_forget = 1, direction = "{direction}"> (x, w, r)
    }}""")
    feeds = {"x": noise(STEPS, 1, 3), "w": noise(sides, 16, 3), "r": noise(sides, 16, 4)}
    assert_outputs_close(isobit.Model(model).run(None, feeds), oracle(model).run(None, feeds))


def test_a_long_delay_line():
    """Lowering it once for each state would pass the limit on planning."""
    states = [f"s{n}" for n in range(3000)]
    model = parse(f"""main (float[2] x) => (y2999) <int64 trips = {{3005}}, float[2] zero = {{0, 0}}> {{
        {", ".join(f"y{n}" for n in range(len(states)))} = Loop (trips, "", {", ".join(["zero"] * len(states))})
        <body = body (int64 i, bool go, {", ".join(states)}) => (go, sum, {", ".join(states[:-1])}) {{
            sum = Add (s0, x)
        }}>
    }}""")
    assert isobit.Model(model).run(None, {"x": [1, 2]})[0].tolist() == [6, 12]


@pytest.mark.parametrize("name", MUST_BE_UNROLLED)
def test_a_loop_whose_iterations_differ(name):
    model = parse(f"""main (float[3] x) => (y) <int64 trips = {{3}}> {{
        y = Loop (trips, "", x) <body = body (int64 i, bool go, float[N] state) => (bool on, next) {{
            on = Identity (go) {MUST_BE_UNROLLED[name]}
        }}>
    }}""")
    feeds = {"x": noise(3)}
    assert_outputs_close(isobit.Model(model).run(None, feeds), oracle(model).run(None, feeds))
