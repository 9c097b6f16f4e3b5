"""Translates other frameworks' weights and options into the arguments of `Recurrent`.

Each reader takes out of its own copy of the options those that it implements, and refuses whatever is left.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from isobit._types import Activation, Array, Weights, shape_of

# The roles that share each of a cell's activations, in ONNX's order f, g, h.
_ROLES = {
    "rnn": [["candidate"]],
    "gru": [["reset_gate", "update_gate"], ["candidate"]],
    "lstm": [["input_gate", "forget_gate", "output_gate"], ["candidate"], ["cell_output"]],
}


def _by_role(cell: str, activations: Sequence[Activation]) -> dict[str, Activation]:
    return {role: activation for roles, activation in zip(_ROLES[cell], activations, strict=True) for role in roles}


def _refuse_rest(options: Mapping[str, Any], owner: str) -> None:
    if options:
        raise ValueError(f"{', '.join(options)}: not implemented for {owner}")


def _take(options: dict[str, Any], name: str, allowed: Sequence[Any], advice: str = "") -> Any:
    """An option that has one of the allowed values, of which the first is the default."""
    value = options.pop(name, allowed[0])
    value = value.decode() if isinstance(value, bytes) else value
    if value not in allowed:
        expected = " or ".join(map(repr, allowed))
        raise ValueError(f"{name} is {value!r}, which is not implemented; expected {expected}{advice}")
    return value


def _check_units(options: dict[str, Any], name: str, units: int) -> None:
    if (given := options.pop(name, units)) != units:
        raise ValueError(f"{name} is {given!r}; expected {units}, as in the weights")


_TORCH_MEMBERS = {
    "weight_ih": "input",
    "weight_hh": "recurrent",
    "bias_ih": "bias",
    "bias_hh": "recurrent_bias",
    "weight_hr": "projection",
}
_TORCH_NAME = re.compile(rf"({'|'.join(_TORCH_MEMBERS)})(_l\d+)?(_reverse)?")


def _torch_suffixes(names: Sequence[str]) -> list[str]:
    """What follows "weight_ih" in the name of each layer and direction."""
    matches = [match for name in names if (match := _TORCH_NAME.fullmatch(name))]
    layers = [f"_l{layer}" for layer in range(len({match[2] for match in matches if match[2]}))] or [""]
    sides = ["", "_reverse"] if any(match[3] for match in matches) else [""]
    return [layer + side for layer in layers for side in sides]


def torch_names(layers: int | None, biased: bool, bidirectional: bool = False, projected: bool = False) -> list[str]:
    """The names of a module's weights, in the order of its parameters. A cell has no layers."""
    stems = ["weight_ih", "weight_hh"] + ["bias_ih", "bias_hh"] * biased + ["weight_hr"] * projected
    if layers is None:
        return stems
    sides = ["", "_reverse"][: 1 + bidirectional]
    return [f"{stem}_l{layer}{side}" for layer in range(layers) for side in sides for stem in stems]


def _read_module(cell: str, module: Any, options: dict[str, Any]) -> dict[str, Array]:
    """Adds its settings to the options. Attributes, unlike a state_dict, also give parametrised weights."""
    if not hasattr(module, "hidden_size"):
        raise TypeError(f"weights is of type {type(module).__name__}; expected a recurrent module or its state_dict()")
    kinds = {base.__name__.removesuffix("Cell").lower() for base in type(module).__mro__} & {"rnn", "lstm", "gru"}
    if kinds - {cell}:
        raise TypeError(f"weights is of type {type(module).__name__}; expected a module for isobit.{cell.upper()}")
    for name in ("batch_first", "nonlinearity"):
        if hasattr(module, name) and options.setdefault(name, own := getattr(module, name)) != own:
            raise ValueError(f"{name} is {options[name]!r}; expected {own!r}, as in the module")
    if hasattr(module, "num_layers"):
        names = torch_names(module.num_layers, bool(module.bias), bool(module.bidirectional), module.proj_size > 0)
    else:
        names = torch_names(None, bool(module.bias))
    if hooked := [name for name in names if name in vars(module)]:
        raise ValueError(
            f"{hooked[0]} is computed by a hook before each call, and may be out of date; expected a parameter. "
            "Remove the pruning or the norm first, or use torch.nn.utils.parametrizations"
        )
    return {name: getattr(module, name) for name in names}


