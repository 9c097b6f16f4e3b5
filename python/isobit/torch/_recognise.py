"""Recognises layer, RMS and frozen batch norms that a class spells out in plain operations.

The class's forward runs on a stand-in for the module. It may use only smooth arithmetic, and may ask for no shape and
no value, so it is one analytic function of its inputs. If that agrees with a norm at random points, it is that norm.
Its gradients are compared too, since a class may give autograd rules of its own.
"""

import functools
import inspect
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import Module
from torch.overrides import TorchFunctionMode

from isobit.torch import _private, _reference
from isobit.torch._conventions import autocast_type
from isobit.torch._dispatch import ADAPTER, Unsupported, is_bound, is_traced, needs_gradient, route
from isobit.torch._reference import NormOptions
from isobit.torch._torch_norms import ALONE, Fused, fused_norm

_ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "truediv", "rdiv", "pow", "square", "sqrt", "rsqrt", "reciprocal"}
_ALLOWED = _ARITHMETIC | {"mean", "sum", "var", "to", "float", "type", "type_as", "unsqueeze", "dtype"}
_PLAIN_TYPES = (bool, int, float, str, type(None), torch.dtype)
_NOT_SETTINGS = (vars(Module()).keys() - {"training"}) | {ADAPTER}
_SCALES = (1.0, 1e-6, 1e-3, 30.0, 0.0)  # Of the samples. Any eps matters at one of them.


class _Description(NamedTuple):
    """What a module's forward can read."""

    kind: Any
    settings: frozenset[tuple[str, Any]]
    parameters: tuple[tuple[str, torch.dtype | None], ...]  # Buffers too. None stands for one that is absent.
    width: int
    has_buffers: bool  # Then it can only be a batch norm.
    global_values: tuple[Any, ...]


class _Formula(NamedTuple):
    options: NormOptions
    names: tuple[str, ...]  # Of the weight, the bias, the mean and the variance, as far as it has them.
    adds_one: bool  # To the weight, as Gemma does.


def _is_allowed(name: str, inputs: Any) -> bool:
    """Indexing and reshaping may only add axes."""
    if name not in ("getitem", "reshape", "view"):
        return name in _ALLOWED
    parts = inputs[1] if isinstance(inputs[1], tuple) else inputs[1:]
    if name == "getitem":
        return all(part in (None, ..., slice(None)) for part in parts)
    return bool(inputs[0].ndim == 1) and all(part in (1, -1) for part in parts)


class _Recorder(TorchFunctionMode):
    """Stops at an operation that is not allowed, and keeps the constants, among which is eps."""

    def __init__(self) -> None:
        super().__init__()
        self.constants = {0.0}

    def __torch_function__(self, function: Any, types: Any, inputs: Any = (), keywords: Any = None) -> Any:
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        name, keywords = name.removeprefix("__").removesuffix("__"), keywords or {}
        if not _is_allowed(name, inputs) or keywords.keys() & {"out", "rounding_mode"}:
            raise Unsupported(name)
        self.constants |= {value for value in inputs if isinstance(value, float) and 0 < value < 1}
        result = function(*inputs, **keywords)
        if isinstance(result, Tensor) and not result.is_floating_point():
            raise Unsupported(name)
        return result


def _is_plain(setting: object) -> bool:
    return type(setting) in _PLAIN_TYPES or (isinstance(setting, tuple) and all(map(_is_plain, setting)))


def _tensors_of(module: Module) -> dict[str, Any]:
    return _private.own_parameters(module) | _private.own_buffers(module)


@functools.cache
def _class_settings(kind: type) -> list[str]:
    own = {name for base in kind.__mro__ for name, value in vars(base).items() if _is_plain(value)}
    return [name for name in own - set(dir(Module)) if not name.startswith("__")]


@functools.cache
def _globals_read_by(kind: Any) -> list[tuple[dict[str, Any], str]]:
    """The plain global variables that its forward names, itself or through the methods and functions that it names."""
    functions, found = [kind.forward], []
    for function in functions:
        scope = getattr(function, "__globals__", {})
        for name in function.__code__.co_names if scope else ():
            if name in scope and _is_plain(scope[name]):
                found.append((scope, name))
            for named in (scope.get(name), *(vars(base).get(name) for base in kind.__mro__)):
                if inspect.isfunction(named) and named not in functions and named.__module__.split(".")[0] != "torch":
                    functions.append(named)
    return found


