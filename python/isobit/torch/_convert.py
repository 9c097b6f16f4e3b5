"""Converts a module by binding Isobit's `forward` to it.

It stays the same object of the same class, so its parameters, hooks and flags stay, and tools that match a module by
its exact type still find it.
"""

import functools
import inspect
import itertools
import types
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import torch
from torch.nn import Module
from torch.nn.utils import parametrize

from isobit.torch import _frozen, _fusion, _policy, _private, nn
from isobit.torch._dispatch import ADAPTER, is_bound, is_recorded
from isobit.torch._recognise import is_spelt_out_norm, spelt_out_norm
from isobit.torch._rewrite import FusionSites, rewrite
from isobit.torch.nn._base import change_class
from isobit.torch.nn.normalisation import FUSING
from isobit.torch.nn.recurrent import move

Adapter = Callable[..., Any]
Extra = Mapping[type[Module], Adapter]
_Model = TypeVar("_Model", bound=Module)

COUNTERPARTS: dict[type[Module], type[Module]] = {getattr(torch.nn, name): getattr(nn, name) for name in nn.__all__}
_ORIGINALS = {ours: theirs for theirs, ours in COUNTERPARTS.items()}
_RECURRENT = (torch.nn.RNNBase, torch.nn.RNNCellBase)


def _is_pytorchs(function: object) -> bool:
    return inspect.isfunction(function) and function.__globals__["__name__"].startswith("torch.nn.")


def _counterpart(kind: type[Module]) -> type[Module] | None:
    """Isobit's class for this one, unless PyTorch's forward, or a method that it reaches, is overridden or patched."""
    base = next((base for base in kind.__mro__ if base in COUNTERPARTS), None)
    if base is None or not _is_pytorchs(base.forward):
        return None
    reached = ["forward"]
    for name in reached:
        called = getattr(base, name).__code__.co_names
        reached += [each for each in called if each not in reached and _is_pytorchs(getattr(base, each, None))]
    return COUNTERPARTS[base] if all(getattr(kind, name) is getattr(base, name) for name in reached) else None


def _converted_method(
    name: str, own: Callable[..., Any], ours: Callable[..., Any], pays: _policy.Pays
) -> Callable[..., Any]:
    @functools.wraps(own)
    def method(self: Module, /, *inputs: Any, **keywords: Any) -> Any:
        # The class may have changed since, or somebody may have kept this method through a `revert`.
        current = getattr(type(self), name)
        is_ours = current is own and hasattr(self, ADAPTER) and pays(self, inputs[0] if inputs else None)
        return (ours if is_ours else current)(self, *inputs, **keywords)

    return method


def _rewritten_methods(kind: type[Module], sites: FusionSites) -> dict[str, Callable[..., Any]]:
    if kind.forward is torch.nn.Sequential.forward:
        return {"forward": _converted_method("forward", kind.forward, _fusion.sequence, _policy.unless_compiling)}
    methods = {}
    for name in {name for base in kind.__mro__ if not base.__module__.startswith("torch.nn.") for name in vars(base)}:
        own = inspect.getattr_static(kind, name)
        if inspect.isfunction(own) and not name.startswith("__") and (found := rewrite(own, sites)):
            methods[name] = _converted_method(name, own, found.function, _policy.unless_compiling)
            if name == "forward" and found.open_function:
                _fusion.deferring_forwards[methods[name]] = _converted_method(
                    name, own, found.open_function, _policy.unless_compiling
                )
    return methods


def _adapted(own_forward: Callable[..., Any], adapter: Adapter) -> Callable[..., Any]:
    def forward(self: Module, *inputs: Any, **keywords: Any) -> Any:
        first = inputs[0] if inputs else next(iter(keywords.values()), None)
        return (own_forward if is_recorded(first) else adapter)(self, *inputs, **keywords)

    return forward


def _methods(kind: type[Module], adapter: Adapter | FusionSites | None) -> dict[str, Callable[..., Any]]:
    """What a converted module of this class has bound to it."""
    own = kind.forward
    methods: dict[str, Callable[..., Any]] = {"__reduce_ex__": _reduce, _private.REPLICATE_METHOD: _replicate}
    methods["extra_repr"] = _extra_repr
    if not hasattr(kind, "__prepare_scriptable__"):
        methods["__prepare_scriptable__"] = _scriptable
    if isinstance(adapter, FusionSites):
        return methods | _rewritten_methods(kind, adapter)
    if adapter is not None:
        methods["forward"] = _converted_method("forward", own, _adapted(own, adapter), _policy.always)
    elif (counterpart := _counterpart(kind)) is not None:
        methods["forward"] = _converted_method("forward", own, counterpart.forward, _policy.rule_for(kind))
    if "forward" in methods and adapter in (None, spelt_out_norm):
        _fusion.norm_forwards.add(methods["forward"])
    if adapter is None and issubclass(kind, _RECURRENT):
        methods |= {_private.MOVE_METHOD: move, "refresh": _frozen.refresh}
    return methods


