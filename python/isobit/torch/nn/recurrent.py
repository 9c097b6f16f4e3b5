"""The recurrent modules.

Their results are new tensors and not views, as a caller may `detach_` them. So their shapes are changed in place.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.nn.utils.rnn import PackedSequence

from isobit import _frameworks
from isobit.torch import _conventions, _frozen, _private, _recurrent, _recurrent_operators, _reference
from isobit.torch._dispatch import Unsupported, is_exporting, needs_gradient, require_supported, run_while_tracing
from isobit.torch._recurrent import F32, Results, Types
from isobit.torch._reference import Structure
from isobit.torch.nn._base import forward

_Packed = dict  # Frozen modules that were saved by 0.1.0 name this.

_cached_names = functools.cache(_frameworks.torch_names)


@run_while_tracing
def _weight_names(*structure: Any) -> tuple[str, ...]:
    return tuple(_cached_names(*structure))


def _parts(state: Any, paired: bool) -> tuple[Tensor | None, Tensor | None]:
    if state is None or not paired:
        return state, None
    if not isinstance(state, (tuple, list)) or len(state) != 2 or state[0] is None or state[1] is None:
        raise Unsupported("an LSTM's state that is not a pair")
    return state[0], state[1]


def _run(
    module: nn.Module | None,
    structure: Structure,
    weights: Sequence[Tensor],
    lengths: Tensor | None,
    types: Types,
    x: Tensor,
    hidden: Tensor | None,
    cell: Tensor | None,
) -> Results:
    """Runs the layers that the weights belong to. The module is given if they are all of its layers."""
    frozen = module if module is not None and _frozen.is_frozen(module) else None
    if is_dynamo_compiling():
        return _recurrent_operators.trace(frozen, structure, types, x, hidden, cell, weights)
    network = None if frozen is None else _frozen.packed_weights(frozen, structure, weights, x, lengths, types.products)
    network = network or _recurrent.network_for(structure, x, weights, lengths, types.products)
    return _recurrent.run(network, structure, lengths, types, x, hidden, cell, weights)


def _run_with_dropout(
    module: Any,
    structure: Structure,
    weights: Sequence[Tensor],
    lengths: Tensor | None,
    types: Types,
    x: Tensor,
    hidden: Tensor | None,
    cell: Tensor | None,
) -> Results:
    layers, sides = module.num_layers, 1 + structure.bidirectional
    if any(part is not None and part.shape[0] != layers * sides for part in (hidden, cell)):
        raise Unsupported("a state of an unexpected shape")
    each, finals = len(weights) // layers, []
    for layer in range(layers):
        own = [None if part is None else part[layer * sides : (layer + 1) * sides] for part in (hidden, cell)]
        x = F.dropout(x, module.dropout).to(types.products) if layer else x
        x, *final = _run(None, structure, weights[layer * each : (layer + 1) * each], lengths, types, x, own[0], own[1])
        finals.append([part for part in final if part is not None])
    joined = [torch.cat(parts) for parts in zip(*finals, strict=True)]
    return x, joined[0], joined[1] if len(joined) > 1 else None


def _run_stack(
    module: Any,
    structure: Structure,
    layers: int | None,
    lengths: Tensor | None,
    x: Tensor,
    hidden: Tensor | None,
    cell: Tensor | None,
) -> Results:
    """Takes time-major inputs, and gives results of PyTorch's types. A cell has None for its layers."""
    read = _private.attributes if layers is None or is_dynamo_compiling() else _private.flat_weights
    weights = read(module, _weight_names(layers, structure.biased, structure.bidirectional, structure.projected))
    types, autocast = F32, _conventions.autocast_type(x)
    if autocast is not None or x.dtype is not torch.float32:
        form: _conventions.Form = "cell" if layers is None else "layer" if lengths is None else "packed"
        given = [None if tensor is None else tensor.dtype for tensor in (weights[0], x, hidden, cell)]
        types = _conventions.recurrent_types(form, structure.mode, structure.projected, x.device, autocast, *given)
        # A cell takes float32 as it is, since a cast would cost as much as the step.
        if x.dtype is not types.products and (layers is not None or x.dtype is not torch.float32):
            x = x.to(types.products)
    require_supported(x, hidden, cell, *weights, dtype=types.products)

    has_dropout = layers is not None and layers > 1 and module.training and module.dropout > 0
    y, hidden, cell = (_run_with_dropout if has_dropout else _run)(
        module, structure, weights, lengths, types, x, hidden, cell
    )
    if hidden.requires_grad and not is_dynamo_compiling() and _frozen.is_frozen(module) and needs_gradient(*weights):
        # A hand-written update is likely to follow, and may go through `.data`.
        hidden.grad_fn.register_hook(lambda *_: _frozen.refresh(module))  # type: ignore[union-attr]
    return y, hidden, cell


def _structure_of(module: nn.RNNBase) -> Structure:
    return Structure(module.mode, bool(module.bias), bool(module.bidirectional), module.proj_size > 0)


def _squeezed(result: Tensor | None, axis: int) -> Any:
    return None if result is None else result.squeeze_(axis)