def _describe(module: Module) -> _Description | None:
    members, parameters, has_buffers = vars(module), _tensors_of(module), bool(_private.own_buffers(module))
    settings = [(name, members[name]) for name in members.keys() - _NOT_SETTINGS if not is_bound(members[name])]
    kind: type = type(module)
    settings += [(name, getattr(module, name)) for name in _class_settings(kind)]
    shapes = {parameter.shape for parameter in parameters.values() if parameter is not None}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 1 or len(parameters) not in ((4,) if has_buffers else (1, 2)):
        return None
    if not all(_is_plain(value) for _, value in settings):
        return None
    types = tuple((name, None if parameter is None else parameter.dtype) for name, parameter in parameters.items())
    global_values = tuple(scope.get(name) for scope, name in _globals_read_by(kind))
    return _Description(kind, frozenset(settings), types, shape[0], has_buffers, global_values)


def _run(of: _Description, parameters: dict[str, Tensor], x: Tensor) -> tuple[Tensor, set[float]]:
    """Raises whatever the class's forward does. That includes reaching for a child."""
    stand_in = of.kind.__new__(of.kind)
    Module.__init__(stand_in)
    vars(stand_in).update(of.settings | {(name, parameters.get(name)) for name, _ in of.parameters})
    before = dict(vars(stand_in))
    with _Recorder() as recorder:
        y = of.kind.forward(stand_in, x)
    has_state = any(before.get(name, before) is not value for name, value in vars(stand_in).items())
    if has_state or y.shape != x.shape or y.device != x.device:
        raise Unsupported("a forward that does more than normalise")
    return y, recorder.constants


def _operands(formula: _Formula, parameters: Any, x: Tensor) -> list[Any]:
    """The weight and the bias, and a batch norm's mean and variance."""
    weight, *rest = (parameters[name] for name in formula.names)
    weight = 1 + weight.float() if formula.adds_one else weight if weight.dtype is x.dtype else weight.float()
    return [weight, *([each.to(weight.dtype) for each in rest] or [None])]


def _candidates(of: _Description, axis: int, constants: set[float]) -> Iterator[_Formula]:
    orders = list(itertools.permutations(name for name, dtype in of.parameters if dtype))
    for eps, names in itertools.product(sorted(constants), orders):
        if not of.has_buffers:
            for kind, adds_one in itertools.product(("rms", "layer"), (False, True)):
                yield _Formula(NormOptions(kind, eps, None, axis), names, adds_one)
        elif axis == 1 and len(names) == 4 and eps > 0:  # PyTorch 2.11's batch norm refuses 0.
            yield _Formula(NormOptions("batch", eps), names, False)


def _evaluate(formula: _Formula, parameters: dict[str, Tensor], x: Tensor) -> Tensor:
    weight, bias, *running = _operands(formula, parameters, x.float())
    return _reference.norm(formula.options, x.float(), weight, bias, None, *running)[0]