def read_torch(cell: str, source: Any, options: dict[str, Any]) -> dict[str, Any]:
    weights = source if isinstance(source, Mapping) else _read_module(cell, source, options)
    suffixes = _torch_suffixes(list(weights))
    stems = ["weight_ih", "weight_hh"]
    # What one layer has, all have.
    for optional in [("bias_ih", "bias_hh"), ("weight_hr",)]:
        if any(name.startswith(optional) for name in weights):
            stems += optional
    expected = [stem + suffix for suffix in suffixes for stem in stems]
    if unknown := [name for name in weights if name not in expected]:
        raise ValueError(f"weights has {', '.join(unknown)}; expected only names such as weight_ih_l0, with no prefix")
    if missing := [name for name in expected if name not in weights]:
        raise ValueError(f"weights lacks {', '.join(missing)}")

    activations = {"candidate": _take(options, "nonlinearity", ["tanh", "relu"])} if cell == "rnn" else {}
    batch_first = _take(options, "batch_first", [False, True])
    _refuse_rest(options, f"a PyTorch {cell.upper()}")
    return {
        "weights": [Weights(**{_TORCH_MEMBERS[stem]: weights[stem + suffix] for stem in stems}) for suffix in suffixes],
        "direction": "joined" if suffixes[-1].endswith("_reverse") else "forward",
        "activations": activations,
        "batch_first": batch_first,
    }


# With their defaults for the alpha and beta that they take.
_ONNX_ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    "sigmoid": ("sigmoid",),
    "tanh": ("tanh",),
    "relu": ("relu",),
    "leakyrelu": ("leaky_relu", 0.01),
    "affine": ("affine", None, None),
    "hardsigmoid": ("hard_sigmoid", 0.2, 0.5),
}
_ONNX_DIRECTIONS = {"forward": "forward", "reverse": "reverse", "bidirectional": "joined"}


def _onnx_activation(given: str | bytes, numbers: Sequence[Iterator[float]]) -> Any:
    """Each activation consumes only the numbers that it needs."""
    name = given.decode() if isinstance(given, bytes) else given
    if str(name).lower() not in _ONNX_ACTIVATIONS:
        raise ValueError(f"activations has {name!r}, which is not implemented")
    kind, *defaults = _ONNX_ACTIVATIONS[name.lower()]
    taken = [next(source, default) for source, default in zip(numbers, defaults, strict=False)]
    if None in taken:
        raise ValueError(f"activations has {name!r} without its alpha and beta, for which ONNX has no defaults")
    return (kind, *taken)


def _onnx_activations(cell: str, directions: int, attributes: dict[str, Any]) -> list[dict[str, Activation]]:
    names = attributes.pop("activations", ())
    lists = [attributes.pop(name, ()) for name in ("activation_alpha", "activation_beta")]
    numbers = [iter(given) for given in lists]
    activations = [_onnx_activation(name, numbers) for name in names]
    if cell == "rnn" and len(names) == directions == 2:
        # Some versions of ONNX Runtime give each direction of an RNN its own element, needed or not.
        own = [iter(given[1:] if len(given) == 2 else given) for given in lists]
        if 2 in map(len, lists) and _onnx_activation(names[1], own) != activations[1]:
            raise ValueError(
                f"activation_alpha or activation_beta has a number for {names[0]!r}, which takes none. Runtimes "
                "disagree on who gets it, so leave it out"
            )
    each = len(_ROLES[cell])
    # An RNN's default list has two names, even for one direction.
    if len(activations) not in (0, each * directions, 2 * (cell == "rnn")):
        raise ValueError(f"activations has {len(activations)} names; expected {each * directions}")
    starts = range(0, len(activations), each)[:directions]
    return [_by_role(cell, activations[start : start + each]) for start in starts]


def read_onnx(
    cell: str, W: Array, R: Array, B: Array | None, P: Array | None, attributes: dict[str, Any]
) -> dict[str, Any]:
    direction = _take(attributes, "direction", list(_ONNX_DIRECTIONS))
    directions = 2 if direction == "bidirectional" else 1
    for name, array, rank in [("W", W, 3), ("R", R, 3), ("B", B, 2), ("P", P, 2)]:
        if array is not None and (count := shape_of(name, array, rank)[0]) != directions:
            raise ValueError(f"{name} is for {count} directions; expected {directions}, as direction is {direction!r}")

    _check_units(attributes, "hidden_size", shape_of("R", R)[2])
    _take(attributes, "layout", [0], ". Leave it out, and pass x.swapaxes(0, 1), which copies nothing")
    if cell == "lstm":
        _take(attributes, "input_forget", [0])
    arguments = {
        "weights": [
            Weights(W[side], R[side], None if B is None else B[side], peephole=None if P is None else P[side])
            for side in range(directions)
        ],
        "layout": "onnx",
        "direction": _ONNX_DIRECTIONS[direction],
        "activations": _onnx_activations(cell, directions, attributes),
        "clip": attributes.pop("clip", None),
        "linear_before_reset": cell != "gru" or attributes.pop("linear_before_reset", 0),
    }
    _refuse_rest(attributes, f"an ONNX {cell.upper()}")
    return arguments


