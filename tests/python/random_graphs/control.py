"""If, Loop, Scan and local functions, whose bodies are random graphs too."""

import numpy as np
from onnx import AttributeProto, helper

from onnx_models import opsets, port
from random_graphs.builder import names_read, require


def open_body(b):
    require(b.depth < 2)
    return b.subgraph()


def close_body(inner, inputs, outputs):
    outputs = [inner.move("Identity", y) for y in outputs]  # ONNX Runtime wants each to be the body's own.
    ports = [[port(x.name, x.array) for x in values] for values in (inputs, outputs)]
    for output in ports[1]:
        output.type.tensor_type.ClearField("shape")  # ONNX's inference and ONNX Runtime differ on some pools.
    return helper.make_graph(inner.nodes, "body", *ports)


def shaped_like(b, y, x):
    """A bounded value of x's shape that depends on y."""
    require(x.size > 0 and y.size > 0)
    if y.shape != x.shape:
        y = b.move("Gather", b.reshape(y, [-1]), b.constant(np.asarray(b.rng.integers(y.size, size=x.shape))))
    return b.node("Tanh", y)


def computed_condition(b):
    """It is the opposite in the case's second run."""
    data = b.new_input([b.pick(3, 100)])  # Only the smaller could be fixed.
    return b.move("Greater", b.move("Gather", data, b.constant(np.int64(1))), b.constant(np.float32(0)))


def if_(b, x):
    is_computed, branches = b.chance(0.6), {}
    condition = computed_condition(b) if is_computed else b.setting(b.chance(), np.bool_)
    for name in ("then_branch", "else_branch"):
        inner = open_body(b)
        y = inner.grow(x, b.integer(1, 3))
        branches[name] = close_body(inner, [], [shaped_like(inner, y, x), b.pick(x, shaped_like(inner, y, x))])
    return b.pick(*b.node("If", condition, outputs=2, **branches))


def step_of(b, count, x):
    """What one iteration takes from a sequence, which may be constant, or else its number."""
    if b.chance(0.15):
        return b.cast(count, np.float32)
    axis = b.integer(0, x.rank)
    shape = (*x.shape[:axis], b.integer(4, 6), *x.shape[axis:])
    y = b.move("Gather", b.new_input(shape) if b.chance(0.9) else b.constant(b.normal(*shape)), count, axis=axis)
    return projected(b, y)


def projected(b, x):
    """A product that can be hoisted out of the loop."""
    if x.rank == 0 or x.size == 0 or x.shape[-1] > 100 or b.chance():
        return x
    return b.node("MatMul", x, b.constant(b.normal(x.shape[-1], x.shape[-1], scale=x.shape[-1] ** -0.5)))


def loop(b, x):
    inner, ends_early, trips = open_body(b), b.chance(0.25), b.integer(1, 4)
    count, going = inner.named(np.int64(0)), inner.named(np.True_)
    first, second = inner.named(x.array, exact=False), inner.named(x.array, exact=False)
    y = inner.grow(inner.node("Add", first, step_of(inner, count, x)), b.integer(1, 3))
    changed = b.pick(inner.node("Sub", second, shaped_like(inner, y, x)), shaped_like(inner, y, x), x)
    if x.rank and b.chance(0.3):  # As a TensorArray or a cache is written.
        place = inner.reshape(inner.move("Mod", count, inner.constant(np.int64(len(x.array)))), [1])
        row = inner.move("Gather", changed, inner.constant(np.int64(0)))
        changed = inner.node("ScatterND", b.pick(first, second, x), place, row)
    carried = b.pick([changed, first], [first, changed], [changed, second], [changed, changed])
    if ends_early:
        goes_on = inner.move("Gather", b.new_input([100]), count)
        goes_on = inner.move("Greater", goes_on, inner.constant(np.float32(-0.5)))
    else:
        goes_on = b.pick(going, inner.move("Less", count, inner.constant(np.int64(2))))
    body = close_body(inner, [count, going, first, second], [goes_on, *carried, *[y] * (not ends_early)])
    condition = computed_condition(b) if ends_early and b.chance() else b.constant(np.True_)
    return b.pick(*b.node("Loop", b.setting(trips), condition, x, x, body=body, outputs=len(body.output) - 1))


def scan(b, x):
    axis = b.axis(x)
    require(x.size > 0 and x.shape[axis] <= 9)
    inner, first = open_body(b), x.array.take(0, axis)
    state, item = inner.named(first, exact=False), inner.named(first, exact=False)
    y = inner.grow(inner.node("Add", state, projected(inner, item)), b.integer(1, 3))
    body = close_body(inner, [state, item], [shaped_like(inner, y, state), y])
    options = {"scan_input_axes": [axis], "scan_output_axes": b.maybe([b.integer(0, y.rank)])}
    options |= {"scan_input_directions": b.maybe([1]), "scan_output_directions": b.maybe([1])}
    return b.pick(*b.node("Scan", b.new_input(first.shape), x, body=body, num_scan_inputs=1, outputs=2, **options))


def function(b, x):
    """It is called twice, with different values for an attribute that its body refers to."""
    inner = open_body(b)
    argument = inner.named(x.array, exact=False)
    y = inner.node("LeakyRelu", shaped_like(inner, inner.grow(argument, b.integer(1, 3)), x))
    inner.nodes[-1].attribute.append(AttributeProto(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT))
    # A function sees nothing outside it, so all else that it reads is an argument too.
    for name, array in (b.inputs | b.weights).items():
        if name in inner.values or any(name in names_read(node) for node in inner.nodes):
            b.values.setdefault(name, type(x)(name, array, True))
    others = sorted({name for node in inner.nodes for name in names_read(node)} & b.values.keys())
    name = f"function_{y.name}"
    b.functions.append(
        helper.make_function("local", name, [argument.name, *others], [y.name], inner.nodes, opsets(b.opset), ["slope"])
    )
    for slope in (0.25, -0.5):
        x = b.node(name, x, *(b.values[other] for other in others), domain="local", slope=slope)
    return x


RULES = [if_, loop, scan, function]
