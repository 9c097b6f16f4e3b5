"""Calls on a model: their arguments, the cache of plans, threads, precision and copies."""

import copy
import pickle
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from onnx import helper

import isobit
from onnx_models import assert_outputs_close, bits, make_model, oracle, parse

RNG = np.random.default_rng(0)
PAIR = parse("main (float[n, ?, 3] x, int64 k) => (float[n, ?, 3] y, int64 m) { y = Neg (x) m = Neg (k) }")
X = RNG.standard_normal((2, 4, 3), np.float32)


def linear(width):
    weights = {"w": RNG.standard_normal((width, width), np.float32)}
    model = make_model([helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": weights["w"]}, ["y"], weights)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return model.SerializeToString()


def test_ports_are_described_as_onnx_runtime_does():
    def described(session):
        return [(port.name, port.shape, port.type) for port in session.get_inputs() + session.get_outputs()]

    assert described(isobit.Model(PAIR)) == described(oracle(PAIR))


def test_outputs_come_in_the_order_that_was_asked_for():
    model, feeds = isobit.Model(PAIR), {"k": np.array(2), "x": X}
    assert bits(model.run(["m", "y", "m"], feeds)) == bits([np.array(-2), -X, np.array(-2)])
    assert bits(model.run([], feeds)) == bits(model.run(None, feeds)) == bits([-X, np.array(-2)])


@pytest.mark.parametrize("x", [np.asfortranarray(X), X[::-1].copy()[::-1], X.tolist(), torch.from_numpy(X)], ids=type)
def test_an_input_may_be_any_array(x):
    assert bits(isobit.Model(PAIR).run(["y"], types.MappingProxyType({"x": x, "k": 2}))) == bits([-X])


def test_outputs_belong_to_the_caller():
    model = isobit.Model(bytearray(PAIR))
    (first,) = model.run(["y"], {"x": X, "k": 0})
    model.run(["y"], {"x": 2 * X, "k": 0})
    del model
    assert first.flags.writeable
    assert bits([first]) == bits([-X])


def test_shapes_may_change_from_call_to_call():
    model, x = isobit.Model(linear(40)), RNG.standard_normal((30, 40), np.float32)
    (whole,) = model.run(None, {"x": x})
    for rows in RNG.integers(0, 30, 100):
        assert bits(model.run(None, {"x": x[:rows]})) == bits([whole[:rows]])


def test_an_input_that_chooses_a_branch_may_change():
    text = """main (float[4] x, int64 sr) => (y) <int64 wide = {16000}, int64[1] twice = {2}> {
        is_wide = Equal (sr, wide)
        y = If (is_wide) <then_branch = a () => (p) { p = Tile (x, twice) }, else_branch = b () => (q) { q = Neg (x) }>
    }"""
    model, x, rate = isobit.Model(parse(text)), np.float32([1, 2, 3, 4]), np.array(0)
    for rate[...] in [16000, 8000, 16000, *range(20), 16000]:  # One array is changed in place.
        assert bits(model.run(None, {"x": x, "sr": rate})) == bits([np.tile(x, 2) if rate == 16000 else -x])


def test_a_small_input_that_chooses_a_branch_is_still_data():
    """If the plan were made for its value, the spelt-out SiLU would be folded step by step, and have other bits."""
    text = """main (float[n, 32] x) => (y) <float zero = {0}> {
        gate = Sigmoid (x) z = Mul (x, gate) top = ReduceMax <keepdims = 0> (x) positive = Greater (top, zero)
        y = If (positive) <then_branch = a () => (p) { p = Identity (z) }, else_branch = b () => (q) { q = Neg (z) }>
    }"""
    model, x = isobit.Model(parse(text)), RNG.standard_normal((3, 32), np.float32)
    assert bits(model.run(None, {"x": x[:1]})) == bits([model.run(None, {"x": x})[0][:1]])


def test_a_float_may_choose_between_shapes():
    text = """main (float[4] x, float rate) => (y) <float wide = {16000}, int64[1] twice = {2}> {
        is_wide = Equal (rate, wide)
        y = If (is_wide) <then_branch = a () => (p) { p = Tile (x, twice) }, else_branch = b () => (q) { q = Neg (x) }>
    }"""
    model = isobit.Model(parse(text))
    assert [model.run(None, {"x": [1, 2, 3, 4], "rate": rate})[0].size for rate in (16000, 8000)] == [8, 4]


def test_a_branch_that_cannot_be_planned_matters_only_if_it_is_taken():
    text = """main (float[2] x, float gain) => (y) <float zero = {0}, float[2] table = {1, 2}, int64 far = {5}> {
        positive = Greater (gain, zero)
        y = If (positive) <
            then_branch = a () => (p) { p = Mul (x, gain) },
            else_branch = b () => (q) { entry = Gather (table, far) q = Mul (x, entry) }
        >
    }"""
    model = isobit.Model(parse(text))
    assert model.run(None, {"x": [1, 2], "gain": 3})[0].tolist() == [3, 6]
    with pytest.raises(ValueError, match="an index is 5"):
        model.run(None, {"x": [1, 2], "gain": -3})


def test_a_shape_may_come_after_many_small_inputs():
    names = [f"x{n}" for n in range(70)]
    ports = ", ".join(f"float[4] {name}" for name in names)
    text = f"main ({ports}, int64[2] shape) => (y) {{ s = Sum ({', '.join(names)}) y = Reshape (s, shape) }}"
    (y,) = isobit.Model(parse(text)).run(None, {**dict.fromkeys(names, np.ones(4, np.float32)), "shape": [2, 2]})
    assert y.tolist() == [[70, 70], [70, 70]]


def growth_in_megabytes(tmp_path, file, shapes):
    """Of a new process's peak memory, from the first shape to the last."""
    code = f"""
import isobit, numpy, re, sys
model, peaks = isobit.Model(sys.argv[1]), []
for shape in {shapes}:
    model.run(None, dict(x=numpy.ones(shape, "float32")))
    peaks.append(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024)
print(peaks[-1] - peaks[0])"""
    (tmp_path / "model.onnx").write_bytes(file)
    return float(subprocess.check_output([sys.executable, "-c", code, tmp_path / "model.onnx"]))


def test_plans_share_their_weights(tmp_path):
    assert growth_in_megabytes(tmp_path, linear(2048), [(rows, 2048) for rows in range(1, 20)]) < 16  # One copy.


def test_only_a_few_plans_are_kept(tmp_path):
    file = parse("main (float[n] x) => (y) { y = Neg (x) }")
    assert growth_in_megabytes(tmp_path, file, [2**18 + n for n in range(100)]) < 40  # Each plan has 2 MB.


def test_many_threads_may_run_one_model():
    file, x = linear(200), RNG.standard_normal((12, 200), np.float32)
    model, (whole,) = isobit.Model(file), isobit.Model(file).run(None, {"x": x})

    def agrees(call):
        rows = slice(call % 5, 12 - call % 7)
        return bits(model.run(None, {"x": x[rows]})) == bits([whole[rows]])

    with ThreadPoolExecutor(12) as pool:
        assert all(pool.map(agrees, range(1000)))


def test_a_call_releases_the_gil():
    model, feeds = isobit.Model(linear(512)), {"x": np.ones((512, 512), np.float32)}
    model.run(None, feeds)
    start, seen, interval = threading.Event(), [], sys.getswitchinterval()
    other = threading.Thread(target=lambda: seen.append(start.wait()))
    sys.setswitchinterval(1000)  # So the other thread runs only if this one lets it.
    try:
        other.start()
        start.set()
        assert any(model.run(None, feeds) and seen for _ in range(200))
    finally:
        sys.setswitchinterval(interval)
        other.join()


LAYERS = {
    "MatMul": ([7, 64], [[64, 48]], {}),
    "Gemm": ([7, 64], [[48, 64], [48]], {"transB": 1}),
    "Conv": ([1, 16, 9, 9], [[24, 16, 3, 3]], {"pads": [1, 1, 1, 1]}),
    "ConvTranspose": ([1, 32, 9], [[32, 24, 4]], {"strides": [2]}),
    "LSTM": ([5, 2, 32], [[1, 128, 32], [1, 128, 32]], {"hidden_size": 32}),
}


@pytest.mark.parametrize(("precision", "tolerance"), [("f16", 2e-3), ("bf16", 1e-2), ("int8", 4e-2)])
@pytest.mark.parametrize("name", LAYERS)
def test_a_precision_rounds_the_weights(name, precision, tolerance):
    (shape, shapes, attributes), rng = LAYERS[name], np.random.default_rng(1)
    feeds = {"x": rng.standard_normal(shape, np.float32)}
    weights = {f"w{n}": rng.standard_normal(size, np.float32) / 8 for n, size in enumerate(shapes)}
    file = make_model([helper.make_node(name, ["x", *weights], ["y"], **attributes)], feeds, ["y"], weights)
    rounded, full = (isobit.Model(file.SerializeToString(), how).run(None, feeds) for how in (precision, "f32"))
    assert bits(rounded) != bits(full)
    assert_outputs_close(rounded, full, tolerance)


@pytest.mark.parametrize("from_path", [False, True])
def test_a_model_can_be_pickled(from_path, tmp_path, monkeypatch):
    file, feeds = linear(40), {"x": RNG.standard_normal((3, 40), np.float32)}
    (tmp_path / "model.onnx").write_bytes(file)
    monkeypatch.chdir(tmp_path)
    model = isobit.Model("model.onnx" if from_path else file, "int8")
    monkeypatch.chdir(tmp_path.parent)
    assert bits(pickle.loads(pickle.dumps(model)).run(None, feeds)) == bits(model.run(None, feeds))


def test_a_pickled_path_does_not_load_another_model(tmp_path):
    (tmp_path / "model.onnx").write_bytes(linear(4))
    pickled = pickle.dumps(isobit.Model(tmp_path / "model.onnx"))
    (tmp_path / "model.onnx").write_bytes(linear(5))
    with pytest.raises(ValueError, match="has changed"):
        pickle.loads(pickled)


def test_a_copy_of_a_model_is_the_model():
    model = isobit.Model(PAIR)
    assert copy.copy(model) is copy.deepcopy([model])[0] is model
