"""Element-wise rules and reductions. Arguments stay away from poles, and only exact values meet a step."""

import numpy as np

from random_graphs import movement
from random_graphs.builder import require

SMOOTH = "Sigmoid Tanh Erf Sin Cos Atan Softplus Softsign HardSwish Mish Gelu LeakyRelu Elu Selu Celu HardSigmoid Swish"
WITH_ALPHA = {"LeakyRelu", "Elu", "Selu", "Celu", "HardSigmoid", "Swish"}


def unary(b, x):
    if b.chance(0.3):
        return b.move(b.pick("Relu", "Relu", "Neg", "Abs"), x)
    if b.chance(0.15):
        low, high = b.maybe(b.real(-1, 0.2)), b.maybe(b.real(0, 2))
        if b.opset < 11:
            return b.move("Clip", x, min=low, max=high)
        return b.move("Clip", x, *(bound and b.weight(np.float32(bound)) for bound in (low, high)))
    name = b.pick("Sigmoid", "Tanh", b.pick(*SMOOTH.split()), b.pick(*SMOOTH.split()))
    alpha = b.maybe(b.real(0.1, 2)) if name in WITH_ALPHA else None
    return b.node(name, x, alpha=alpha, approximate=b.maybe("tanh") if name == "Gelu" else None)


def positive(b, x):
    return b.node("Add", b.move("Abs", x), b.constant(np.float32(0.5)))


def binary(b, x):
    name = b.pick("Add", "Add", "Sub", "Mul", "Mul", "Div", "PRelu", "Max", "Min", "Sum", "Mean")
    if name == "PRelu":
        return b.node(name, x, b.partner(x, grows=False))
    operands = [x, b.partner(x)][:: b.pick(1, -1)]
    if name == "Div":
        operands[1] = positive(b, operands[1])
    if name in ("Max", "Min", "Sum", "Mean"):
        operands = [*operands, b.partner(x, grows=False)][: b.integer(1, 3)]
    return b.node(name, *operands, exact=name in ("Max", "Min"))


def gate(b, x):
    return b.node("Mul", b.pick(x, b.partner(x)), b.node("Sigmoid", x))


def powers(b, x):
    name = b.pick("Sqrt", "Log", "Reciprocal", "Exp", "Pow", "Pow")
    if name == "Exp":
        return b.node(name, b.node("Tanh", x))
    if name != "Pow":
        return b.node(name, positive(b, x))
    if b.chance():
        return b.node(name, x, b.weight(b.pick(np.float32, np.int64)(b.integer(0, 3))))
    return b.node(name, positive(b, x), b.node("Tanh", b.partner(x)))


def step(b, x):
    require(x.exact)
    if b.chance(0.2):
        return b.cast(b.cast(x, b.pick(np.int32, np.int64, np.int8, np.bool_)), np.float32)
    if b.chance(0.2):
        return b.move("Mod", x, b.weight(np.float32(b.pick(0.7, -0.3))), fmod=1)
    return b.move(b.pick("Floor", "Ceil", "Round", "Sign", "ThresholdedRelu", "Shrink"), x)


def mask(b, x):
    y = b.partner(x)
    require(x.exact and y.exact)
    if b.chance(0.1):
        return b.move(b.pick("IsNaN", "IsInf"), x)
    return b.move(b.pick("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual"), x, y)


def where(b, x):
    condition = mask(b, x) if x.exact else b.weight(b.normal(*x.shape[b.integer(0, x.rank) :]) > 0)
    if x.exact and b.chance():
        condition = b.move(b.pick("And", "Or", "Xor"), b.move("Not", condition), mask(b, x))
    return b.move("Where", condition, *[x, b.partner(x)][:: b.pick(1, -1)])


def integers(b, x):
    require(x.exact)
    dtype = b.pick(np.int32, np.int64, np.int8, np.uint8)
    n = b.cast(b.cast(b.move("Mul", x, b.constant(np.float32(4))), np.int32), dtype)
    for _ in range(b.integer(1, 3)):
        other = b.weight(np.array(b.rng.choice([-5, -2, 1, 2, 3, 7], n.shape[b.integer(0, n.rank) :])).astype(dtype))
        kind = b.integer(0, 4)
        if kind == 0:
            n = b.move(b.pick("Neg", "Abs", "Sign", "BitwiseNot", "Relu"), n)
        elif kind == 1:
            n = b.pick(movement.transpose, movement.slice_, movement.gather, movement.tile)(b, n)
        elif kind == 2:
            require(n.size > 0)
            n = b.listed(b.pick("ReduceMax", "ReduceMin"), n, "axes", b.axes(n.rank), 18, exact=True)
        else:
            names = "Add Sub Mul Div Mod Max Min BitwiseAnd BitwiseOr BitwiseXor"
            n = b.move(b.pick(*names.split()), n, other)
    return b.cast(n, np.float32)


def reduce(b, x):
    kind = b.pick("Sum", "Sum", "Mean", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
    require(x.size > 0)
    x = positive(b, x) if kind == "LogSum" else b.node("Tanh", x) if kind == "Prod" else x
    axes = b.axes(x.rank)[:2] if b.chance(0.9) else None
    options = {"keepdims": b.maybe(0), "exact": kind in ("Max", "Min")}
    return b.listed("Reduce" + kind, x, "axes", axes, 13 if kind == "Sum" else 18, **options)


def softmax(b, x):
    return b.node(b.pick("Softmax", "LogSoftmax", *["Hardmax"] * x.exact), x, axis=b.axis(x))


def cumsum(b, x):
    return b.node("CumSum", x, b.setting(b.axis(x)), exclusive=b.maybe(1), reverse=b.maybe(1))


def ranking(b, x):
    require(x.exact and x.size > 0)
    axis = b.axis(x)
    if b.chance():
        options = {"axis": axis, "keepdims": b.maybe(0), "select_last_index": b.maybe(1, 12)}
        return b.cast(b.move(b.pick("ArgMax", "ArgMin"), x, **options), np.float32)
    count = b.integer(1, x.shape[axis])
    return b.listed(
        "TopK", x, "k", count if b.opset < 10 else [count], 10, axis=axis, largest=b.maybe(0, 11), outputs=2, exact=True
    )[0]


RULES = [unary, binary, gate, powers, step, where, integers, reduce, reduce, softmax, cumsum, ranking]
