"""Each limit in docs/models.md is refused by name, in a process that has little memory to spare."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

from onnx_models import make_model, parse

UNDER_A_CAP = """
import resource, sys
import numpy as np
import isobit

mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + int(sys.argv[3]),) * 2)
try:
    model = isobit.Model(sys.argv[1])
    types = {"tensor(float)": np.float32, "tensor(int64)": np.int64}
    feeds = {port.name: np.ones(port.shape, types[port.type]) for port in model.get_inputs()}
    print(*model.stream(states={}, count=int(sys.argv[2]) or None).run(None, feeds)[0])
except (ValueError, MemoryError) as error:
    print(error)
"""
ONES = np.ones(2, np.float32)


@pytest.fixture
def run_under_a_cap(tmp_path):
    def run(file, streams=0, spare_bytes=2**28):
        path = tmp_path / "model.onnx"
        path.write_bytes(file)
        command = [sys.executable, "-c", UNDER_A_CAP, path, str(streams), str(spare_bytes)]
        return subprocess.check_output(command, timeout=60, text=True)

    return run


def calls(count, body):
    """A chain of functions, in which each runs `body` on the next."""
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    functions = [f"{header} f{n} (x) => (y) {{ {body.format(f'local.f{n + 1}')} }}" for n in range(count)]
    last = f"{header} f{count} (x) => (y) {{ y = Neg (x) }}"
    return "main (float[2] x) => (y) { y = local.f0 (x) }" + "\n".join([*functions, last])


def loop(trips, body="next = Neg (value)"):
    return f"""main (float[2] x) => (y) <int64 trips = {{{trips}}}> {{
        y = Loop (trips, "", x) <body = body (int64 i, bool go, value) => (go, next) {{ {body} }}>
    }}"""


def sized(shape, body):
    return f"main (float[1] x) => (y) <int64[{len(shape)}] shape = {{{str(shape)[1:-1]}}}> {{ {body} }}"


INNER_LOOPS = """next = Loop (trips, "", value) <body = inner (int64 j, bool on, v) => (on, w) {
    w = Loop (trips, "", v) <body = innermost (int64 k, bool still, u) => (still, u) {}>
}>"""
NESTING, NODES = "nest more than 32 deep", "more than 1048576 nodes"
MEMORY, OPERATIONS = "limit of 17179869184 bytes", "limit of 4398046511104 operations"
EXCESSES = {
    "recursion": (calls(1, "y = local.f0 (x)"), "calls itself"),
    "mutual recursion": (calls(3, "y = {} (x)").replace("Neg", "local.f1"), "calls itself"),
    "deep calls": (calls(1000, "y = {} (x)"), NESTING),
    "calls that double": (calls(30, "a = {0} (x) y = {0} (a)"), NODES),
    "a long loop": (loop(2**62), "limit of 1048576 iterations"),
    "nested loops that do nothing": (loop(10**6, INNER_LOOPS), "limit of 1048576 iterations"),
    "a huge output": (sized([2**18, 2**18], "y = Expand (x, shape)"), MEMORY),
    "a huge constant": (sized([2**17, 2**16], "a = ConstantOfShape (shape) y = Softmax (a)"), MEMORY),
    "too many elements": (sized([2**21, 2**20], "y = Expand (x, shape)"), "shape"),
    "too many axes": (sized([1] * 9, "y = Expand (x, shape)"), "at most 8"),
    "a size that overflows": (sized([2**62, 2**62], "y = Expand (x, shape)"), "shape"),
    "a negative size": (sized([-5], "y = ConstantOfShape (shape)"), "shape"),
    "a costly run": (sized([2**15, 2**15], "a = Expand (x, shape) y = MatMul (a, a)"), OPERATIONS),
    "costly folding": (sized([2**12, 2**12], "a = ConstantOfShape (shape) y = MatMul (a, a)"), "planning takes"),
    "a large fixed input": (
        "main (int64[65] n) => (y) { s = ReduceMax (n) y = ConstantOfShape (s) }",
        "more than 64 elements",
    ),
}


@pytest.mark.parametrize("name", EXCESSES)
def test_a_model_that_asks_too_much(name, run_under_a_cap):
    text, cause = EXCESSES[name]
    assert cause in run_under_a_cap(parse(text))


def field(number, payload):
    """Protobuf's encoding, for what its library would refuse to write, or be slow at."""
    size, prefix = len(payload), [number << 3 | 2]
    while size > 127:
        prefix.append(size & 127 | 128)
        size >>= 7
    return bytes([*prefix, size]) + payload


def file_of(graph):
    header = onnx.ModelProto(ir_version=11, opset_import=[helper.make_opsetid("", 21)])
    return header.SerializeToString() + field(7, graph)


def test_deep_subgraphs(run_under_a_cap):
    graph = b""
    for _ in range(2000):
        attribute = onnx.AttributeProto(name="then_branch", type="GRAPH").SerializeToString() + field(6, graph)
        graph = field(1, field(4, b"If") + field(5, attribute))
    assert NESTING in run_under_a_cap(file_of(graph))


@pytest.mark.parametrize(("spare_bytes", "cause"), [(2**28, "out of memory"), (2**31, "limit of 1048576 steps")])
def test_too_many_steps(spare_bytes, cause, run_under_a_cap):
    """The shapes differ between iterations, so the loop is unrolled, and only that can find how many steps it has."""
    growing = loop(2**20, "a = Sin (value) next = Concat <axis = 0> (a, x)")
    assert cause in run_under_a_cap(parse(growing), spare_bytes=spare_bytes)


def test_too_many_nodes(run_under_a_cap):
    assert NODES in run_under_a_cap(file_of(field(1, field(4, b"Neg")) * (2**20 + 1)))


@pytest.mark.parametrize(("inputs", "outputs"), [(4097, 1), (1, 4097)])
def test_too_many_inputs_or_outputs(inputs, outputs, run_under_a_cap):
    nodes = [helper.make_node("Neg", ["x0"], [f"y{n}"]) for n in range(outputs)]
    model = make_model(nodes, {f"x{n}": ONES for n in range(inputs)}, [node.output[0] for node in nodes])
    assert "more than 4096 inputs or outputs" in run_under_a_cap(model.SerializeToString())


def test_too_many_attributes(run_under_a_cap):
    node = helper.make_node("Neg", ["x"], ["y"], **{f"a{n}": n for n in range(257)})
    assert "more than 256 attributes" in run_under_a_cap(make_model([node], {"x": ONES}, ["y"]).SerializeToString())


def test_too_many_streams(run_under_a_cap):
    assert "65536" in run_under_a_cap(parse(loop(1)), streams=65537)


def test_a_model_within_the_limits_but_not_the_cap(run_under_a_cap):
    assert "out of memory" in run_under_a_cap(parse(sized([2**30], "y = Expand (x, shape)")))


@pytest.mark.parametrize("shape", ["chain", "fan", "constants"])
def test_many_nodes_are_planned(shape, run_under_a_cap):
    """In linear time this takes about a second, and in quadratic time it would run into the timeout."""
    count = 50_000
    nodes = [
        helper.make_node("Max", [f"v{n}", "v0" if shape == "fan" else f"v{n}"], [f"v{n + 1}"]) for n in range(count)
    ]
    inputs, weights = ({}, {"v0": ONES}) if shape == "constants" else ({"v0": ONES}, {})
    assert run_under_a_cap(make_model(nodes, inputs, [f"v{count}"], weights).SerializeToString()) == "1.0 1.0\n"