def _is_close(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Without an eps, both are NaN where x is zero."""
    if expected.isnan().all():
        return bool(found.isnan().all())
    return bool((found - expected).norm() <= tolerance * expected.norm())


def _has_gradients_of(formula: _Formula, of: _Description, parameters: dict[str, Tensor], x: Tensor) -> bool:
    # The hooks keep these tensors from those of a checkpoint that the call may be inside.
    with torch.inference_mode(False), torch.enable_grad(), saved_tensors_hooks(Tensor.detach, Tensor.detach):
        x = x.clone().requires_grad_()
        parameters = {name: each.clone().requires_grad_(not of.has_buffers) for name, each in parameters.items()}
        leaves = [each for each in (x, *parameters.values()) if each.requires_grad]
        dy = x.detach().flip(0)
        found, expected = (
            torch.autograd.grad(y, leaves, dy) for y in (_run(of, parameters, x)[0], _evaluate(formula, parameters, x))
        )
    return all(_is_close(one, other, 1e-3) for one, other in zip(found, expected, strict=True))


def _agreeing(of: _Description, shape: list[int], axis: int, dtype: torch.dtype | None) -> set[_Formula]:
    """The formulas that give the class's results, in these types or else all in float32."""
    generator = torch.Generator().manual_seed(0)

    def draw(*size: int) -> Tensor:
        return torch.randn(size, generator=generator, dtype=torch.float32, device="cpu")

    def sample(scale: float) -> tuple[dict[str, Tensor], Tensor]:
        """The scale is that of the deviation, which comes from x or else from one of the buffers."""
        parameters = {
            name: ((draw(of.width).abs() + 0.1) * scale**2 if of.has_buffers else draw(of.width)).to(
                own if dtype else torch.float32
            )
            for name, own in of.parameters
            if own
        }
        return parameters, ((draw(*shape) + 1) * (1 if of.has_buffers else scale)).to(dtype or torch.float32)

    def agrees(formula: _Formula, parameters: dict[str, Tensor], x: Tensor, y: Tensor) -> bool:
        tolerance = 16 * max(torch.finfo(tensor.dtype).eps for tensor in (x, *parameters.values()))
        return _is_close(y, _evaluate(formula, parameters, x), tolerance)

    # In 16 bits the class may underflow where Isobit does not.
    samples = list(map(sample, _SCALES[:1] if dtype else _SCALES))
    runs = [_run(of, *each) for each in samples]
    return {
        formula
        for formula in _candidates(of, axis, runs[0][1])
        if all(agrees(formula, *each, y) for each, (y, _) in zip(samples, runs, strict=True))
        and (dtype or _has_gradients_of(formula, of, *samples[0]))
    }


@functools.lru_cache(maxsize=1024)
def _recognise(
    of: _Description, rank: int, dtype: torch.dtype, device: torch.device, autocast: torch.dtype | None
) -> tuple[_Formula, torch.dtype] | None:
    """The formula for such inputs, and the type of its result."""
    for axis in (-1, 1)[: 1 + (rank > 2)]:
        shape = [2] * rank
        try:
            shape[axis] = of.width
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                formulas = _agreeing(of, shape, axis, None) & _agreeing(of, shape, axis, dtype)
            if not formulas:
                continue
            ones = {name: torch.ones(of.width, dtype=own, device=device) for name, own in of.parameters if own}
            with torch.no_grad(), torch.autocast(device.type, autocast, enabled=autocast is not None):
                result_type = _run(of, ones, torch.ones(shape, dtype=dtype, device=device))[0].dtype
        except Exception:  # The class is anybody's, and was not written for these inputs.
            continue
        return min(formulas, key=lambda formula: formula.options.eps), result_type
    return None


def is_spelt_out_norm(module: Module) -> bool:
    if any(module.children()) or any(map(torch.nn.parameter.is_lazy, module.parameters())):
        return False
    of = _describe(module)
    return of is not None and any(_recognise(of, rank, torch.float32, torch.device("cpu"), None) for rank in (3, 4))


def normalise(module: Module, x: Tensor, fused: Fused = ALONE) -> Any:
    of = _describe(module)
    found = of and _recognise(of, x.ndim, x.dtype, x.device, autocast_type(x))
    if not found:
        raise Unsupported(f"a {type(module).__name__} whose settings or input it does not recognise")
    formula, result_type = found
    options = formula.options if fused.activation is None else formula.options._replace(activation=fused.activation)
    fused = fused._replace(dtype=fused.dtype or result_type)
    operands = _operands(formula, _tensors_of(module), x)
    if needs_gradient(*operands[2:]):
        raise Unsupported("a mean or a variance that needs its gradient")
    return fused_norm(options, fused, x, *operands)


def spelt_out_norm(module: Module, *inputs: Any, **keywords: Any) -> Any:
    """The adapter for such a class. Saved models name this function.

    A compiler gets the plain operations, which it can fuse with their neighbours.
    """
    own_forward = type(module).forward
    if len(inputs) != 1 or keywords or not isinstance(inputs[0], Tensor) or is_traced():
        return own_forward(module, *inputs, **keywords)
    return route(inputs[0], normalise, own_forward, module, inputs[0])
