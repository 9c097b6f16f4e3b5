"""Isobit's operations made of PyTorch's, for what Isobit does not take and for second derivatives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from isobit._types import Activation


class NormOptions(NamedTuple):
    kind: str
    eps: float
    activation: Activation = None
    axis: int = -1
    axis_count: int = 1
    groups: int = 1
    training: bool = False
    unbiased: bool = True


class WindowOptions(NamedTuple):
    size: int
    alpha: float
    beta: float
    k: float
    within_channel: bool
    convention: str


class Structure(NamedTuple):
    """Of a stack of recurrent layers."""

    mode: str
    biased: bool
    bidirectional: bool = False
    projected: bool = False
    is_cell: bool = False

    @property
    def weights_a_plane(self) -> int:
        """A plane is one direction of one layer."""
        return 2 + 2 * self.biased + self.projected


_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "identity": lambda x: x,
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "silu": F.silu,
    "gelu": F.gelu,
}


def split_activation(activation: Activation) -> tuple[str, list[float]]:
    if isinstance(activation, tuple):
        return activation[0], [float(number) for number in activation[1:]]
    return activation or "identity", []


def _activate(x: Tensor, activation: Activation) -> Tensor:
    name, numbers = split_activation(activation)
    if name not in _ACTIVATIONS:
        raise ValueError(f"activation is {name!r}; expected one of {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[name](x, *numbers)


def _over_axes(x: Tensor, weight: Tensor | None, bias: Tensor | None, options: NormOptions) -> Tensor:
    axes, last = tuple(range(options.axis, options.axis + options.axis_count)), tuple(range(-options.axis_count, 0))
    moved, shape = x.movedim(axes, last), [x.shape[axis] for axis in axes]
    if options.kind == "layer":
        return F.layer_norm(moved, shape, weight, bias, options.eps).movedim(last, axes)
    y = F.rms_norm(moved, shape, weight, options.eps)
    return (y if bias is None else y + bias).movedim(last, axes)


def _batch_norm(
    options: NormOptions,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    var: Tensor | None,
    momentum: float,
) -> Tensor:
    if options.training and not options.unbiased and mean is not None and var is not None:
        batch_var, batch_mean = torch.var_mean(x.detach(), [0, *range(2, x.ndim)], correction=0)
        mean.lerp_(batch_mean.to(mean.dtype), momentum)
        var.lerp_(batch_var.to(var.dtype), momentum)
        mean = var = None
    return F.batch_norm(x, mean, var, weight, bias, options.training, momentum, options.eps)


def norm(
    options: NormOptions,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None = None,
    mean: Tensor | None = None,
    var: Tensor | None = None,
    momentum: float = 0.0,
) -> tuple[Tensor, Tensor | None]:
    """y, and the sum if a residual was added first."""
    if weight is None and bias is not None:  # Some of PyTorch's derivatives fail on a bias alone.
        weight = torch.ones_like(bias)
    total = None
    if options.kind == "batch":
        y = _batch_norm(options, x, weight, bias, mean, var, momentum)
        y = y if residual is None else y + residual
    elif options.kind == "group":
        y = F.group_norm(x, options.groups, weight, bias, options.eps)
    elif options.kind == "instance":
        y = F.instance_norm(x, weight=weight, bias=bias, eps=options.eps)
    else:
        total = None if residual is None else x + residual
        y = _over_axes(x if total is None else total, weight, bias, options)
    return _activate(y, options.activation), total


def lrn(options: WindowOptions, x: Tensor) -> Tensor:
    size, alpha = options.size, options.alpha
    if options.convention not in ("onnx", "torch", "onednn", "tensorflow"):
        raise ValueError(f"convention is {options.convention!r}; expected onnx, torch, onednn or tensorflow")
    before = size // 2 if options.convention == "torch" else (size - 1) // 2
    after = size // 2 if options.convention == "onnx" else (size - 1) // 2
    total = x * x
    for axis in range(2, x.ndim) if options.within_channel else [1]:
        padded = F.pad(total.movedim(axis, -1), (before, after))
        total = padded.unfold(-1, before + after + 1, 1).sum(-1).movedim(-1, axis)
        alpha /= 1 if options.convention == "tensorflow" else size
    return x * (options.k + alpha * total).pow(-options.beta)


def _step(structure: Structure, weights: Sequence[Tensor], x: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    biases = weights[2:4] if structure.biased else (None, None)
    from_input, from_hidden = F.linear(x, weights[0], biases[0]), F.linear(state[0], weights[1], biases[1])
    if structure.mode == "LSTM":
        admit, forget, candidate, output = (from_input + from_hidden).chunk(4, 1)
        cell = forget.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
        hidden = output.sigmoid() * cell.tanh()
        return [F.linear(hidden, weights[-1]) if structure.projected else hidden, cell]
    if structure.mode == "GRU":
        reset, update, _ = (from_input + from_hidden).sigmoid().chunk(3, 1)
        candidate = (from_input.chunk(3, 1)[2] + reset * from_hidden.chunk(3, 1)[2]).tanh()
        return [candidate + update * (state[0] - candidate)]
    return [(F.relu if structure.mode == "RNN_RELU" else torch.tanh)(from_input + from_hidden)]


def _direction(
    structure: Structure, weights: Sequence[Tensor], steps: Sequence[Tensor], state: Sequence[Tensor]
) -> tuple[list[Tensor], Sequence[Tensor]]:
    """A step has rows for the first few sequences. The others keep their state."""
    outputs = []
    for x in steps:
        taken = _step(structure, weights, x, [part[: len(x)] for part in state])
        state = [torch.cat([new, old[len(x) :]]) for new, old in zip(taken, state, strict=True)]
        outputs.append(taken[0])
    return outputs, state


def recurrent(
    structure: Structure,
    lengths: Tensor | None,
    x: Tensor,
    hidden: Tensor | None,
    cell: Tensor | None,
    *weights: Tensor,
) -> list[Tensor]:
    """y and the parts of the final state. With lengths, x holds packed sequences."""
    if structure.is_cell:
        lifted = [None if part is None else part.reshape(1, -1, part.shape[-1]) for part in (hidden, cell)]
        y, *final = recurrent(
            structure._replace(is_cell=False), None, torch.atleast_2d(x)[None], lifted[0], lifted[1], *weights
        )
        return [y, *(part[(0,) * (3 - x.ndim)] for part in final)]
    steps: Sequence[Tensor] = x.unbind() if lengths is None else x.split(transposed_counts(lengths).tolist())
    each, sides = structure.weights_a_plane, 1 + structure.bidirectional
    gate_rows, outputs = weights[1].shape
    widths = [outputs, gate_rows // 4][: 1 + (structure.mode == "LSTM")]
    initial = [
        x.new_zeros(len(weights) // each, len(steps[0]), width) if given is None else given
        for given, width in zip((hidden, cell), widths, strict=False)
    ]
    finals = []
    for first_plane in range(0, len(weights) // each, sides):
        halves = []
        for plane, way in zip(range(first_plane, first_plane + sides), (1, -1), strict=False):
            own = weights[plane * each : (plane + 1) * each]
            half, state = _direction(structure, own, steps[::way], [part[plane] for part in initial])
            halves.append(half[::way])
            finals.append(state)
        steps = [torch.cat(both, 1) for both in zip(*halves, strict=True)]
    y = torch.stack(list(steps)) if lengths is None else torch.cat(list(steps))
    return [y, *map(torch.stack, zip(*finals, strict=True))]


def transposed_counts(counts: Tensor) -> Tensor:
    """Turns the lengths of packed sequences into the number of sequences in each step, and back."""
    return counts.bincount()[1:].flip(0).cumsum(0).flip(0)


def gradients(
    function: Callable[..., Sequence[Any]],
    inputs: Sequence[Tensor | None],
    needs: Sequence[bool],
    upstream: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """Those of the function's inputs, given those of its results. Under `create_graph` they can be differentiated."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Copies keep out the paths by which one input depends on another.
        copies = [None if tensor is None else tensor.to(torch.float32, copy=True) for tensor in inputs]
        pairs = [(y, dy) for y, dy in zip(function(*copies), upstream, strict=False) if dy is not None]
    wanted = [copy for copy, need in zip(copies, needs, strict=True) if need and copy is not None]
    # A clone has memory. PyTorch 2.11's group norm misreads the tensor without any that stands for zeros.
    results, given = [y for y, _ in pairs], [dy.float().clone() for _, dy in pairs]
    found = iter(torch.autograd.grad(results, wanted, given, create_graph=create_graph, materialize_grads=True))
    needed = zip(inputs, needs, strict=True)
    return [next(found).to(tensor.dtype) if need and tensor is not None else None for tensor, need in needed]
