"""What only a browser can show of the package."""

import re
from pathlib import Path

import numpy as np

from browsers import call
from onnx_models import parse

MANUAL = Path(__file__).parents[2] / "docs/web.md"
ECHO = """g (float[1, 160] x, float[1, 160] state) => (float[1, 160] y, float[1, 160] next_state) {
    y = Add(x, state)  next_state = Identity(x) }"""


def test_the_manuals_worklet_applies_a_model_one_frame_late(browser, address):
    (code,) = re.findall(r"```javascript\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, 1000).astype(np.float32)
    browser.get(f"{address}/examples/")
    found = call(browser, "/tests/driver.js", "render", code, list(parse(ECHO)), samples.tolist())
    np.testing.assert_array_equal(np.float32(found), (np.pad(samples, (160, 160)) + np.pad(samples, (320, 0)))[:1000])


def test_dropped_models_are_collected_though_they_had_streams(browser, address):
    browser.get(f"{address}/tests/")
    assert call(browser, "/tests/driver.js", "loadAndDrop", list(parse(ECHO)), 300) == 300
