"""CUDA tensors through the functions and through isobit.torch."""

import copy
import gc
import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import isobit
import isobit.torch
from isobit import _core, bf16
from modules import EVERY, LAYERS, NEEDS_CUDA, assert_all_close, check_against_float64, converted, draw, train_once
from norms import KINDS, arguments, call_public, draw_case, reference
from support import ROUNDING, assert_close, assert_same_bits

pytestmark = NEEDS_CUDA


@pytest.fixture(autouse=True)
def without_tf32():
    """cuDNN's switch is on by default, and converted layers follow it."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def on_gpu(tensor):
    """With the same strides."""
    if tensor is None:
        return None
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda").copy_(tensor)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("kind", KINDS)
def test_norm_functions(kind, seed):
    case = draw_case(np.random.default_rng([seed, KINDS.index(kind)]), kind)
    y = tree_leaves(call_public(isobit, case, *map(on_gpu, arguments(case))))[0]
    expected, _ = reference(case, *(None if tensor is None else tensor.double() for tensor in arguments(case)))
    assert (y.device.type, y.dtype) == ("cuda", case.dtype)
    assert_close(y.cpu(), expected, rounding=ROUNDING[case.dtype])
    assert_same_bits(y.cpu(), tree_leaves(call_public(isobit, case, *arguments(case)))[0])


@pytest.mark.parametrize("precision", ["f32", "int8"])
@pytest.mark.parametrize(("name", "units"), [("LSTM", 256), ("GRU", 700), ("RNN", 33)])
def test_a_network_and_a_linear_layer_give_the_cpus_bits(name, units, precision):
    torch.manual_seed(0)
    module, weight, x = getattr(nn, name)(50, units, 2), torch.randn(70, units), torch.randn(20, 9, 50)

    def run(device, x):
        network = getattr(isobit, name).from_torch(module.to(device), precision)
        head = isobit.Linear(weight.to(device), activation="gelu", precision=precision)
        return head(network(x.to(device))[0]).cpu()

    assert_same_bits(run("cuda", x), run("cpu", x))
    assert_same_bits(run("cuda", x[:, 4:5]), run("cpu", x)[:, 4:5])


@pytest.mark.parametrize("name", [*_core.BF16_FUNCTIONS, "to_f32", "to_f16"])
def test_bf16_math_equals_the_cpus(name):
    every = torch.arange(65536).to(torch.int16).view(torch.bfloat16)
    count = 3 if name == "fma" else 2 if name in ("add", "sub", "mul", "div", "fmin", "fmax") else 1
    operands = [every.roll(shift) for shift in (0, 200, 32000)][:count]
    assert_same_bits(getattr(bf16, name)(*map(on_gpu, operands)).cpu(), getattr(bf16, name)(*operands))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("name", EVERY)
def test_modules(name, seed):
    module, inputs = draw(np.random.default_rng([seed, EVERY.index(name)]), name)
    check_against_float64(module, inputs, list(ROUNDING)[max(seed - 5, 0)], "cuda")


@pytest.mark.parametrize("name", LAYERS)
def test_packed_sequences(name):
    module = getattr(nn, name)(6, 100, 2, bidirectional=True)
    check_against_float64(module, [torch.randn(9, 5, 6)], device="cuda", lengths=[4, 9, 1, 9, 7])


@pytest.mark.parametrize("dtype", ROUNDING)
@pytest.mark.parametrize(("name", "units"), [("LSTM", 650), ("GRU", 200), ("RNN", 1000)])
def test_wide_layers(name, units, dtype):
    check_against_float64(getattr(nn, name)(32, units), [torch.randn(25, 19, 32)], dtype, "cuda")


@pytest.mark.parametrize("units", [500, 650], ids=["cluster", "grid"])
def test_a_stream_with_too_few_processors_takes_the_general_path(units):
    module, x = nn.LSTM(16, units), torch.randn(5, 3, 16)
    torch.cuda.synchronize()
    few = torch.cuda.GreenContext.create(num_sms=8, device_id=0)
    with torch.cuda.stream(few.Stream()):
        check_against_float64(module, [x], torch.float16, "cuda")


@pytest.mark.parametrize("switches", list(itertools.product([False, True], repeat=3)))
@pytest.mark.parametrize(("name", "rows"), [("LSTM", (20, 64)), ("GRUCell", (2048,))])  # A smaller step stays in f32.
@torch.no_grad()
def test_tf32_is_used_when_pytorch_would_use_it(monkeypatch, name, rows, switches):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", switches[2])
    module, x = getattr(nn, name)(256, 256).cuda(), torch.randn(*rows, 256, device="cuda")
    own = getattr(isobit.torch.nn, name)(256, 256).cuda()
    own.load_state_dict(module.state_dict())
    exact = copy.deepcopy(module).double()(x.double())[0]
    with torch.backends.cudnn.flags(enabled=switches[0], allow_tf32=switches[1]):
        ours, theirs = (float((each(x)[0] - exact).norm() / exact.norm()) for each in (own, module))
    assert (ours > 3e-5) == (theirs > 3e-5)
    assert ours < 2e-3


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-5), ("tf32", 1e-3), ("bf16", 0.01), ("int8", 0.02)])
def test_network_classes(precision, tolerance):
    module, x = nn.GRU(24, 40, 2), torch.randn(7, 3, 24)
    expected = [result.detach() for result in module(x)]
    network = isobit.GRU.from_torch(module.cuda().state_dict(), precision)
    assert_all_close(network(x.cuda()), expected, tolerance)


@pytest.mark.parametrize("name", ["LayerNorm", "RMSNorm", "GroupNorm", "BatchNorm2d", "InstanceNorm2d"])
def test_autocast_gives_pytorchs_types(name):
    module, (x, *_) = draw(np.random.default_rng(0), name)
    module, x = module.cuda(), x.cuda().half()
    with torch.autocast("cuda", torch.float16):
        found, expected = train_once(converted(module), [x]), train_once(module, [x])
    assert found[0].dtype == expected[0].dtype
    assert_all_close(found, expected, 0.02)


def test_work_goes_on_the_current_stream():
    x, late = torch.zeros(64, 256, device="cuda"), torch.randn(64, 256, device="cuda")
    expected = isobit.layer_norm(late)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        y = isobit.layer_norm(x.copy_(late))
        assert not stream.query()
    stream.synchronize()
    assert_same_bits(y.cpu(), expected.cpu())


@pytest.mark.parametrize(
    ("module", "shape"),
    [(nn.LayerNorm(96), (512, 96)), (nn.GroupNorm(4, 8), (2, 8, 64, 64)), (nn.LSTM(16, 650, 2), (12, 3, 16))],
    ids=["layer", "group", "lstm"],
)
def test_training_is_captured_in_a_graph(module, shape):
    ours, x = converted(module).cuda(), torch.randn(shape, device="cuda", requires_grad=True)

    def step():
        y = tree_leaves(ours(x))[0]
        return [y.detach(), *torch.autograd.grad(y.square().sum(), [x, *ours.parameters()])]

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = step()
    x.data.normal_()
    graph.replay()
    assert_all_close(captured, step(), 0)


def test_scratch_is_pytorchs_and_goes_back_to_it():
    x = torch.randn(1024, 8, 4096, device="cuda")  # A channel is too large to stay on the chip.
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    isobit.batch_norm(x, None, None, training=True, out=x)
    assert torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated() == before


def test_compile():
    model = converted(nn.Sequential(nn.BatchNorm1d(4), nn.LayerNorm(6), nn.LocalResponseNorm(3))).cuda()
    traced, x = copy.deepcopy(model), torch.randn(3, 4, 6, device="cuda")
    compiled = torch.compile(traced, fullgraph=True, backend="aot_eager")
    assert_all_close(train_once(traced, [x], through=compiled), train_once(model, [x]))


def test_errors_name_the_cause():
    x = torch.ones(2, 4, device="cuda")
    with pytest.raises(ValueError, match="weight is on the CPU; expected it beside x, on cuda:0"):
        isobit.layer_norm(x, torch.ones(4))
    with pytest.raises(ValueError, match="that the weights were packed for"):
        isobit.GRU.from_torch(nn.GRU(4, 4).state_dict())(x)
    with pytest.raises(torch.OutOfMemoryError):
        isobit.layer_norm(x[:1].expand(2**40, 4))
    assert not isobit.layer_norm(x).any()
