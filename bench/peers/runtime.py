"""One operation in ONNX Runtime."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper

LIKE_ORT = "Isobit, like ORT"  # On NumPy arrays, with the output allocated beforehand. ORT is set against it if given.
Arrays = dict[str, np.ndarray[Any, Any]]


def session(nodes: list[onnx.NodeProto], inputs: Arrays, weights: Arrays) -> Callable[[], Any]:
    """A call that runs the nodes into outputs allocated beforehand, and returns the first. The last node gives them."""
    floats = onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        nodes,
        "workload",
        [helper.make_tensor_value_info(name, floats, array.shape) for name, array in inputs.items()],
        [helper.make_tensor_value_info(name, floats, None) for name in nodes[-1].output],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    versions = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    model = helper.make_model(graph, opset_imports=versions, ir_version=11)
    loaded = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    binding, outputs = loaded.io_binding(), loaded.run(None, inputs)
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for name, array in zip(nodes[-1].output, outputs, strict=True):
        binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)

    def run() -> Any:
        loaded.run_with_iobinding(binding)
        return outputs[0]

    return run
