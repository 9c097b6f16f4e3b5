"""ONNX models, and normalisation, recurrent layers and bfloat16 math on NumPy arrays and PyTorch tensors.

Arrays come in without a copy, with any strides, and results are of the input's kind and memory order. For modules with
autograd, see `isobit.torch`.
"""

from isobit import _core, bf16
from isobit._linear import Linear
from isobit._model import Model, Port, Stream
from isobit._norms import batch_norm, group_norm, instance_norm, layer_norm, lrn, rms_norm
from isobit._recurrent import GRU, LSTM, RNN
from isobit._runtime import info, set_num_threads
from isobit._types import Weights

__version__ = _core.version()
__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Linear",
    "Model",
    "Port",
    "Stream",
    "Weights",
    "batch_norm",
    "bf16",
    "group_norm",
    "info",
    "instance_norm",
    "layer_norm",
    "lrn",
    "rms_norm",
    "set_num_threads",
]