def _lifted(state: Tensor | None, axis: int) -> Tensor | None:
    if state is not None and not isinstance(state, Tensor):
        raise Unsupported("a state that is not a tensor")
    return None if state is None else state.unsqueeze(axis)


def _reordered(state: Tensor | None, order: Tensor | None) -> Any:
    """A state of the wrong shape is left for the library to refuse."""
    if state is None or order is None or state.shape[1:2] != order.shape:
        return state
    return state.index_select(1, order)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _run_packed(module: nn.RNNBase, packed: PackedSequence, *state: Tensor | None) -> Any:
    """Its shapes depend on its data, which a compiler cannot follow."""
    if packed.data.ndim != 2 or bool((packed.batch_sizes.diff() > 0).any()):
        raise Unsupported("a PackedSequence that is not well formed")
    lengths = _reference.transposed_counts(packed.batch_sizes)
    initial = [_reordered(part, packed.sorted_indices) for part in state]
    y, *final = _run_stack(module, _structure_of(module), module.num_layers, lengths, packed.data, *initial)
    return packed._replace(data=y), *(_reordered(part, packed.unsorted_indices) for part in final)


def _layers(module: nn.RNNBase, x: Any, hx: Any) -> Any:
    structure, paired = _structure_of(module), module.mode == "LSTM"
    hidden, cell = _parts(hx, paired)
    if isinstance(x, PackedSequence):
        y, hidden, cell = _run_packed(module, x, hidden, cell)
    elif x.ndim == 2:
        lifted = x.unsqueeze(1), _lifted(hidden, 1), _lifted(cell, 1)
        y, hidden, cell = (
            _squeezed(each, 1) for each in _run_stack(module, structure, module.num_layers, None, *lifted)
        )
    elif x.ndim != 3:
        raise Unsupported("inputs of an unexpected shape")
    elif module.batch_first:
        y, hidden, cell = _run_stack(module, structure, module.num_layers, None, x.transpose(0, 1), hidden, cell)
        y.transpose_(0, 1)
    else:
        y, hidden, cell = _run_stack(module, structure, module.num_layers, None, x, hidden, cell)
    return y, (hidden, cell) if paired else hidden


def _torch_forward(module: nn.Module, *inputs: Any) -> Any:
    kind: Any = next(kind for kind in _TORCH_CLASSES if isinstance(module, kind))
    return kind.forward(module, *inputs)


_TORCH_CLASSES = (nn.LSTM, nn.GRU, nn.RNN, nn.LSTMCell, nn.GRUCell, nn.RNNCell)
_uncompiled_torch_forward = torch.compiler.disable(_torch_forward)


def _torch_layers(module: nn.RNNBase, *inputs: Any) -> Any:
    """torch.compile cannot trace PyTorch's own layers. It would have broken the graph at this one."""
    compiling = is_dynamo_compiling() and not is_exporting()
    return (_uncompiled_torch_forward if compiling else _torch_forward)(module, *inputs)


def _mode_of(cell: nn.RNNCellBase) -> str:
    if not isinstance(cell, nn.RNNCell):
        return "LSTM" if isinstance(cell, nn.LSTMCell) else "GRU"
    if cell.nonlinearity not in ("tanh", "relu"):
        raise Unsupported("an unknown nonlinearity")
    return f"RNN_{cell.nonlinearity.upper()}"


def _cell(module: nn.RNNCellBase, x: Tensor, hx: Any) -> Any:
    structure = Structure(_mode_of(module), bool(module.bias), is_cell=True)
    hidden, cell = _parts(hx, structure.mode == "LSTM")
    if x.ndim not in (1, 2):
        raise Unsupported("inputs of an unexpected shape")
    _, hidden, cell = _run_stack(module, structure, None, None, x, hidden, cell)
    return hidden if cell is None else (hidden, cell)


class Recurrent(nn.Module):
    """What layers and cells share: weights that are read afresh on every call, or packed once if `frozen` is set."""

    frozen: bool = False
    refresh = _frozen.refresh


def move(self: nn.Module, *arguments: Any, **options: Any) -> Any:
    """Behind `.to()`: lets go of the packed weights, which may be on the device that the module is leaving."""
    _frozen.refresh(self)
    methods = (vars(kind).get(_private.MOVE_METHOD, move) for kind in type(self).__mro__)
    return next(method for method in methods if method is not move)(self, *arguments, **options)


setattr(Recurrent, _private.MOVE_METHOD, move)


class _Layers(Recurrent):
    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> Any:
        x = input.data if isinstance(input, PackedSequence) else input
        return forward(self, x, _layers, _torch_layers, input, hx)


class RNN(_Layers, nn.RNN):
    pass


class LSTM(_Layers, nn.LSTM):
    pass


class GRU(_Layers, nn.GRU):
    pass


class _Cell(Recurrent):
    def forward(self, input: Tensor, hx: Any = None) -> Any:
        return forward(self, input, _cell, _torch_forward, input, hx)


class RNNCell(_Cell, nn.RNNCell):
    pass


class LSTMCell(_Cell, nn.LSTMCell):
    pass


class GRUCell(_Cell, nn.GRUCell):
    pass
