"""Every private name of PyTorch's that Isobit uses.

A later PyTorch may drop any of them. Isobit then still gives the right results: it does without the name if it can, and
otherwise lists it in MISSING, which leaves all calls to PyTorch.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._dynamo
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import Module

# Methods of nn.Module that a converted module overrides. If PyTorch stops calling one, nothing is left to do in it.
MOVE_METHOD = "_apply"  # Behind `.to()`.
REPLICATE_METHOD = "_replicate_for_data_parallel"

MISSING: list[str] = []


def _find(path: str, essential: bool = True) -> Any:
    try:
        return operator.attrgetter(path)(torch)
    except AttributeError:
        if essential:
            MISSING.append(f"torch.{path}")
        return None


_functorch_is_active = _find("_C._are_functorch_transforms_active")
_function_modes = _find("overrides._get_current_function_mode_stack")
_DefaultDevice = _find("utils._device.DeviceContext")
_find("autograd.forward_ad._current_level")
_find("Tensor._version")

_call_module = Module.__call__
dispatch_mode_count: Callable[[], int] = _find("_C._len_torch_dispatch_stack") or (lambda: 0)
is_jit_tracing: Callable[[], bool] = _find("_C._is_tracing", essential=False) or (lambda: False)  # It is being retired.
version_of: Callable[[Tensor], int] = operator.attrgetter("_version")

# These know every container that libraries have registered for their models' inputs and outputs.
tree_leaves = _find("utils._pytree.tree_leaves", essential=False) or (lambda tree: [tree])
tree_map = _find("utils._pytree.tree_map", essential=False) or (lambda function, tree: function(tree))


def is_transforming() -> bool:
    """Whether a transform of torch.func, or a forward-mode derivative, is under way."""
    return bool(_functorch_is_active() or forward_ad._current_level >= 0)


def has_function_mode() -> bool:
    """Whether a TorchFunctionMode is on, other than the one that sets the default device."""
    return not all(isinstance(mode, _DefaultDevice) for mode in _function_modes())


_GLOBAL_HOOKS = [
    _find(f"nn.modules.module._global_{kind}_hooks") for kind in ("forward", "forward_pre", "backward", "backward_pre")
]


def is_called_plainly(module: Module) -> bool:
    """Whether calling the module would run its forward and nothing else."""
    own = vars(module)
    try:
        hooked = (
            own["_forward_hooks"] or own["_forward_pre_hooks"] or own["_backward_hooks"] or own["_backward_pre_hooks"]
        )
    except KeyError:
        return False
    return (
        not (hooked or any(_GLOBAL_HOOKS) or own.get("_compiled_call_impl")) and type(module).__call__ is _call_module
    )


def own_parameters(module: Module) -> dict[str, Any]:
    """By name, with None for those that are absent."""
    return getattr(module, "_parameters", {})


def own_buffers(module: Module) -> dict[str, Any]:
    return getattr(module, "_buffers", {})


def own_children(module: Module) -> list[tuple[str, Module]]:
    """Unlike `named_children`, this lists a child under each of its names."""
    return [(name, child) for name, child in getattr(module, "_modules", {}).items() if child is not None]


def attributes(module: Module, names: Sequence[str], store: str = "_parameters") -> list[Any]:
    """`getattr` of each, less the microsecond that it takes to find a parameter."""
    own = getattr(module, store, {})
    return [own[name] if name in own else getattr(module, name) for name in names]


def buffers(module: Module, names: Sequence[str]) -> list[Any]:
    return attributes(module, names, "_buffers")


def flat_weights(module: Any, names: Sequence[str]) -> list[Any]:
    """The weights that a recurrent layer's own forward would use. Some libraries put theirs straight into its list."""
    if not hasattr(module, "_update_flat_weights"):
        return attributes(module, names)
    if not all(map(operator.is_, module._flat_weights, map(module._parameters.get, names))):
        module._update_flat_weights()
    weights: list[Any] = module._flat_weights
    return weights


def applier(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """Its `apply`, less the microseconds spent preparing for torch.func, whose calls never get this far."""
    apply: Callable[..., Any] = getattr(super(torch.autograd.Function, function), "apply", function.apply)
    return apply


def let_compiler_trace(is_ours: Callable[[Module], bool]) -> None:
    """Lets torch.compile look into Isobit's recurrent layers.

    It breaks the graph at every nn.RNN, nn.LSTM and nn.GRU, whatever their forward does, unless the switch `allow_rnn`
    is on. That switch would also change how it treats everyone else's layers, so it is turned on only for the moment in
    which the compiler meets one of ours. Without these names, ours break the graph as PyTorch's do.
    """
    builder = _find("_dynamo.variables.builder.VariableBuilder", essential=False)
    wrap_module = getattr(builder, "wrap_module", None)
    if wrap_module is None or _find("_dynamo.config.allow_rnn", essential=False) is None:
        return

    @functools.wraps(wrap_module)
    def wrap_any_module(self: Any, value: Module, *arguments: Any, **keywords: Any) -> Any:
        with torch._dynamo.config.patch({"allow_rnn": True} if is_ours(value) else {}):
            return wrap_module(self, value, *arguments, **keywords)

    builder.wrap_module = wrap_any_module
    # PyTorch 2.11 fails when it traces this call. It never gets so far in a frame with one of its own layers.
    with contextlib.suppress(AttributeError, RuntimeError):
        torch._dynamo.disallow_in_graph(torch._pad_packed_sequence)
