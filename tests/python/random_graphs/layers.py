"""Matrix products, norms, recurrent layers and Fourier transforms."""

import numpy as np

from random_graphs.builder import require


def matrix(b, k, *shape):
    return b.weight(b.normal(*shape, scale=max(k, 1) ** -0.5))


def gemm(b, x):
    x, trans_a, trans_b, n = b.with_rank(x, 2), b.pick(0, 0, 1), b.integer(0, 1), b.width()
    require(x.size > 0)
    m, k = x.shape[:: -1 if trans_a else 1]
    weight = matrix(b, k, *((n, k) if trans_b else (k, n)))
    bias = b.weight(b.normal(*b.pick([n], [n], [1, n], [m, 1], [m, n], []))) if b.opset < 11 or b.chance(0.8) else None
    factors = {name: b.pick(None, None, None, 0.5, -1.5) for name in ("alpha", "beta")}
    return b.node("Gemm", x, weight, bias, transA=trans_a, transB=trans_b, **factors)


def matmul(b, x):
    require(x.rank > 0 and x.size > 0)
    batch = [b.pick(1, size) for size in x.shape[:-2]][b.integer(0, x.rank) :]
    if x.rank > 1 and b.chance(0.15):  # As in attention, where both factors are computed.
        return b.node("MatMul", x, b.move("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2]))
    if x.rank > 1 and b.chance(0.25):
        return b.node("MatMul", matrix(b, x.shape[-2], *b.pick([], [*batch, b.width()]), x.shape[-2]), x)
    k = x.shape[-1]
    return b.node("MatMul", x, matrix(b, k, *([k] if b.chance(0.1) else [*batch, k, b.width()])))


def einsum(b, x):
    require(x.rank > 0 and x.size > 0)
    hidden = b.integer(0, x.rank - 1) if b.chance(0.3) else 0
    sizes = dict(zip("dbeac", x.shape[hidden:], strict=False))
    first, operands, dots = list(sizes), [x], "..." * (hidden > 0)
    if len(first) > 1 and sizes["d"] == sizes["b"] and b.chance():
        first[1] = "d"
        del sizes["b"]
    terms = [dots + "".join(first)]
    if b.chance(0.8):
        sizes |= {"x": b.integer(1, 5), "y": b.integer(1, 5)}
        second = b.rng.permutation(list(sizes))[: b.integer(1, 4)]
        shape = [sizes[label] for label in second]
        terms.append("".join(second))
        operands.append(matrix(b, np.prod(shape), *shape))
    labels = b.rng.permutation(sorted(set("".join(terms)) - {"."}))
    output = "->" + dots + "".join(labels[: b.integer(0, len(labels))]) if b.chance(0.8) else ""
    order = b.pick(1, -1)
    return b.node("Einsum", *operands[::order], equation=",".join(terms[::order]) + output)


def epsilon(b):
    """It is large, since a norm of nearly equal values magnifies their rounding errors by 1/√ε."""
    return b.real(0.05, 0.5)


def batch_norm(b, x):
    require(x.rank > 1 and x.size > 0)
    scale, bias, mean, variance = b.normal(4, x.shape[1])
    return b.node("BatchNormalization", x, *map(b.weight, [scale, bias, mean, abs(variance)]), epsilon=epsilon(b))


def layer_norm(b, x):
    require(x.size > 0)
    axis = b.axis(x)
    scale, bias = b.normal(2, *x.shape[axis:])
    if b.opset >= 23 and b.chance():
        return b.node("RMSNormalization", x, b.weight(scale), axis=axis, epsilon=epsilon(b))
    inputs = x, b.weight(scale), b.weight(bias) if b.chance() else None
    if b.opset >= 17 and b.chance(0.3):
        return b.node("LayerNormalization", *inputs, axis=axis, epsilon=epsilon(b), outputs=3)[0]
    return b.node("LayerNormalization", *inputs, axis=axis, epsilon=epsilon(b)) if b.opset >= 17 else spelt_norm(b, x)


def spelt_norm(b, x):
    """Layer or RMS norm as older exporters write it, and near misses with other axes or inputs."""
    require(x.rank > 0 and x.size > 0)
    axes = [x.rank - 1] if b.chance(0.7) else b.axes(x.rank)
    if b.chance(0.7):
        x = b.node("Sub", x, b.listed("ReduceMean", x if b.chance(0.9) else b.node("Neg", x), "axes", axes, 18))
    squares = b.node("Pow", x, number(b, 2)) if b.chance() else b.node("Mul", x, x)
    variance = b.listed("ReduceMean", squares, "axes", axes if b.chance(0.9) else b.axes(x.rank), 18)
    root = b.node("Sqrt", commuted(b, "Add", variance, number(b, epsilon(b))))
    if b.chance():
        y = b.node("Div", x, root)
    else:
        y = commuted(b, "Mul", x, b.node("Reciprocal", root) if b.chance() else b.node("Div", number(b, 1), root))
    for name in ["Mul", "Add"][: b.pick(0, 1, 2, 2)]:
        y = commuted(b, name, y, b.weight(b.normal(x.shape[-1])) if b.chance(0.7) else b.partner(y))
    return y


def number(b, value):
    return b.constant(np.float32(value))


def commuted(b, name, *operands):
    return b.node(name, *operands[:: b.pick(1, -1)])


def spelt_gelu(b, x):
    """With its three factors in any order, and near misses with another number."""
    root = b.pick(2, 2, 2, 3) ** 0.5
    scaled = b.node("Div", x, number(b, root)) if b.chance() else commuted(b, "Mul", x, number(b, 1 / root))
    factors = [x, number(b, b.pick(0.5, 0.5, 0.5, 0.4)), commuted(b, "Add", b.node("Erf", scaled), number(b, 1))]
    first, second, third = (factors[place] for place in b.rng.permutation(3))
    return commuted(b, "Mul", b.node("Mul", first, second), third)


def group_norm(b, x):
    x = b.with_rank(x, 3, 4, 5)
    require(x.size > 0)
    inputs = x, *map(b.weight, b.normal(2, x.shape[1]))
    if b.opset >= 21 and b.chance():
        return b.node("GroupNormalization", *inputs, num_groups=b.factors(x.shape[1], 2)[0], epsilon=epsilon(b))
    return b.node("InstanceNormalization", *inputs, epsilon=epsilon(b))


def other_norm(b, x):
    require(x.size > 0)
    if x.exact and b.chance():
        return b.node("LpNormalization", x, axis=b.axis(x), p=b.maybe(1))
    options = {"alpha": b.real(0.01, 1), "beta": b.maybe(0.5), "bias": b.maybe(2.0)}
    return b.node("LRN", b.with_rank(x, 4), size=b.pick(1, 3, 5), **options)


def recurrent(b, x):
    x = b.with_rank(x, 3)
    require(x.size > 0 and x.shape[0] <= 40)
    name, direction = b.pick("LSTM", "GRU", "RNN"), b.pick("forward", "reverse", "bidirectional")
    (steps, batch, width), units, sides = x.shape, b.width(), 1 + (direction == "bidirectional")
    sums = {"LSTM": 4, "GRU": 3, "RNN": 1}[name] * units

    def optional(*shape):
        return b.weight(b.normal(*shape, scale=0.5)) if b.chance() else None

    lengths = b.weight(b.rng.integers(1, steps + 1, batch, np.int32)) if b.chance(0.3) else None
    inputs = [x, matrix(b, width, sides, sums, width), matrix(b, 4 * units, sides, sums, units)]
    inputs += [optional(sides, 2 * sums), lengths, optional(sides, batch, units)]
    options = {"hidden_size": units, "direction": direction, "clip": 1.5 if b.chance(0.2) else None}
    if name == "LSTM":
        inputs += [optional(sides, batch, units), optional(sides, 3 * units)]
        options["input_forget"] = 1 if b.chance(0.15) else None
    if name == "GRU":
        options["linear_before_reset"] = b.integer(0, 1)
    if b.chance(0.3):
        functions = ["Sigmoid"] * (name != "RNN") + [b.pick("Tanh", "Softsign", "Relu")] + ["Tanh"] * (name == "LSTM")
        options["activations"] = functions * sides
    return b.pick(*b.node(name, *inputs, outputs=3 if name == "LSTM" else 2, **options))


def spelt_lstm(b, x):
    """One step of an LSTM in plain operators, with its gates in any order."""
    x, units = b.with_rank(x, 2), b.width()
    require(x.size > 0)
    hidden, cell = b.new_input([x.shape[0], units]), b.new_input([x.shape[0], units])
    sums = [
        b.node("Gemm", y, matrix(b, y.shape[1], 4 * units, y.shape[1]), b.weight(b.normal(4 * units)), transB=1)
        for y in (x, hidden)
    ]
    gates = b.listed("Split", b.node("Add", *sums), "split", [units] * 4, 13, axis=1, outputs=4)
    i, f, o, g = (gates[place] for place in b.rng.permutation(4))
    kept, new = b.node("Mul", b.node("Sigmoid", f), cell), b.node("Mul", b.node("Sigmoid", i), b.node("Tanh", g))
    return b.node("Mul", b.node("Sigmoid", o), b.node("Tanh", b.node("Add", kept, new)))


def fourier(b, x):
    require(b.opset >= 17 and x.size > 0)
    parts = b.pick(1, 2) if x.size % 2 == 0 else 1
    one_sided = b.integer(0, 1) if parts == 1 else 0
    if b.chance(0.3):
        require(parts == 1)  # ONNX Runtime misplaces the frames of a complex signal.
        x = b.reshape(x, [*sorted(b.factors(x.size, 2)), 1])
        length = b.integer(1, min(x.shape[1], 40))
        taper = b.weight(b.normal(length)) if b.chance() else None
        return b.node("STFT", x, b.setting(b.integer(1, 9)), taper, b.setting(length), onesided=one_sided)
    x = b.reshape(x, [*b.factors(x.size // parts, b.integer(2, 3)), parts])
    axis = b.integer(1, x.rank - 2)
    require(x.shape[axis] <= 128)
    length = b.setting(b.integer(2, x.shape[axis] + 8)) if b.chance(0.3) else None
    options = {"onesided": one_sided, "inverse": 0 if one_sided else b.integer(0, 1)}
    if b.opset < 20:
        return b.node("DFT", x, length, axis=axis, **options)
    return b.node("DFT", x, length, b.setting(axis), **options)


RULES = [gemm, matmul, einsum, batch_norm, layer_norm, spelt_norm, group_norm, other_norm, recurrent, recurrent]
RULES += [spelt_gelu, spelt_lstm, fourier]
