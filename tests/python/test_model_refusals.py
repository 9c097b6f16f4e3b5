"""Files and feeds that must be refused, with a message that names the cause."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest

import isobit
from onnx_models import parse

X = np.arange(6, dtype=np.float32).reshape(2, 3)
SCALED = parse("main (float[n, 3] x) => (float[n, 3] y) <float[3] w = {1, 2, 3}> { y = Mul (x, w) }")


def run_on_ones(file):
    model = isobit.Model(file)
    return model.run(None, {port.name: np.ones(port.shape, np.float32) for port in model.get_inputs()})


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = NonZero (x)", "operator NonZero"),
        ("y = local.Relu (x)", r"operator local\.Relu"),
        ("y = Relu <alpha = 2.0> (x)", "attribute alpha of Relu"),
        ("y = LeakyRelu <alpha = 2> (x)", "alpha has the wrong type"),
        ("y = Cast <to = 11> (x)", "element type double"),
        ('y = Constant <value = string {"a"}> ()', "element type string"),
        ('y = Gelu <approximate = "fast"> (x)', 'approximate is "fast"; expected one of: none tanh'),
        ('y = Einsum <equation = "ab,ab,ab"> (x, x, x)', "3 operands"),
        ("y = Add (x)", "input 1 is missing"),
        ("y = Relu (x, x)", "2 inputs; expected at most 1"),
        ("y = MatMul (x, x)", 'MatMul node "y".*inner sizes'),
        ("y = Softmax <axis = 2> (x)", "an axis is 2"),
        ("y = Transpose <perm = [0, 0]> (x)", "Transpose node"),
        ("a = NonZero (x) b = Det (a) y = Cast <to = 11> (b)", "NonZero; operator Det; element type double"),
        ("a = Add (x, y) y = Relu (a)", '"y" is used before anything defines it.*no cycle'),
        ("y = Relu (y)", "no cycle"),
        ("y = Relu (x) y = Neg (x)", '"y" is defined twice'),
        ("z = Relu (x)", '"y" is used before'),
    ],
)
def test_a_node_is_refused_by_name(body, cause):
    with pytest.raises(ValueError, match=cause):
        run_on_ones(parse(f"main (float[2, 3] x) => (y) {{ {body} }}"))


@pytest.mark.parametrize(
    ("port", "opset", "cause"),
    [
        ("double[2]", 21, "element type double"),
        ("seq(float[2])", 21, "sequences"),
        ("float[1, 1, 1, 1, 1, 1, 1, 1, 1]", 21, "more than 8 axes"),
        ("float[2]", 1000, "opset 1000"),
    ],
)
def test_a_type_or_an_opset_is_refused_by_name(port, opset, cause):
    with pytest.raises(ValueError, match=cause):
        isobit.Model(parse(f"main ({port} x) => (y) {{ y = Identity (x) }}", opset))


def test_a_shape_cannot_depend_on_computed_data():
    text = "main (float[100] x) => (y) { n = ArgMax (x) y = ConstantOfShape (n) }"
    with pytest.raises(ValueError, match=r"ConstantOfShape node.*the shape"):
        run_on_ones(parse(text))


@pytest.mark.parametrize(
    ("names", "feeds", "kind", "cause"),
    [
        (None, {"z": X}, ValueError, r"no input 'z'; it has \['x'\]"),
        (None, {"x": X, "w": X}, ValueError, "no input 'w'"),
        (None, {}, ValueError, '"x" is missing'),
        (["z"], {"x": X}, ValueError, r"no output 'z'; it has \['y'\]"),
        ("y", {"x": X}, TypeError, "expected a list"),
        (None, {"x": X.astype(np.float64)}, TypeError, "x.*float64"),
        (None, {"x": X.astype(np.int32)}, TypeError, '"x" is (i|int)32; expected f(loat)?32'),
        (None, {"x": None}, TypeError, "x"),
        (None, {"x": X.T}, ValueError, r'"x" has shape \[3, 2\]; expected \[-1, 3\]'),
        (None, {"x": X[0]}, ValueError, r'"x" has shape \[3\]'),
    ],
)
def test_a_wrong_call_is_refused_and_does_no_harm(names, feeds, kind, cause):
    model = isobit.Model(SCALED)
    for _ in ("before there is a plan", "and after"):
        with pytest.raises(kind, match=cause):
            model.run(names, feeds)
        np.testing.assert_array_equal(model.run(None, {"x": X})[0], X * [1, 2, 3])


def zipped(data):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("model", data)
    return file.getvalue()


FORMATS = {
    "empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "zip archive": zipped(SCALED),
    "gzip": gzip.compress(SCALED),
    "pickle": pickle.dumps([1], protocol=4),
    "a Python pickle": pickle.dumps([1], protocol=5),
    "HTML": b"<!DOCTYPE html><title>Not found</title>",
    "safetensors": (16).to_bytes(8, "little") + b'{"a":          1',
    "a safetensors file": (264).to_bytes(8, "little") + b'{"a":' + b" " * 258 + b"1",  # It starts as ONNX does.
    "TensorFlow Lite": b"\x1c\0\0\0TFL3",
    "not an ONNX model": b"plain text",
}


@pytest.mark.parametrize("cause", FORMATS)
def test_another_format_is_named(cause, tmp_path):
    (tmp_path / "model.onnx").write_bytes(FORMATS[cause])
    for source in (FORMATS[cause], tmp_path / "model.onnx"):
        with pytest.raises(ValueError, match=cause):
            isobit.Model(source)


def test_a_file_that_is_cut_anywhere_says_so():
    model = onnx.load_from_string(SCALED)
    del model.opset_import[1:]  # Without its last opset, the file would still be whole.
    file = model.SerializeToString()
    for size in range(1, len(file)):
        with pytest.raises(ValueError, match="cut short"):
            isobit.Model(file[:size])


def test_what_is_not_a_file_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError):
        isobit.Model(tmp_path / "absent.onnx")
    with pytest.raises(ValueError, match=tmp_path.name):
        isobit.Model(tmp_path)
    with pytest.raises(TypeError):
        isobit.Model(onnx.load_from_string(SCALED))
    with pytest.raises(ValueError, match="precision"):
        isobit.Model(SCALED, precision="f8")


@pytest.fixture
def external(tmp_path):
    """Saves a model in a folder of its own. Its weights are both inside that folder and outside it."""
    (tmp_path / "model/below").mkdir(parents=True)
    for name in ("outside.bin", "model-2.bin", "model/below/weights.bin"):
        (tmp_path / name).write_bytes(np.float32([9, 1, 2, 3]).tobytes())

    def save(location, offset=4, length=12):
        model = onnx.load_from_string(SCALED)
        weight = model.graph.initializer[0]
        weight.ClearField("float_data")
        weight.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": location, "offset": offset, "length": length}.items():
            weight.external_data.add(key=key, value=str(value))
        (path := tmp_path / "model/model.onnx").write_bytes(model.SerializeToString())
        return path

    return save


def test_external_weights_load_from_beneath_the_folder(external, tmp_path, monkeypatch):
    (tmp_path / "model/link.bin").symlink_to("below/weights.bin")
    (tmp_path / "linked").symlink_to("model")
    monkeypatch.chdir(tmp_path / "model")
    for location in ("below/weights.bin", "./below/weights.bin", "link.bin"):
        for path in (external(location), "model.onnx", tmp_path / "linked/model.onnx"):
            np.testing.assert_array_equal(isobit.Model(path).run(None, {"x": X})[0], X * [1, 2, 3])


@pytest.mark.parametrize(
    "location",
    ["../outside.bin", "below/../../outside.bin", "../model-2.bin", "{}/outside.bin", "link", "up/outside.bin"],
)
def test_external_weights_cannot_lie_outside_the_folder(external, tmp_path, location):
    (tmp_path / "model/link").symlink_to(tmp_path / "outside.bin")
    (tmp_path / "model/up").symlink_to(tmp_path)
    with pytest.raises(ValueError, match="outside the model's folder"):
        isobit.Model(external(location.format(tmp_path)))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.bin"], "absent.bin"),
        (["below"], "below"),
        (["below/weights.bin", 8], "cut short"),
        (["below/weights.bin", -4], "expected a size"),
        (["below/weights.bin", 2**70], "expected a size"),
        (["below/weights.bin", 0, 16], "16 external bytes; expected 12"),
    ],
)
def test_bad_external_weights_are_refused(external, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        isobit.Model(external(*arguments))


def test_bytes_cannot_have_external_weights(external):
    with pytest.raises(ValueError, match="loaded by its path"):
        isobit.Model(external("below/weights.bin").read_bytes())


INDEXED = {
    "Gather": ("int64[2] i", "y = Gather (x, i)", [0, 1]),
    "GatherElements": ("int64[1, 2] i", "y = GatherElements (x, i)", [[0, 1]]),
    "GatherND": ("int64[1, 2] i", "y = GatherND (x, i)", [[0, 1]]),
    "ScatterElements": ("int64[2, 3] i", "y = ScatterElements (x, i, x)", [[0, 0, 0], [1, 1, 1]]),
    "ScatterND": ("int64[2, 1] i", "y = ScatterND (x, i, x)", [[0], [1]]),
    "ReverseSequence": ("int64[3] i", "y = ReverseSequence (x, i)", [1, 2, 1]),
}


@pytest.mark.parametrize("index", [4, -4, 2**32, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("name", INDEXED)
def test_an_index_out_of_range_is_refused(name, constant, index):
    port, body, good = INDEXED[name]
    bad = np.array(good)
    bad.flat[-1] = index
    model = onnx.load_from_string(parse(f"main (float[2, 3] x, {port}) => (y) {{ {body} }}"))
    if constant:
        model.graph.initializer.append(onnx.numpy_helper.from_array(bad, "i"))
    with pytest.raises(ValueError, match=f"{name} node.*(index|length)"):
        isobit.Model(model.SerializeToString()).run(None, {"x": X} | ({} if constant else {"i": bad}))


@pytest.mark.parametrize("length", [-1, 3])
@pytest.mark.parametrize("activation", ["Tanh", "Softsign"])  # The second is not one of the library's own cells.
def test_a_sequence_length_out_of_range_is_refused(activation, length):
    text = f"""main (float[2, 1, 1] x, int32[1] n) => (y) <float[1, 1, 1] w = {{1}}> {{
        y = RNN <hidden_size = 1, activations = ["{activation}"]> (x, w, w, "", n)
    }}"""
    with pytest.raises(ValueError, match=r"RNN node.*(index|length)"):
        isobit.Model(parse(text)).run(None, {"x": np.ones((2, 1, 1), np.float32), "n": [length]})


@pytest.mark.parametrize("name", ["Div", "Mod"])
def test_an_integer_division_by_zero_is_refused(name):
    model = isobit.Model(parse(f"main (int64[1] a, int64[1] b) => (y) {{ y = {name} (a, b) }}"))
    with pytest.raises(ValueError, match="zero"):
        model.run(None, {"a": [1], "b": [0]})
    assert model.run(None, {"a": [-(2**63)], "b": [-1]})[0] == {"Div": -(2**63), "Mod": 0}[name]
