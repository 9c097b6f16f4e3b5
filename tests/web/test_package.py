"""The packed package, installed outside the checkout."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import isobit
from browsers import SITE
from onnx_models import make_model, parse

ROOT = Path(__file__).parents[2]
LOOKUP = """g (float[size] s, int64 i, int64 n) => (float[] y, float[] t) {
    t = Add(s, s)  first = Constant<value_ints=[0]>()  shape = Unsqueeze(n, first)
    chosen = Gather(s, i)  y = Expand(chosen, shape) }"""


def test_the_interface(project):
    lookup = onnx.load_from_string(parse(LOOKUP))
    lookup.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "größe"
    onnx.save(lookup, project / "lookup.onnx")
    lookup.graph.node[0].op_type = "Größe"
    onnx.save(lookup, project / "unsupported.onnx")
    (project / "mask.onnx").write_bytes(parse("g (bool[2] x) => (bool[2] y) { y = Not(x) }"))
    weighted = make_model([onnx.helper.make_node("Relu", ["w"], ["y"])], {}, ["y"], {"w": np.ones(1000, np.float32)})
    onnx.save(weighted, project / "external.onnx", save_as_external_data=True, location="weights")
    memory = ["--expose-gc", "--min-semi-space-size=64", "--max-semi-space-size=64"]
    subprocess.run(["node", *memory, "tests/package.test.js"], cwd=project, check=True)


@pytest.mark.parametrize("page", ["README.md", "docs/web.md"])
def test_the_manuals_samples_run_and_have_the_right_types(project, page):
    code = "".join(re.findall(r"```js\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    (project / "sample.js").write_text(code)
    assert subprocess.check_output(["node", "sample.js"], cwd=project, text=True).splitlines() == re.findall(
        r"// Prints (.*)", code
    )
    options = "--noEmit --allowJs --checkJs --strict --target es2022 --module node16 --moduleResolution node16"
    subprocess.run(["tsc", *options.split(), "sample.js"], cwd=project, check=True)


@pytest.mark.parametrize("target", ["wasmfma", "wasm"])
def test_a_module_is_under_800_kb(target):
    assert (SITE / f"dist/isobit-{target}.wasm").stat().st_size < 800_000


def test_the_version_is_the_librarys():
    assert json.loads((ROOT / "web/package.json").read_text())["version"] == isobit.__version__
