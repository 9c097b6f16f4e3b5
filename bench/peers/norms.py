"""The normalisation workloads."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from onnx.helper import make_node
from torch import Tensor
from torch.nn import functional

import isobit
import isobit.torch
from peers.runtime import LIKE_ORT, session
from timing import Work
from workloads import Workload

EPS = 1e-5
Norm = Callable[[Tensor, Tensor, Tensor], Tensor]  # Of x, weight and bias.


def in_pytorch(of: Workload, mean: Tensor, variance: Tensor) -> Norm:
    norms: dict[str, Norm] = {
        "layer": lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
        "rms": lambda x, w, b: functional.rms_norm(x, w.shape, w, EPS),
        "batch": lambda x, w, b: functional.batch_norm(x, mean, variance, w, b, of.training),
        "group": lambda x, w, b: functional.group_norm(x, of.groups, w, b),
        "instance": lambda x, w, b: functional.instance_norm(x, weight=w, bias=b),
        "lrn": lambda x, w, b: functional.local_response_norm(x, of.window),
    }
    return norms[of.kind]


def in_isobit(of: Workload, mean: Any, variance: Any, **out: Any) -> Norm:
    package = isobit.torch.functional if of.backward else isobit
    norms: dict[str, Norm] = {
        "layer": lambda x, w, b: package.layer_norm(x, w, b, **out),
        "rms": lambda x, w, b: package.rms_norm(x, w, **out),
        "batch": lambda x, w, b: package.batch_norm(x, mean, variance, w, b, training=of.training, **out),
        "group": lambda x, w, b: package.group_norm(x, of.groups, w, b, **out),
        "instance": lambda x, w, b: package.instance_norm(x, w, b, **out),
        "lrn": lambda x, w, b: package.lrn(x, of.window, **out),
    }
    return norms[of.kind]


def in_runtime(of: Workload, x: Tensor, **weights: Tensor) -> Work:
    nodes = {
        "layer": [make_node("LayerNormalization", ["x", "w", "b"], ["y"])],
        "rms": [make_node("RMSNormalization", ["x", "w"], ["y"])],
        "batch": [make_node("BatchNormalization", ["x", "w", "b", "m", "v"], ["y"])],
        "group": [make_node("GroupNormalization", ["x", "w", "b"], ["y"], num_groups=of.groups)],
        "instance": [make_node("InstanceNormalization", ["x", "w", "b"], ["y"])],
        "lrn": [make_node("LRN", ["x"], ["y"], size=of.window)],
    }
    return session(nodes[of.kind], {"x": x.numpy()}, {name: tensor.numpy() for name, tensor in weights.items()})


def backward_of(norm: Norm, inputs: list[Tensor], dy: Tensor) -> Work:
    y = norm(*inputs)
    return lambda: torch.autograd.grad(y, inputs, dy, retain_graph=True, allow_unused=True)[0]


def functions(of: Workload) -> dict[str, Work]:
    dtype = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}[of.type]
    x = torch.randn(of.shape, dtype=dtype)
    x = x.to(memory_format=torch.channels_last) if of.channels_last else x
    weight, bias, mean, variance = (torch.rand(of.shape[1], dtype=dtype) + shift for shift in (0.5, -0.5, -0.5, 0.5))
    norms = {"Isobit": in_isobit(of, mean, variance), "PyTorch": in_pytorch(of, mean, variance)}
    if of.kind == "lrn" and dtype != torch.float32:
        del norms["PyTorch"]  # It has no such kernel.
    if of.backward:
        inputs, dy = [tensor.requires_grad_() for tensor in (x, weight, bias)], torch.randn_like(x)
        return {name: backward_of(norm, inputs, dy) for name, norm in norms.items()}
    works: dict[str, Work] = {name: partial(norm, x, weight, bias) for name, norm in norms.items()}
    if dtype == torch.float32 and not of.channels_last and not of.training:
        works["ORT"] = in_runtime(of, x, w=weight, b=bias, m=mean, v=variance)
        arrays = [tensor.numpy() for tensor in (x, weight, bias, mean, variance)]
        works[LIKE_ORT] = partial(in_isobit(of, *arrays[3:], out=torch.empty_like(x).numpy()), *arrays[:3])
    return works
