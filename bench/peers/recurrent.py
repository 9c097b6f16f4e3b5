"""The recurrent workloads."""

import copy
import warnings
from typing import Any

import numpy as np
import torch
from onnx.helper import make_node
from torch import Tensor, nn

import isobit
import isobit.torch
from peers.runtime import Arrays, session
from timing import Work
from workloads import Workload

ONNX_GATES = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2], "RNN": [0]}  # Among PyTorch's.


def onnx_weights(cell: str, layer: nn.RNNBase) -> Arrays:
    def stacked(name: str) -> Any:
        directions = [value for key, value in layer.state_dict().items() if key.startswith(name)]
        gates = ONNX_GATES[cell]
        return np.stack([value.unflatten(0, (len(gates), -1))[gates].flatten(0, 1).numpy() for value in directions])

    return {
        "W": stacked("weight_ih"),
        "R": stacked("weight_hh"),
        "B": np.hstack([stacked("bias_ih"), stacked("bias_hh")]),
    }


def in_runtime(cell: str, layer: nn.RNNBase, x: Tensor, state: list[Tensor], int8: bool) -> Work:
    weights, names = onnx_weights(cell, layer), ["h", "c"][: len(state)]
    inputs, outputs = ["x", "W", "R", "B", "", *names], ["y", *(f"last_{name}" for name in names)]
    attributes: dict[str, Any] = {"hidden_size": layer.hidden_size}
    attributes |= {"direction": "bidirectional" if layer.bidirectional else "forward"}
    attributes |= {"linear_before_reset": 1} if cell == "GRU" else {}
    if int8:
        step = layer.hidden_size**-0.5 / 63  # Without VNNI its pairs of products saturate beyond seven bits.
        weights |= {name: np.round(weights[name] / step).astype(np.int8).swapaxes(1, 2).copy() for name in "WR"}
        weights |= {"step": np.float32([step] * len(state[0])), "zero": np.int8([0] * len(state[0]))}
        inputs += ["", "step", "zero", "step", "zero"]
        cell, attributes["domain"] = "DynamicQuantizeLSTM", "com.microsoft"
    given = {name: tensor.numpy() for name, tensor in zip(["x", *names], [x, *state], strict=True)}
    return session([make_node(cell, inputs, outputs, **attributes)], given, weights)


def quantised(module: nn.Module) -> nn.Module:
    with warnings.catch_warnings(action="ignore"):  # PyTorch has deprecated it.
        return torch.ao.quantization.quantize_dynamic(nn.Sequential(module))[0]


def in_pytorch(cell: str, layer: nn.RNNBase, x: Tensor, state: list[Tensor], int8: bool) -> Work:
    """A single step goes to the cell class, which is faster."""
    module: nn.Module = layer
    if len(x) == 1 and not layer.bidirectional:
        module, x, state = getattr(nn, f"{cell}Cell")(layer.input_size, layer.hidden_size), x[0], [s[0] for s in state]
        module.load_state_dict({name.removesuffix("_l0"): value for name, value in layer.state_dict().items()})
    module, given = quantised(module) if int8 else module, tuple(state) if cell == "LSTM" else state[0]
    module.requires_grad_(False)
    return lambda: module(x, given)


def both_ways(layer: nn.Module, x: Tensor, state: Any, dy: Tensor) -> Work:
    inputs = [x, *layer.parameters()]
    return lambda: torch.autograd.grad(layer(x, state)[0], inputs, dy)[0]


def functions(w: Workload) -> dict[str, Work]:
    cell, int8, directions, units = w.kind.upper(), w.type == "int8", w.directions, w.units
    steps, batch, inputs = w.shape
    layer = getattr(nn, cell)(inputs, units, bidirectional=directions == 2)
    x = 2 * torch.rand(steps, batch, inputs) - 1
    state = [2 * torch.rand(directions, batch, units) - 1 for _ in range(1 + (cell == "LSTM"))]
    given = tuple(state) if cell == "LSTM" else state[0]
    if w.backward:
        layers = {"Isobit": isobit.torch.convert(copy.deepcopy(layer)), "PyTorch": layer}
        dy = torch.randn(steps, batch, directions * units)
        return {name: both_ways(each, x.requires_grad_(), given, dy) for name, each in layers.items()}

    network = getattr(isobit, cell).from_torch(layer.state_dict(), precision="int8" if int8 else "f32")
    arrays = x.numpy(), tuple(part.numpy() for part in state) if cell == "LSTM" else state[0].numpy()

    return {
        "Isobit": lambda: network(*arrays),
        "PyTorch": in_pytorch(cell, layer, x, state, int8),
        "ORT": in_runtime(cell, layer, x, state, int8 and cell == "LSTM"),  # It has int8 for no other cell.
    }
