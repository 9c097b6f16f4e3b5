"""Things that people do with a PyTorch model. Each takes a model and its inputs, and returns what they would see."""

import copy
import functools
import io
import pickle
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import onnx
import onnxruntime
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.overrides import TorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._pytree import tree_flatten, tree_leaves
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from support import assert_close_in_norm

SCENARIOS = {}
# It stays alive, since PyTorch 2.11 keeps a pointer into the first thread that compiles.
OTHER_THREAD = ThreadPoolExecutor(1)


class Scenario(NamedTuple):
    play: Callable
    applies_to: Callable


def scenario(*variants, only=lambda layer: True):
    """Registers a function, once for each value of its third argument if it has one."""

    def register(function):
        for variant in variants or [None]:
            name, rest = (f"{function.__name__} {variant}", [variant]) if variants else (function.__name__, [])
            SCENARIOS[name] = Scenario(lambda model, inputs, rest=rest: function(model, inputs, *rest), only)
        return function

    return register


class Host(nn.Module):
    """A model of somebody's own around one layer. Its inputs are x and the parts of the state."""

    def __init__(self, layer):
        super().__init__()
        self.layer, self.paired = layer, isinstance(layer, (nn.LSTM, nn.LSTMCell))

    def forward(self, x, hidden=None, cell=None):
        if not isinstance(self.layer, (nn.RNNBase, nn.RNNCellBase)):
            return (self.layer(x),)
        results = self.layer(x, (hidden, cell) if self.paired else hidden)
        if isinstance(self.layer, nn.RNNCellBase):
            return (results[0], results[1]) if self.paired else (results,)
        return (results[0], results[1][0], results[1][1]) if self.paired else (results[0], results[1])


def loss_of(results):
    """Uneven weights, since the plain sum of a norm's results has no gradient."""
    return sum((y.float() * torch.arange(y.numel()).cos().view(y.shape)).sum() for y in results)


def as_leaves(inputs):
    return [tensor.detach().requires_grad_() for tensor in inputs]


def train(model, inputs, through=None, loss=loss_of):
    """The results, every gradient and the buffers."""
    leaves = as_leaves(inputs)
    model.zero_grad()
    results = (model if through is None else through)(*leaves)
    loss(results).backward()
    return [*results, *(tensor.grad for tensor in [*leaves, *model.parameters()]), *model.buffers()]


def operators_of(graph):
    return [str(node.target) for node in graph.nodes if node.op.startswith("call")]


@scenario("train", "eval")
def training(model, inputs, mode):
    return train(model.train(mode == "train"), inputs)


@scenario("no_grad", "inference_mode")
def inference(model, inputs, mode):
    with getattr(torch, mode)():
        return [(y, y.requires_grad) for y in model.eval()(*inputs)]


@scenario("contiguous", "reversed", "channels last", "strided")
def layout(model, inputs, order):
    """The strides of the results, which decide whether they can be viewed."""
    x, axes = inputs[0], list(range(inputs[0].ndim))
    axes = {"reversed": axes[::-1], "channels last": [0, *axes[2:], *axes[1:2]]}.get(order, axes)
    x = torch.empty_permuted(x.shape, axes).copy_(x) if order != "strided" else x.repeat_interleave(2, -1)[..., ::2]
    return [(y, y.stride()) for y in model(x, *inputs[1:])]


@scenario()
def detaching_in_place(model, inputs):
    return [y.detach_() for y in model(*as_leaves(inputs))[-1:]]


@scenario()
def evaluating_then_training(model, inputs):
    return train(model, inputs, lambda *leaves: model.eval()(*leaves) + model.train()(*leaves))[:2]


@scenario()
def changing_class(model, inputs):
    kind = type(model.layer)
    model.layer.__class__ = type(
        "Scaled", (kind,), {"forward": lambda self, x, *rest: kind.forward(self, x * x, *rest)}
    )
    return model(*inputs)


@scenario(only=lambda layer: isinstance(layer, nn.RNNBase))
def setting_flat_weights(model, inputs):
    model.layer._flat_weights = [-weight for weight in model.layer._flat_weights]
    return model(*inputs)


@scenario("eager", "compiled", "autocast", only=lambda layer: isinstance(layer, nn.RNNBase))
def packed_sequence(model, inputs, how):
    layer, lengths = model.layer, torch.tensor([2, 4, 3])

    def run(x):
        y, state = layer(pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=False))
        return pad_packed_sequence(y)[0], state

    with torch.autocast("cpu", enabled=how == "autocast"):
        return (torch.compile(run, backend="eager") if how == "compiled" else run)(inputs[0])


@scenario(False, True)
def checkpointing(model, inputs, reentrant):
    through = functools.partial(checkpoint, model, use_reentrant=reentrant)
    return [train(model, [inputs[0] + shift, *inputs[1:]], through) for shift in (0, 6)][-1]


