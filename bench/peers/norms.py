"""The normalisation workloads, from their names: "norm group silu 2x320x64x64 nhwc f32 forward"."""

from collections.abc import Callable
from functools import partial

import torch
from onnx.helper import make_node
from torch import Tensor
from torch.nn import functional

import isobit
import isobit.torch
from peers.runtime import session
from timing import Work

GROUPS, WINDOW, EPS = 32, 5, 1e-5
Norm = Callable[[Tensor, Tensor, Tensor], Tensor]  # Of x, weight and bias.


def in_pytorch(kind: str, mean: Tensor, variance: Tensor, training: bool) -> Norm:
    norms: dict[str, Norm] = {
        "layer": lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
        "rms": lambda x, w, b: functional.rms_norm(x, w.shape, w, EPS),
        "batch": lambda x, w, b: functional.batch_norm(x, mean, variance, w, b, training).relu_(),
        "group": lambda x, w, b: functional.silu(functional.group_norm(x, GROUPS, w, b), not x.requires_grad),
        "lrn": lambda x, w, b: functional.local_response_norm(x, WINDOW),
    }
    return norms[kind]


def in_isobit(kind: str, mean: Tensor, variance: Tensor, training: bool, backward: bool) -> Norm:
    package = isobit.torch.functional if backward else isobit
    norms: dict[str, Norm] = {
        "layer": package.layer_norm,
        "rms": lambda x, w, b: package.rms_norm(x, w),
        "batch": lambda x, w, b: package.batch_norm(x, mean, variance, w, b, training=training, activation="relu"),
        "group": lambda x, w, b: package.group_norm(x, GROUPS, w, b, activation="silu"),
        "lrn": lambda x, w, b: package.lrn(x, WINDOW),
    }
    return norms[kind]


def in_runtime(kind: str, x: Tensor, **weights: Tensor) -> Work:
    nodes = {
        "layer": [make_node("LayerNormalization", ["x", "w", "b"], ["y"])],
        "rms": [make_node("RMSNormalization", ["x", "w"], ["y"])],
        "batch": [make_node("BatchNormalization", ["x", "w", "b", "m", "v"], ["z"]), make_node("Relu", ["z"], ["y"])],
        "group": [
            make_node("GroupNormalization", ["x", "w", "b"], ["z"], num_groups=GROUPS),
            make_node("Sigmoid", ["z"], ["s"]),
            make_node("Mul", ["z", "s"], ["y"]),
        ],
        "lrn": [make_node("LRN", ["x"], ["y"], size=WINDOW)],
    }
    return session(nodes[kind], {"x": x.numpy()}, {name: tensor.numpy() for name, tensor in weights.items()})


def backward_of(norm: Norm, inputs: list[Tensor], dy: Tensor) -> Work:
    y = norm(*inputs)
    return lambda: torch.autograd.grad(y, inputs, dy, retain_graph=True, allow_unused=True)[0]


def functions(words: list[str]) -> dict[str, Work]:
    kind, training, backward = words[1], "training" in words, "backward" in words
    shape = [int(size) for size in next(word for word in words if word[0].isdigit()).split("x")]
    dtype = torch.bfloat16 if "bf16" in words else torch.float32
    x = torch.randn(shape, dtype=dtype)
    x = x.to(memory_format=torch.channels_last) if "nhwc" in words else x
    weight, bias, mean, variance = (torch.rand(shape[1], dtype=dtype) + shift for shift in (0.5, -0.5, -0.5, 0.5))
    norms = {
        "Isobit": in_isobit(kind, mean, variance, training, backward),
        "PyTorch": in_pytorch(kind, mean, variance, training),
    }
    if backward:
        inputs, dy = [tensor.requires_grad_() for tensor in (x, weight, bias)], torch.randn_like(x)
        return {name: backward_of(norm, inputs, dy) for name, norm in norms.items()}
    works: dict[str, Work] = {name: partial(norm, x, weight, bias) for name, norm in norms.items()}
    if dtype == torch.float32 and "nhwc" not in words and not training:
        works["ORT"] = in_runtime(kind, x, w=weight, b=bias, m=mean, v=variance)
    return works
