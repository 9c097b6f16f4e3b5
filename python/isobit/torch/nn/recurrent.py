"""The recurrent modules."""

from collections.abc import Sequence
from typing import Any

import torch
import torch._dynamo.config
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from isobit import _core
from isobit.torch import _recurrent
from isobit.torch._dispatch import PRECISIONS, is_served, is_traced, needs_gradient
from isobit.torch._recurrent import Results, Structure


class _Packed(dict[tuple[torch.dtype, torch.device], _core.Network]):
    """A frozen module's networks. A copy starts empty."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Packed, ()


def _autocast(x: Tensor) -> Tensor:
    if torch._C._is_any_autocast_enabled() and x.dtype in PRECISIONS and torch.is_autocast_enabled(x.device.type):
        return x.to(torch.get_autocast_dtype(x.device.type))
    return x


def _parts(state: Any, paired: bool) -> tuple[Tensor | None, Tensor | None]:
    if state is None or not paired:
        return state, None
    if not isinstance(state, (tuple, list)) or len(state) != 2:
        raise TypeError(f"hx is of type {type(state).__name__}; expected an LSTM's pair (hidden, cell)")
    return state[0], state[1]


def _reordered(state: Tensor | None, order: Tensor | None, batch: int) -> Tensor | None:
    """A state of the wrong shape is left for the library to refuse."""
    if state is None or order is None or state.shape[1:2] != (batch,):
        return state
    return state.index_select(1, order)


class Recurrent(nn.Module):
    """What layers and cells share: weights that are packed on every call, or once if `frozen` is set."""

    frozen: bool = False
    _packed: _Packed | None = None

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        cls._allow_compiling()
        return super().__new__(cls)

    @staticmethod
    def _allow_compiling() -> None:
        """Otherwise `torch.compile` refuses every subclass of nn.LSTM, whatever its forward does."""
        torch._dynamo.config.allow_rnn = True

    def refresh(self) -> None:
        """Makes a frozen module pack its weights again, at its next call."""
        self.__dict__.pop("_packed", None)

    def _apply(self, *arguments: Any, **options: Any) -> Any:
        self.refresh()
        return super()._apply(*arguments, **options)

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self.refresh()
        super()._load_from_state_dict(*arguments, **options)

    def _structure(self) -> Structure:
        raise NotImplementedError

    def _weights(self) -> list[Tensor]:
        raise NotImplementedError

    def _needed_weights(self, x: Tensor) -> list[Tensor]:
        """Looking them up costs more than a small step, so a frozen module does so only when it has a use for them."""
        streaming = not is_traced() and self.frozen and not torch.is_grad_enabled()
        return [] if streaming and self._packed and (x.dtype, x.device) in self._packed else self._weights()

    def _frozen_network(self, structure: Structure, x: Tensor, weights: Sequence[Tensor]) -> _core.Network:
        packed, key = self.__dict__.setdefault("_packed", _Packed()), (x.dtype, x.device)
        network: _core.Network | None = packed.get(key)
        if network is None:
            network = packed[key] = _recurrent.pack(structure, weights or self._weights(), x.dtype)
        return network

    def _run(
        self,
        weights: Sequence[Tensor],
        x: Tensor,
        hidden: Tensor | None,
        cell: Tensor | None,
        lengths: Tensor | None = None,
        whole: bool = True,
    ) -> Results:
        """Runs the layers that the weights belong to. Only the whole stack is ever kept packed."""
        structure = self._structure()
        if is_traced():
            return _recurrent.trace(structure, lengths, x, hidden, cell, weights)
        kept = self.frozen and whole
        network = self._frozen_network(structure, x, weights) if kept else _recurrent.pack(structure, weights, x.dtype)
        if not needs_gradient(x, hidden, cell, *weights):
            return _recurrent.infer(network, structure, lengths, x, hidden, cell)
        results = _recurrent.Eager.apply(network, structure, lengths, x, hidden, cell, *weights)
        if self.frozen and needs_gradient(*weights):  # An optimiser's step is likely to follow.
            results[0].grad_fn.register_hook(lambda *_: self.refresh())
        return results[0], results[1], results[2]


class _Layers(Recurrent, nn.RNNBase):
    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> Any:
        x = _autocast(input.data if isinstance(input, PackedSequence) else input)
        paired, weights = self.mode == "LSTM", self._needed_weights(x)
        hidden, cell = _parts(hx, paired)
        if not is_served(x, hidden, cell, *weights):
            return super().forward(input, hx)

        y: Any
        if isinstance(input, PackedSequence):
            y, hidden, cell = self._run_packed(weights, input, x, hidden, cell)
        elif x.ndim == 2:
            state = [None if part is None else part.unsqueeze(1) for part in (hidden, cell)]
            y, hidden, cell = self._run_stack(weights, x.unsqueeze(1), state[0], state[1])
            y, hidden, cell = y.squeeze(1), hidden.squeeze(1), None if cell is None else cell.squeeze(1)
        elif x.ndim != 3:
            raise ValueError(f"input has rank {x.ndim}; expected 3, or 2 for one sequence")
        elif self.batch_first:
            y, hidden, cell = self._run_stack(weights, x.transpose(0, 1), hidden, cell)
            y = y.transpose(0, 1)
        else:
            y, hidden, cell = self._run_stack(weights, x, hidden, cell)
        return y, (hidden, cell) if paired else hidden

    def _structure(self) -> Structure:
        return Structure(self.mode, bool(self.bias), bool(self.bidirectional), self.proj_size > 0)

    def _weights(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._flat_weights_names]

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _run_packed(
        self, weights: list[Tensor], packed: PackedSequence, data: Tensor, *state: Tensor | None
    ) -> tuple[PackedSequence, Tensor, Tensor | None]:
        """Its shapes depend on its data, which a compiler cannot follow."""
        counts, order = packed.batch_sizes, packed.sorted_indices
        running = torch.arange(int(counts[0]), device=counts.device) < counts[:, None]
        rows = running.flatten().nonzero()[:, 0].to(data.device)
        x = data.new_zeros(running.numel(), data.shape[1]).index_copy_(0, rows, data).unflatten(0, running.shape)
        hidden, cell = (_reordered(part, order, running.shape[1]) for part in state)
        y, hidden, cell = self._run_stack(weights, x, hidden, cell, running.sum(0))
        hidden, cell = (_reordered(part, packed.unsorted_indices, running.shape[1]) for part in (hidden, cell))
        assert hidden is not None
        return packed._replace(data=y.flatten(0, 1).index_select(0, rows)), hidden, cell

    def _run_stack(
        self,
        weights: list[Tensor],
        x: Tensor,
        hidden: Tensor | None,
        cell: Tensor | None,
        lengths: Tensor | None = None,
    ) -> Results:
        if not (self.training and self.dropout and self.num_layers > 1):
            return self._run(weights, x, hidden, cell, lengths)

        weights, sides = weights or self._weights(), 1 + self.bidirectional
        if hidden is not None and len(hidden) != self.num_layers * sides:
            raise ValueError(f"the state has shape {list(hidden.shape)}; expected {self.num_layers * sides} planes")
        each, finals = len(weights) // self.num_layers, []
        for layer in range(self.num_layers):
            own = [None if part is None else part[layer * sides : (layer + 1) * sides] for part in (hidden, cell)]
            x = F.dropout(x, self.dropout) if layer else x
            x, *final = self._run(weights[layer * each : (layer + 1) * each], x, own[0], own[1], lengths, whole=False)
            finals.append([part for part in final if part is not None])
        joined = [torch.cat(parts) for parts in zip(*finals, strict=True)]
        return x, joined[0], joined[1] if len(joined) > 1 else None


class RNN(_Layers, nn.RNN):
    pass


class LSTM(_Layers, nn.LSTM):
    pass


class GRU(_Layers, nn.GRU):
    pass


class _Cell(Recurrent, nn.RNNCellBase):
    def forward(self, input: Tensor, hx: Any = None) -> Any:
        x, paired = _autocast(input), isinstance(self, nn.LSTMCell)
        weights, (hidden, cell) = self._needed_weights(x), _parts(hx, paired)
        if not is_served(x, hidden, cell, *weights):
            return super().forward(input, hx)
        if x.ndim not in (1, 2):
            raise ValueError(f"input has rank {x.ndim}; expected 2, or 1 for one sample")

        lift, added = (None, 0) if x.ndim == 2 else ((None, None), (0, 1))
        state = [None if part is None else part[lift] for part in (hidden, cell)]
        _, hidden, cell = self._run(weights, x[lift], state[0], state[1])
        return hidden.squeeze(added) if cell is None else (hidden.squeeze(added), cell.squeeze(added))

    def _weights(self) -> list[Tensor]:
        return [self.weight_ih, self.weight_hh, *((self.bias_ih, self.bias_hh) if self.bias else ())]


class RNNCell(_Cell, nn.RNNCell):
    def _structure(self) -> Structure:
        if self.nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"nonlinearity is {self.nonlinearity!r}; expected 'tanh' or 'relu'")
        return Structure(f"RNN_{self.nonlinearity.upper()}", bool(self.bias))


class LSTMCell(_Cell, nn.LSTMCell):
    def _structure(self) -> Structure:
        return Structure("LSTM", bool(self.bias))


class GRUCell(_Cell, nn.GRUCell):
    def _structure(self) -> Structure:
        return Structure("GRU", bool(self.bias))
