"""The linear workloads."""

from functools import partial

import torch
from onnx.helper import make_node
from torch import nn

import isobit
from peers.recurrent import quantised
from peers.runtime import session
from timing import Work
from workloads import Workload


def functions(w: Workload) -> dict[str, Work]:
    layer, x = nn.Linear(w.shape[-1], w.units).requires_grad_(False), 2 * torch.rand(w.shape) - 1
    works: dict[str, Work] = {
        "Isobit": partial(isobit.Linear(layer.weight, layer.bias, precision=w.type), x.numpy()),
        "PyTorch": partial(quantised(layer) if w.type == "int8" else layer, x),
    }
    if w.type == "f32":
        weights = {"w": layer.weight.numpy(), "b": layer.bias.numpy()}
        works["ORT"] = session([make_node("Gemm", ["x", "w", "b"], ["y"], transB=1)], {"x": x.numpy()}, weights)
    return works
