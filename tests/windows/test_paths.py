"""Files and paths on Windows, through the command under Wine. `.ci/windows` builds it and runs these."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from onnx_models import make_model

BUILD = Path(__file__).parents[2] / "build"
WEIGHTS = np.random.default_rng(0).standard_normal((600, 500), np.float32)  # So large that they stay in the file.


def save(path, location=None):
    x = np.zeros((1, 600), np.float32)
    model = make_model([helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": x}, ["y"], {"w": WEIGHTS})
    if location:
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
        model.graph.initializer[0].ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    return path


def bench(path, folder=None, command=("wine", BUILD / "windows/isobit.exe")):
    """The hash of the outputs, or the error."""
    done = subprocess.run([*command, "bench", "--json", "--seconds=0", path], cwd=folder, capture_output=True)
    return json.loads(done.stdout)["hash"] if done.returncode == 0 else done.stderr.decode()


def with_drive(path):
    return "Z:" + str(path).replace("/", "\\")


@pytest.fixture
def folder(tmp_path):
    """No single code page has all of these letters."""
    made = tmp_path / "Größe 模型 🎤"
    (made / "веса").mkdir(parents=True)
    WEIGHTS.tofile(made / "веса/w.bin")
    WEIGHTS.tofile(tmp_path / "outside.bin")
    return made


@pytest.mark.parametrize("location", [None, "веса/w.bin", "веса\\w.bin"])
def test_a_model_has_the_native_hash_by_each_kind_of_path(folder, location):
    expected = bench(save(folder / "whole.onnx"), command=[BUILD / "release/isobit"])
    path = save(folder / "é.onnx", location)
    assert len(expected) == 16
    assert bench(with_drive(path)) == expected
    assert bench("\\\\?\\" + with_drive(path)) == expected
    assert bench(f"Z:{path}") == expected
    assert bench(path.name, folder) == expected
    assert bench(f"..\\{path.name}", folder / "веса") == expected


@pytest.mark.parametrize("location", ["../outside.bin", "веса\\..\\..\\outside.bin", "{drive}", "{rooted}", "Z:w.bin"])
def test_weights_outside_the_folder_are_refused(folder, location):
    outside = with_drive(folder.parent / "outside.bin")
    save(folder / "m.onnx", location.format(drive=outside, rooted=outside[2:]))
    assert "lies outside the model's folder" in bench("m.onnx", folder)


def test_an_error_names_the_file_and_the_cause(folder):
    (folder / "folder.onnx").mkdir()
    assert 'cannot read "нет.onnx": File not found' in bench("нет.onnx", folder)
    assert "is a folder, pipe or device" in bench("folder.onnx", folder)
