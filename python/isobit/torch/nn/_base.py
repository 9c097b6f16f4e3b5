"""What the modules share.

`convert` binds their `forward` to instances of PyTorch's own classes. So a `forward` here uses neither `super()` nor
any method that the class adds.
"""

from collections.abc import Callable
from typing import Any

from torch import fx, nn
from torch.nn.utils import parametrize

from isobit.torch._dispatch import route


def _is_traced_into(module: nn.Module, tracer: object) -> bool:
    """FX traces into any class that is not torch.nn's, and cannot follow the checks in PyTorch's forward."""
    return isinstance(tracer, fx.Tracer) and module is not tracer.root and "forward" not in vars(module)


def forward(module: nn.Module, x: Any, ours: Callable[..., Any], theirs: Callable[..., Any], *inputs: Any) -> Any:
    """Runs Isobit's forward or PyTorch's on the inputs. x is the tensor in the first."""
    if isinstance(x, fx.Proxy) and _is_traced_into(module, x.tracer):
        return x.tracer.create_proxy("call_method", "forward", (module, *inputs), {})
    return route(x, ours, theirs, module, *inputs)


def change_class(module: nn.Module, change: Callable[[Any], type[nn.Module]]) -> None:
    """Parametrising a module gives it a subclass of its own, to hold the properties. That is made anew."""
    kind = type(module)
    declared = parametrize.type_before_parametrizations(module)
    if (changed := change(declared)) is not declared:
        module.__class__ = changed if kind is declared else type(kind.__name__, (changed,), dict(vars(kind)))