@scenario("float32", "bfloat16")
def autocast(model, inputs, dtype):
    with torch.autocast("cpu", torch.bfloat16):
        return train(model, [inputs[0].to(getattr(torch, dtype)), *inputs[1:]])


@scenario()
def second_derivatives(model, inputs):
    """A gradient penalty with an L1 loss, whose own derivative is a tensor without memory."""
    leaves = as_leaves(inputs)
    (dx,) = torch.autograd.grad(sum((y - 0.3).abs().sum() for y in model(*leaves)), leaves[0], create_graph=True)
    return torch.autograd.grad(loss_of([dx]), [*leaves, *model.parameters()], materialize_grads=True)


@scenario(only=lambda layer: not isinstance(layer, nn.GroupNorm))  # PyTorch 2.11 gets that one wrong.
def zero_gradients(model, inputs):
    return train(model, inputs, loss=lambda results: results[0].sgn().sum())


@scenario()
def batched_gradients(model, inputs):
    leaves = as_leaves(inputs)
    y = model(*leaves)[0]
    return torch.autograd.grad(y, leaves, torch.randn(3, *y.shape), is_grads_batched=True)


@scenario()
def subclass_input(model, inputs):
    with torch.no_grad():
        return [(y.a, y.b) for y in model.eval()(*(TwoTensor(tensor, -tensor) for tensor in inputs))]


@scenario()
def subclass_gradient(model, inputs):
    """As a tensor-parallel layer after this one gives."""
    leaves = as_leaves(inputs)
    y = model(*leaves)[0]
    (dx,) = torch.autograd.grad(y, leaves[0], TwoTensor(torch.randn(y.shape), torch.randn(y.shape)))
    return dx.a, dx.b


@scenario()
def function_transforms(model, inputs):
    return torch.func.grad(lambda x: loss_of(model.eval()(x, *inputs[1:])))(inputs[0])


@scenario()
def forward_mode(model, inputs):
    with forward_ad.dual_level(), torch.backends.mkldnn.flags(enabled=False):
        y = model(forward_ad.make_dual(inputs[0], inputs[0].cos()), *inputs[1:])[0]
        return forward_ad.unpack_dual(y).tangent


@scenario()
def counting_flops(model, inputs):
    with FlopCounterMode(display=False) as counter:
        train(model, inputs)
    return counter.get_total_flops()


@scenario()
def function_mode(model, inputs):
    names = []

    class Listing(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            names.append(function.__name__)
            return function(*arguments, **(keywords or {}))

    with Listing():
        model(*inputs)
    return [name for name in names if name != "__get__"]


@scenario("eager", "aot_eager")
def compiling(model, inputs, backend):
    """On another thread than the one that converted. PyTorch's recurrent layers break the graph."""
    compiled = torch.compile(model, backend=backend, fullgraph=not isinstance(model.layer, nn.RNNBase))
    return OTHER_THREAD.submit(train, model, inputs, compiled).result()


@scenario()
def compiled_autograd(model, inputs):
    leaves = as_leaves(inputs)
    loss = loss_of(model(*leaves))
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: loss.backward(), backend="aot_eager")()
    return [tensor.grad for tensor in [*leaves, *model.parameters()]]


@scenario(False, True)
def export(model, inputs, strict):
    program = torch.export.export(model.eval(), tuple(inputs), strict=strict)
    lowered = program.run_decompositions()
    return operators_of(program.graph), operators_of(lowered.graph), lowered.module()(*inputs)


@scenario("dynamo", "torchscript")
def onnx_export(model, inputs, exporter):
    if exporter == "dynamo":
        saved = torch.onnx.export(model.eval(), tuple(inputs), verbose=False).model_proto.SerializeToString()
    else:
        torch.onnx.export(model.eval(), tuple(inputs), file := io.BytesIO(), dynamo=False)
        saved = file.getvalue()
    session = onnxruntime.InferenceSession(saved, providers=["CPUExecutionProvider"])
    results = session.run(None, {each.name: x.numpy() for each, x in zip(session.get_inputs(), inputs, strict=True)})
    operators = [(node.domain, node.op_type) for node in onnx.load_from_string(saved).graph.node]
    return operators, [*map(torch.tensor, results)]


@scenario()
def symbolic_trace(model, inputs):
    traced = torch.fx.symbolic_trace(model)
    return operators_of(traced.graph), train(model, inputs, traced)


@scenario("trace", "script", only=lambda layer: hasattr(torch.jit, "trace"))
def torchscript(model, inputs, how):
    x, outer = inputs[0], nn.Sequential(model.layer).eval()
    scripted = torch.jit.trace(outer, x) if how == "trace" else torch.jit.script(outer)
    return tree_leaves(scripted(x * 2))


@scenario()
def dynamic_quantisation(model, inputs):
    quantised = torch.ao.quantization.quantize_dynamic(model.eval(), {type(model.layer)})
    return type(quantised.layer), quantised(*inputs)


