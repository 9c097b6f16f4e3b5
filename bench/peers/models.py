"""A whole model in each runtime. Each call takes NumPy arrays by name, and returns a list of new ones."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import openvino
import tract
from numpy.typing import NDArray

import isobit
from models import Feeds

Call = Callable[[], list[NDArray[Any]]]


def in_isobit(path: Path, feeds: Feeds, threads: int) -> Call:
    isobit.set_num_threads(threads)
    model = isobit.Model(path)
    return lambda: model.run(None, feeds)


def in_onnx_runtime(path: Path, feeds: Feeds, threads: int) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)


def in_tract(path: Path, feeds: Feeds, threads: int) -> Call:
    """Its Python package has no setting for threads. It is told the shapes, so that it can optimise for them."""
    model = tract.onnx().load(path)
    arrays = [feeds[model.input_name(index)] for index in range(model.input_count())]
    for index, x in enumerate(arrays):
        model.set_input_fact(index, ",".join([*map(str, x.shape), f"{x.dtype.kind}{8 * x.itemsize}"]))
    for index in range(model.output_count()):
        model.set_output_fact(index, None)  # Declared shapes can be wrong.
    state = model.into_model().into_runnable().spawn_state()
    return lambda: [y.to_numpy() for y in state.run(arrays)]


def in_openvino(path: Path, feeds: Feeds, threads: int) -> Call:
    """It too is told the shapes. Where the processor has bfloat16, it would choose that over f32."""
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(x.shape) for name, x in feeds.items()})
    options = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(model, "CPU", options | {"ENABLE_HYPER_THREADING": True}).create_infer_request()
    return lambda: list(request.infer(feeds, share_inputs=True).values())


PEERS = {"ORT": in_onnx_runtime, "tract": in_tract, "OpenVINO": in_openvino}
