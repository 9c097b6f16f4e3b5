"""python -m isobit compare"""

import re
import subprocess
import sys

import numpy as np
import pytest

import isobit
from isobit.__main__ import main
from isobit._compare import difference
from onnx_models import parse

MODEL = """main (float[batch, ?] x, float[batch, 2] z, int64 column) => (float[batch] y, float[batch, 2] p)
    <float[2, 2] w = {0.3, -0.7, 1.1, 0.9}> {
    y = Gather <axis = 1> (x, column)
    p = MatMul (z, w)
}"""


@pytest.fixture
def compare(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(parse(MODEL))
    np.savez("own.npz", x=np.ones((7, 4), np.float32))
    np.savez("doubles.npz", x=np.ones((7, 4)))
    threads = isobit.info()["threads"]

    def run(words, model="model.onnx"):
        try:
            status = main(["compare", model, "--seconds", "0", *words.split()])
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    yield run
    isobit.set_num_threads(threads)


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("--value column=0", "x: float32 [1, 1]"),
        ("--value column=0 --shape batch=3", "z: float32 [3, 2]"),
        ("--shape x=5,4", "z: float32 [5, 2]"),
        ("--inputs own.npz", "p: float32 [7, 2]"),
        ("--inputs own.npz --precision bf16", "bf16 weights"),
        ("--inputs own.npz --threads 2", "on 2 threads"),
    ],
)
def test_the_options_take_effect(compare, words, shown):
    status, text = compare(words)
    assert (status, shown in text, "agree within" in text) == (0, True, True), text


def test_results_that_differ_fail(compare):
    status, text = compare("--inputs own.npz --precision bf16 --tolerance 1e-5")
    assert (status, "DIFFER by more than 1e-05" in text) == (1, True), text


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "(?s)Gather node.*give --shape"),
        ("--shape rows=2", r"no input or axis 'rows'; it has \['batch', "),
        ("--shape batch=2,3", "expected one"),
        ("--shape 2", "NAME=NUMBERS"),
        ("--value q=2", "no input 'q'"),
        ("--inputs doubles.npz", "float64"),
        ("--inputs model.onnx", "not an .npz file"),
        ("--inputs absent.npz", "No such file"),
        ("--threads 0", "--threads"),
    ],
)
def test_a_mistake_gets_a_message(compare, words, cause):
    status, text = compare(words)
    assert status == 2
    assert re.search(cause, text)


def test_onnx_runtime_is_asked_for(compare, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnxruntime" in compare("--inputs own.npz")[1]


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ([1.0, 5.0], [1.0, 4.0], 0.25),
        ([np.nan, np.inf, 2.0], [np.nan, np.inf, 2.0], 0),
        ([np.nan], [1.0], np.inf),
        ([np.inf], [-np.inf], np.inf),
        ([1.0], [1.0, 1.0], np.inf),
        ([10**9], [10**9 + 1], np.inf),
        ([], [], 0),
    ],
)
def test_the_measure_of_difference(ours, theirs, expected):
    assert difference(np.array(ours), np.array(theirs)) == expected


@pytest.mark.usefixtures("compare")
def test_it_runs_as_a_module():
    words = ["compare", "model.onnx", "--inputs", "own.npz", "--seconds", "0"]
    assert re.search(
        r"Isobit is [\d.]+ times as fast", subprocess.check_output([sys.executable, "-m", "isobit", *words], text=True)
    )
