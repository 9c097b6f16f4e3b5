"""The JavaScript package gives the bits of the native library, in every place that it runs."""

import base64
import json
import subprocess
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
import pytest
from onnx import helper

import isobit
from browsers import SITE, call
from onnx_models import make_model, parse
from random_graphs import MIXES, random_case

ARRAYS = {"f4": "Float32Array", "f2": "Uint16Array", "i1": "Int8Array", "u1": "Uint8Array", "b1": "Uint8Array"}
ARRAYS |= {"i4": "Int32Array", "i8": "BigInt64Array"}
RELAXED = "--experimental-wasm-relaxed-simd"  # Node 22 and later need no flag.
RNG = np.random.default_rng(0)


def noise(*shape):
    return RNG.standard_normal(shape, np.float32)


def encode(array):
    return {"array": ARRAYS[array.dtype.str[1:]], "bytes": base64.b64encode(array.tobytes()).decode()}


def tensor(array):
    return {"data": encode(array), "dims": list(array.shape)}


def with_one_nan(found):
    """A NaN's sign and payload are not promised."""
    if found["data"]["array"] != "Float32Array":
        return found
    values = np.frombuffer(base64.b64decode(found["data"]["bytes"]), np.float32)
    return found | {"data": encode(np.where(np.isnan(values), np.float32("nan"), values))}


@dataclass
class Script:
    file: bytes
    calls: list
    stream: dict | None = None
    options: dict = field(default_factory=dict)

    def to_json(self):
        calls = [c if c == "reset" else {name: tensor(np.asarray(x)) for name, x in c.items()} for c in self.calls]
        return vars(self) | {"file": encode(np.frombuffer(self.file, np.uint8)), "calls": calls}

    def natively(self):
        runs = isobit.Model(self.file, **self.options)
        if self.stream:
            runs = runs.stream(**{name.replace("timeAxes", "time_axes"): x for name, x in self.stream.items()})
        return [runs.reset() if c == "reset" else list(map(tensor, runs.run(None, c))) for c in self.calls]


def streams():
    keypad, states = (SITE / "keypad.onnx").read_bytes(), {"states": {"state": "next_state"}}
    frames = [{"audio": noise(1, 1, 160)} for _ in range(4)]
    calls = [*frames, "reset", frames[0], frames[1] | {"state": noise(1, 1, 32)}, frames[2]]
    for precision in "f32", "f16", "bf16", "int8":
        yield Script(keypad, calls, states, {"precision": precision})
    yield Script(keypad, [{"audio": noise(3, 1, 1, 160)} for _ in range(3)], states | {"count": 3})
    total = parse("g (float[n] x, float[1] s) => (float[n] y, float[1] t) { y = Add(x, s)  t = ReduceSum(y) }")
    yield Script(total, [{"x": noise(length)} for length in [1, 3, 1, *range(1, 12), 1]], {"states": {"s": "t"}})
    causal = helper.make_node("Conv", ["x", "w"], ["y"], pads=[4, 0])
    model = make_model([causal], {}, ["y"], {"w": noise(5, 3, 5)})
    model.graph.input.append(helper.make_tensor_value_info("x", 1, [1, 3, "time"]))
    chunks = [{"x": noise(1, 3, length)} for length in (1, 7, 1, 2, 7)]
    yield Script(model.SerializeToString(), [*chunks, "reset", *chunks], {"timeAxes": {"x": 2}})


def others():
    tiles = parse("g (float[2] x, int64[1] n) => (float[] y, bool[] b) { y = Tile(x, n)  b = Less(y, y) }")
    yield Script(tiles, [{"x": noise(2), "n": np.array([count])} for count in (1, 2, 1, 0, 2**16)])
    for mix in MIXES:
        for seed in range(8):
            case = random_case(mix, seed, large=False)
            yield Script(case.model.SerializeToString(), case.feeds)


def hard_fmas():
    """Rows of [c, a] times [1, b], where a·b is within a hair of half of c's last place. Some c are subnormal."""
    b = np.float32(1 + 2**-23)
    c = np.ldexp(RNG.uniform(1, 2, 256), np.repeat([0, 40, -100, -130], 64)).astype(np.float32)
    a = np.ldexp(np.spacing(c).astype(np.float64) * (1 - 2**-23) * RNG.choice([-1, 1], 256), 29).astype(np.float32)
    return np.stack([c, a], axis=1), np.tile(np.float32([[1], [b * 2**-30]]), 8)


X, W = hard_fmas()
HARD = Script(
    make_model([helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": X}, ["y"], {"w": W}).SerializeToString(),
    [{"x": X}],
)
SCRIPTS = [HARD, *streams(), *others()]


def check(printed, scripts, target):
    for place, (outcome, script) in enumerate(zip(json.loads(printed), scripts, strict=True)):
        assert outcome.get("target") == target, outcome
        for found, expected in zip(outcome["results"], script.natively(), strict=True):
            found = found and list(map(with_one_nan, found.values()))
            assert found == (expected and list(map(with_one_nan, expected))), f"script {place}"


def as_text(scripts):
    return json.dumps([script.to_json() for script in scripts])


def test_the_hard_sums_would_show_double_rounding():
    (y,) = isobit.Model(HARD.file).run(None, {"x": X})
    twice = (X[:, 0].astype(np.float64) + X[:, 1].astype(np.float64) * W[1, 0]).astype(np.float32)
    assert (twice != y[:, 0]).reshape(4, -1).any(axis=1).all()
    for (c, a), found in zip(X.tolist(), y[:, 0], strict=True):
        exact = Fraction(c) + Fraction(a) * Fraction(float(W[1, 0]))
        assert abs(Fraction(float(found)) - exact) < Fraction(float(np.spacing(found))) / 2


@pytest.mark.parametrize(
    ("flags", "target"),
    [([RELAXED], "wasmfma"), ([f"--no-{RELAXED[2:]}"], "wasm"), ([RELAXED, "--no-enable-fma3"], "wasm")],
    ids=["fused", "no relaxed SIMD", "unfused"],
)
def test_node_chooses_its_target(project, flags, target):
    code = """import { readFileSync } from "node:fs"; import { playAll } from "./tests/driver.js";
              console.log(await playAll(readFileSync(0, "utf8"), "here"));"""
    command = ["node", *flags, "--input-type=module", "--eval", code]
    check(subprocess.check_output(command, input=as_text(SCRIPTS), cwd=project, text=True), SCRIPTS, target)


@pytest.mark.parametrize(("place", "asked"), [("here", None), ("here", "wasm"), ("worker", None), ("worklet", None)])
def test_a_browser(browser, address, place, asked):
    # Firefox has its audio thread flush subnormals to zero, which WebAssembly cannot undo.
    scripts = SCRIPTS[1:] if (browser.name, place) == ("firefox", "worklet") else SCRIPTS
    browser.get(f"{address}/tests/")
    check(call(browser, "/tests/driver.js", "playAll", as_text(scripts), place, asked), scripts, asked or "wasmfma")