def _bind(module: _Model, adapter: Adapter | FusionSites | None, owns_refresh: bool) -> _Model:
    for name, function in _methods(type(module), adapter).items():
        if name != "refresh" or not owns_refresh:
            vars(module).setdefault(name, types.MethodType(function, module))
    vars(module)[ADAPTER] = adapter
    return module


def _owns_refresh(module: Module) -> bool:
    return hasattr(module, "refresh") and not is_bound(vars(module).get("refresh"))


def _unbound(members: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in members.items() if not is_bound(value)}


# A copy of a module must not keep methods that are bound to the original.


def _reduce(self: Module, protocol: int) -> tuple[Any, ...]:
    reduced: Any = type(self).__reduce_ex__(self, protocol)
    create, arguments, state, *rest = reduced
    state = _unbound(state) if isinstance(state, dict) else state
    return _create, (vars(self)[ADAPTER], _owns_refresh(self), create, *arguments), state, *rest


def _create(
    adapter: Adapter | FusionSites | None, owns_refresh: bool, create: Callable[..., Module], *arguments: Any
) -> Module:
    """Saved models name this function."""
    return _bind(create(*arguments), adapter, owns_refresh)


def _blank(kind: type[Module], adapter: Adapter | None) -> Module:
    """Models that were saved by 0.1.0 name this one, for modules of their own classes."""
    return _create(adapter, hasattr(kind, "refresh"), kind.__new__, kind)


def _replicate(self: Module) -> Module:
    replica: Module = getattr(type(self), _private.REPLICATE_METHOD)(self)
    replica.__dict__ = _unbound(vars(replica))
    return _bind(replica, vars(self)[ADAPTER], _owns_refresh(self))


def _extra_repr(self: Module) -> str:
    return ", ".join(filter(None, [type(self).extra_repr(self), "backend=isobit"]))


def _scriptable(self: Module) -> Module:
    """torch.jit.script compiles what this returns, and also puts that in the module's place."""
    _revert_one(self)
    return self


def is_converted(module: Module) -> bool:
    return ADAPTER in vars(module) or isinstance(module, tuple(_ORIGINALS))


def _revert_one(module: Module) -> None:
    members = vars(module)
    if not is_converted(module):
        return
    _frozen.refresh(module)
    settings = {ADAPTER, _frozen.SETTING, _frozen.OWNS_FROZEN}
    if isinstance(module, _RECURRENT) and _frozen.OWNS_FROZEN not in vars(module):
        settings.add("frozen")
    for name in (members.keys() - _unbound(members).keys()) | (members.keys() & settings):
        del members[name]


def _is_fusing_norm(module: Module) -> bool:
    forward: Any = vars(module).get("forward")
    return is_bound(forward) and _fusion.can_defer(module, forward.__func__)


def _fusion_sites_in(module: Module) -> FusionSites | None:
    """Those of its children, if one of its methods calls a norm that Isobit could take over or fuse."""
    kind, children = type(module), _private.own_children(module)
    if hasattr(kind, "__prepare_scriptable__") or isinstance(module, torch.jit.ScriptModule):
        return None
    if kind.forward is torch.nn.Sequential.forward:
        pairs = itertools.pairwise(cast(torch.nn.Sequential, module))
        fuses = any(_is_fusing_norm(first) and type(second).forward in _fusion.FOLLOWERS for first, second in pairs)
        return FusionSites(frozenset(), frozenset(), False) if fuses else None
    norms = frozenset(name for name, child in children if _is_fusing_norm(child))
    followers = frozenset(name for name, child in children if type(child).forward in _fusion.FOLLOWERS)
    sites = FusionSites(norms, followers, any(vars(base).get("forward") in FUSING for base in kind.__mro__))
    return sites if _rewritten_methods(kind, sites) else None