@scenario(only=lambda layer: isinstance(layer, (nn.BatchNorm1d, nn.BatchNorm2d)))
def fusion(model, inputs):
    """Of a batch norm with the convolution before it."""
    x = inputs[0]
    pair = nn.Sequential(getattr(nn, f"Conv{x.ndim - 2}d")(x.shape[1], x.shape[1], 1), model.layer).eval()
    fused = torch.ao.quantization.fuse_modules(pair, [["0", "1"]])
    return [*map(type, fused)], fused(x)


@scenario("deepcopy", "pickle", "save", "replica")
def copying(model, inputs, how):
    """The copy uses its own weights and buffers."""
    model(*inputs)
    if how == "replica":  # As DataParallel makes for each GPU.
        twin = Host(model.layer._replicate_for_data_parallel())
        for name, parameter in model.layer._parameters.items():
            setattr(twin.layer, name, None if parameter is None else parameter.detach() * 2)
        return twin(*inputs)
    if how == "save":
        torch.save(model, file := io.BytesIO())
        twin = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    else:
        twin = copy.deepcopy(model) if how == "deepcopy" else pickle.loads(pickle.dumps(model))
    for parameter in twin.parameters():
        parameter.detach().mul_(2)
    return type(twin.layer), train(twin, inputs), [*model.buffers()]


@scenario()
def describing(model, inputs):
    return type(model.layer), re.sub(r"(, |\n *)?backend=isobit", "", repr(model)), model.state_dict()


def first_weight(model):
    return next(name for name, _ in model.layer.named_parameters())


def step(model, inputs, optimiser):
    train(model, inputs)
    with torch.no_grad():
        model(*inputs)
    optimiser.step()


def compiled_steps(model, inputs):
    optimiser = torch.optim.SGD(model.parameters(), 0.01, fused=True)
    optimiser.step = torch.compile(optimiser.step, backend="eager")
    for _ in range(2):
        step(model, inputs, optimiser)


def transpose_squares(model, inputs):
    for parameter in model.parameters():
        if parameter.shape == parameter.shape[::-1]:
            parameter.data = parameter.data.t()


def load_state(model, inputs, **options):
    model.load_state_dict({name: value * 2 for name, value in model.state_dict().items()}, **options)


def set_data(model, inputs):
    for parameter in model.parameters():
        parameter.data = parameter.data * 2


def update_by_hand(model, inputs):
    train(model, inputs)
    for parameter in model.parameters():
        parameter.data -= 0.01 * parameter.grad


UPDATES = {
    "in place": lambda model, inputs: [parameter.detach().mul_(2) for parameter in model.parameters()],
    "new storage": set_data,
    "load_state_dict": load_state,
    "assign": lambda model, inputs: load_state(model, inputs, assign=True),
    "SGD": lambda model, inputs: step(model, inputs, torch.optim.SGD(model.parameters(), 0.01)),
    "fused SGD": lambda model, inputs: step(model, inputs, torch.optim.SGD(model.parameters(), 0.01, fused=True)),
    "compiled fused SGD": compiled_steps,
    "transposing": transpose_squares,
    "by hand": update_by_hand,
    "pruning": lambda model, inputs: prune.l1_unstructured(model.layer, first_weight(model), 0.5),
    "weight norm": lambda model, inputs: (
        parametrizations.weight_norm(model.layer, first_weight(model)),
        load_state(model, inputs),
    ),
    "through half": lambda model, inputs: model.half().float(),
}


@scenario(*UPDATES, only=lambda layer: [*layer.parameters()])
def updating(model, inputs, how):
    """The weights change between two calls."""
    with torch.no_grad():
        model(*inputs)
    UPDATES[how](model, inputs)
    with torch.no_grad():
        return model(*inputs)


@scenario()
@torch.no_grad()
def functional_call(model, inputs):
    others = {name: -2 * parameter for name, parameter in model.named_parameters()}
    return model(*inputs), torch.func.functional_call(model, others, tuple(inputs)), model(*inputs)


@scenario()
@torch.no_grad()
def averaging(model, inputs):
    averaged = torch.optim.swa_utils.AveragedModel(model)
    for _ in range(2):
        averaged(*inputs)
        load_state(model, inputs)
        averaged.update_parameters(model)
    return averaged(*inputs)


def assert_same(found, expected, tolerance):
    """Tensors are close and of the same type. Anything else is equal."""
    (found, structure), (expected, expected_structure) = tree_flatten(found), tree_flatten(expected)
    assert structure == expected_structure
    for ours, theirs in zip(found, expected, strict=True):
        if torch.is_tensor(theirs):
            assert ours.dtype == theirs.dtype
            assert_close_in_norm(ours, theirs, tolerance, floor=1)
        else:
            assert ours == theirs


def play(scenario, model, inputs):
    torch.compiler.reset()
    torch.manual_seed(1)
    return SCENARIOS[scenario].play(model, copy.deepcopy(inputs))