# These say how a layer is trained, or what it returns, and not what it computes.
_KERAS_INERT = re.compile(
    r"name|trainable|dtype|seed|unroll|implementation|unit_forget_bias|batch_input_shape"
    r"|return_sequences|return_state|(recurrent_)?dropout|\w+_(initializer|regularizer|constraint)"
)
_KERAS_HARD_SIGMOID_SLOPES = {2: 0.2, 3: 1 / 6}


def _keras_activation(config: dict[str, Any], name: str, usual: str, version: int | None) -> Activation:
    kind = _take(config, name, list(dict.fromkeys([usual, "tanh", "sigmoid", "relu", "hard_sigmoid", "linear", None])))
    if kind != "hard_sigmoid":
        return "identity" if kind in ("linear", None) else str(kind)
    if version is None:
        raise ValueError(f"{name} is 'hard_sigmoid', which Keras 3 changed; expected keras_version=2 or 3 beside it")
    return ("hard_sigmoid", _KERAS_HARD_SIGMOID_SLOPES[version], 0.5)


def _keras_layer(cell: str, arrays: Sequence[Array], config: Mapping[str, Any], version: int | None) -> dict[str, Any]:
    """One direction."""
    config = {name: value for name, value in config.items() if not _KERAS_INERT.fullmatch(name)}
    biased = len(arrays) == 3
    if config.pop("use_bias", biased) != biased:
        raise ValueError(f"use_bias is {not biased}, but there are {len(arrays)} weights for a direction")
    _check_units(config, "units", shape_of("the recurrent kernel", arrays[1], 2)[0])
    _take(config, "stateful", [False], ". Pass the state back in")
    _take(config, "time_major", [False, True])

    candidate = _keras_activation(config, "activation", "tanh", version)
    gates = [] if cell == "rnn" else [_keras_activation(config, "recurrent_activation", "sigmoid", version)]
    two_biases = not biased or len(shape_of("the bias", arrays[2])) == 2
    arguments = {
        "activations": _by_role(cell, [*gates, candidate, candidate][: len(_ROLES[cell])]),
        "linear_before_reset": cell != "gru" or config.pop("reset_after", two_biases),
        "flip_output": (backwards := config.pop("go_backwards", False)),
        "repeats_last_output": not config.pop("zero_output_for_mask", True) and not backwards,
    }
    _refuse_rest(config, f"a Keras {cell.upper()}")
    return arguments


def _keras_bidirectional(
    cell: str, sides: Sequence[Sequence[Array]], config: dict[str, Any], version: int | None
) -> dict[str, Any]:
    direction = {"concat": "joined", "sum": "summed"}[_take(config, "merge_mode", ["concat", "sum"])]
    # The wrapper's config holds its layers'. Without those, the options are for both directions.
    nested = [config.pop(name, {}).get("config") for name in ("layer", "backward_layer")]
    forward = _keras_layer(cell, sides[0], config | (nested[0] or {}), version)
    backward = _keras_layer(cell, sides[1], config | (nested[1] or nested[0] or {}), version)
    if forward["flip_output"]:
        raise ValueError("go_backwards is true, which is not implemented for the first layer of a Bidirectional")
    if forward["linear_before_reset"] != backward["linear_before_reset"]:
        raise ValueError("reset_after differs between the directions, which is not implemented")
    return forward | {"direction": direction, "activations": [forward["activations"], backward["activations"]]}


def read_keras(cell: str, weights: Sequence[Array], config: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(weights, Sequence):
        raise TypeError(f"weights is of type {type(weights).__name__}; expected the list from get_weights()")
    version = _take(config, "keras_version", [None, *_KERAS_HARD_SIGMOID_SLOPES])
    if len(weights) in (2, 3):
        sides = [weights]
        arguments = _keras_layer(cell, weights, config, version)
        arguments["direction"] = "reverse" if arguments["flip_output"] else "forward"
    elif len(weights) in (4, 6):
        sides = [weights[: len(weights) // 2], weights[len(weights) // 2 :]]
        arguments = _keras_bidirectional(cell, sides, config, version)
    else:
        raise ValueError(f"weights has {len(weights)} arrays; expected 2 or 3 for each direction")
    return arguments | {"weights": [Weights(*side) for side in sides], "layout": "keras"}