def convert_one(module: Module, extra: Extra, frozen: bool | None) -> bool:
    """Returns whether the module is now Isobit's. None for `frozen` keeps the setting that it has.

    Its children must have had their turn.
    """
    kind = parametrize.type_before_parametrizations(module)
    adapter: Adapter | FusionSites | None = extra.get(kind)
    # A class that copies itself might leave the copy with methods that are bound to the original.
    if "forward" in _unbound(vars(module)) or hasattr(kind, "__deepcopy__") or hasattr(kind, "__copy__"):
        return False
    if adapter is None and not is_converted(module) and _counterpart(type(module)) is None:
        adapter = spelt_out_norm if is_spelt_out_norm(module) else _fusion_sites_in(module)
        if adapter is None:
            return False
    if adapter is not None:
        _revert_one(module)
        _bind(module, adapter, _owns_refresh(module))
    elif not is_converted(module):
        if isinstance(module, _RECURRENT) and hasattr(module, "frozen"):
            vars(module)[_frozen.OWNS_FROZEN] = True
        _bind(module, None, _owns_refresh(module))
    if frozen is not None and isinstance(module, _RECURRENT) and vars(module).get(ADAPTER) is None:
        _frozen.set_frozen(module, frozen)
    return True


def both_sides(module: Module) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """A converted module's methods as PyTorch's and as Isobit's. None if it overrides Isobit's forward."""
    kind = type(module)
    if isinstance(module, tuple(_ORIGINALS)):
        ours = next(base for base in kind.__mro__ if base in _ORIGINALS)
        theirs = {"forward": _ORIGINALS[ours].forward} if kind.forward is ours.forward else None
    elif isinstance(sites := vars(module)[ADAPTER], FusionSites):
        theirs = {name: getattr(kind, name) for name in _rewritten_methods(kind, sites)}
    else:
        theirs = {"forward": kind.forward}
    if theirs is None:
        return None
    bound = {name: types.MethodType(function, module) for name, function in theirs.items()}
    return bound, {name: getattr(module, name) for name in theirs}


def only_fuses(module: Module) -> bool:
    """Whether a converted module holds norms, rather than being one."""
    sites = vars(module).get(ADAPTER)
    return isinstance(sites, FusionSites) and bool(sites.norms or not _is_fusing_norm(module))


def takes(module: Module, x: Any) -> bool:
    """Whether the rule of _policy.py gives Isobit a converted module's call."""
    return vars(module).get(ADAPTER, True) is not None or _policy.rule_for(type(module))(module, x)


def children_first(model: Module) -> list[Module]:
    order: dict[int, Module] = {}

    def visit(module: Module, seen: set[int]) -> None:
        if id(module) not in seen:
            seen.add(id(module))
            for child in module.children():
                visit(child, seen)
            order[id(module)] = module

    visit(model, set())
    return list(order.values())


def check_arguments(model: Module, extra: Extra | None = None) -> Extra:
    if not isinstance(model, Module):
        raise TypeError(f"model is of type {type(model).__name__}; expected a torch.nn.Module")
    for kind, adapter in (extra or {}).items():
        if not (isinstance(kind, type) and issubclass(kind, Module)):
            raise TypeError(f"extra has the key {kind!r}; expected a subclass of torch.nn.Module")
        if isinstance(adapter, type) or not callable(adapter):
            raise TypeError(
                f"extra maps {kind.__name__} to {adapter!r}; expected a function of the module and its input"
            )
    return extra or {}


def convert(model: _Model, *, frozen: bool = False, extra: Extra | None = None) -> _Model:
    """Has Isobit run the model's norms and recurrent layers, and fuses the norms with their neighbours.

    It changes the model in place, and returns it.

    frozen: keep recurrent weights packed until they change, for streaming, and do not pack them on every call. Only a
        write through `.data` then needs `refresh`.
    extra: adapters for classes that have their own `forward`, and that neither call a norm nor spell one out.
    """
    adapters = check_arguments(model, extra)
    converted = [module for module in children_first(model) if convert_one(module, adapters, frozen)]
    if not converted:
        advice = "a class with its own forward needs an adapter in `extra`"
        warnings.warn(f"Isobit found nothing to convert in {type(model).__name__}; {advice}", stacklevel=2)
    return model


def revert(model: _Model) -> _Model:
    """Undoes `convert`, in place, and returns the model. Modules of `isobit.torch.nn` become `torch.nn`'s too."""
    check_arguments(model)
    for module in model.modules():
        _revert_one(module)
        change_class(module, lambda kind: _ORIGINALS.get(kind, kind))
    return model


def refresh(model: Module) -> None:
    """Makes the model's frozen modules pack their weights again."""
    for module in model.modules():
        _frozen.refresh(module)


def _register_with_dynamo(module: Module) -> bool:
    is_ours = isinstance(module, _RECURRENT) and is_converted(module)
    if is_ours:
        _frozen.compiled_modules[id(module)] = module
    return is_ours


_private.let_compiler_trace(_register_with_dynamo)
