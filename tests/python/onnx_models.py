"""Small ONNX models for tests, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

IR_VERSION = 11
CUSTOM_DOMAINS = ["com.microsoft", "local"]


def port(name, like=None):
    """An input or output with an array's type and shape. With no array it declares neither."""
    if like is None:
        return onnx.ValueInfoProto(name=name)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(like.dtype), like.shape)


def opsets(version):
    return [helper.make_opsetid("", version), *(helper.make_opsetid(domain, 1) for domain in CUSTOM_DOMAINS)]


def make_model(nodes, inputs, outputs, weights=None, opset=21, functions=()):
    """`inputs` and `weights` map names to arrays, and `outputs` is a list of names."""
    initialisers = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(nodes, "main", list(map(port, inputs, inputs.values())), list(map(port, outputs)))
    graph.initializer.extend(initialisers)
    return helper.make_model(graph, opset_imports=opsets(opset), functions=functions, ir_version=IR_VERSION)


def parse(text, opset=21):
    """The bytes of a model in ONNX's textual syntax, which is given without its header."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


def oracle(path_or_bytes):
    """ONNX Runtime on one thread, with each node as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path_or_bytes, options, ["CPUExecutionProvider"], enable_fallback=False)


def assert_outputs_close(found, expected, tolerance=1e-4, floor=0.0):
    """Floats are within `tolerance` of each output's largest value, or of `floor`. Other types are equal."""
    for place, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), f"output {place}"
        if theirs.dtype.kind == "f":
            bound = tolerance * np.abs(theirs).max(initial=floor, where=np.isfinite(theirs))
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound, err_msg=f"output {place}")
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=f"output {place}")


def bits(outputs):
    return [(y.dtype, y.shape, y.tobytes()) for y in outputs]
