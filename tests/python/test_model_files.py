"""Large weights stay in a model's file. Whatever then happens to the file, the model never runs with other weights."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import isobit
from onnx_models import make_model, port

SIZE = 512
X = np.eye(SIZE, dtype=np.float32)[:2]


def weights_of(seed):
    return np.random.default_rng(seed).standard_normal((2, SIZE, SIZE), np.float32)


def branch(name):
    return helper.make_graph([helper.make_node("MatMul", ["x", name], [f"by_{name}"])], name, [], [port(f"by_{name}")])


@pytest.fixture(params=["raw", "list", "external"])
def save(request, tmp_path):
    """Writes a model that multiplies by one of two matrices, over the files that are there."""

    def write(seed):
        node = helper.make_node("If", ["second"], ["y"], then_branch=branch("b"), else_branch=branch("a"))
        model = make_model([node], {"x": X, "second": np.array(True)}, ["y"])
        for name, matrix in zip("ab", weights_of(seed), strict=True):
            listed = helper.make_tensor(name, onnx.TensorProto.FLOAT, matrix.shape, matrix)
            model.graph.initializer.append(listed if request.param == "list" else numpy_helper.from_array(matrix, name))
        for index, tensor in enumerate(model.graph.initializer if request.param == "external" else []):
            onnx.external_data_helper.set_external_data(tensor, "weights", index * 4 * SIZE**2, 4 * SIZE**2)
            tensor.ClearField("raw_data")
        (tmp_path / "weights").write_bytes(weights_of(seed).tobytes())
        (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
        return tmp_path / "model.onnx"

    return write


def expect_weights(model, seed, index):
    (y,) = model.run(None, {"x": X, "second": np.array(index == 1)})
    np.testing.assert_array_equal(y, weights_of(seed)[index, :2])


def test_the_file_may_be_overwritten_before_the_first_run(save):
    models = [isobit.Model(save(seed)) for seed in range(3)]
    for seed, model in enumerate(models):
        expect_weights(model, seed, 0)
        expect_weights(model, seed, 1)


def test_the_file_may_be_replaced_or_removed_at_any_time(save, tmp_path):
    model = isobit.Model(save(0))
    expect_weights(model, 0, 0)
    for file in tmp_path.iterdir():
        file.unlink()
    save(1)
    expect_weights(model, 0, 1)


@pytest.mark.parametrize("emptied", [False, True])
def test_later_overwriting_refuses_only_a_plan_that_needs_more_weights(save, tmp_path, emptied):
    model = isobit.Model(save(0))
    expect_weights(model, 0, 0)
    save(1)
    for file in tmp_path.iterdir() if emptied else []:
        file.write_bytes(b"")
    with pytest.raises(ValueError, match="has been overwritten"):
        expect_weights(model, 0, 1)
    expect_weights(model, 0, 0)
    (y,) = model.stream(states={}, count=3).run(None, {"x": np.stack([X] * 3), "second": np.array(False)})
    np.testing.assert_array_equal(y[2], weights_of(0)[0, :2])


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="there is no /proc to count open files in")
def test_a_model_holds_one_file_open_until_it_goes(save):
    path = save(0)
    before = len(os.listdir("/proc/self/fd"))
    model = isobit.Model(path)
    assert len(os.listdir("/proc/self/fd")) == before + 1
    del model
    assert len(os.listdir("/proc/self/fd")) == before
