"""The fused forms with autograd, second derivatives, and what is left to PyTorch."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

import isobit.torch
from isobit.torch import FallbackWarning, _dispatch, functional
from modules import EVERY, assert_all_close, call, converted, draw
from norms import KINDS, arguments, call_public, draw_case, lrn_reference, reference
from support import ROUNDING, assert_close, normal


@pytest.fixture(autouse=True)
def no_warning_given_yet(monkeypatch):
    monkeypatch.setattr(_dispatch, "_warned", set())


def derivatives(function, case, dtype, order):
    """y, its gradients, perhaps theirs, and the running statistics."""
    tensors = [None if tensor is None else tensor.to(dtype or tensor.dtype, copy=True) for tensor in arguments(case)]
    leaves = [tensor.requires_grad_() for tensor in tensors[:4] if tensor is not None]
    results = function(*tensors)
    y, total = results if isinstance(results, tuple) else (results, None)
    summed = case.kind in ("layer", "rms") and case.residual is not None
    dy = normal(np.random.default_rng(0), *y.shape, dtype=torch.bfloat16).to(y.dtype)
    found = torch.autograd.grad([y, total][: 1 + summed], leaves, [dy, -dy][: 1 + summed], create_graph=order == 2)
    if order == 2:
        penalty = sum(gradient.square().sum() for gradient in found) + y.sum()
        found += torch.autograd.grad(penalty, leaves)
    return [y, *found, *(tensor for tensor in tensors[4:] if tensor is not None)]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("kind", KINDS)
def test_fused_forms(kind, seed):
    case = draw_case(np.random.default_rng([seed, KINDS.index(kind), 2]), kind)
    order = 2 if case.dtype == torch.float32 and seed % 2 else 1
    found = derivatives(lambda *tensors: call_public(functional, case, *tensors), case, None, order)
    expected = derivatives(lambda *tensors: reference(case, *tensors), case, torch.float64, order)
    assert_all_close(found, expected, (1e-5 if order == 1 else 1e-3) + ROUNDING[case.dtype])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", KINDS)
def test_fused_forms_in_float64_go_to_pytorch(kind, seed):
    case = draw_case(np.random.default_rng([seed, KINDS.index(kind), 3]), kind)
    case.dtype, case.x = torch.float64, case.x.contiguous()
    with pytest.warns(FallbackWarning, match="float64"):
        found = derivatives(lambda *tensors: call_public(functional, case, *tensors), case, torch.float64, 1)
    assert_all_close(found, derivatives(lambda *tensors: reference(case, *tensors), case, torch.float64, 1), 1e-12)


@pytest.mark.filterwarnings("ignore::isobit.torch.FallbackWarning")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_population_variance(dtype):
    mean, var, x = torch.zeros(1, dtype=dtype), torch.zeros(1, dtype=dtype), torch.tensor([[1], [5]], dtype=dtype)
    functional.batch_norm(x, mean, var, training=True, momentum=0.5, unbiased=False)
    assert (mean.item(), var.item()) == (1.5, 2)


@pytest.mark.parametrize("convention", ["onnx", "torch", "onednn", "tensorflow"])
@pytest.mark.parametrize("within_channel", [False, True])
def test_lrn_twice_differentiated(convention, within_channel):
    options = {"alpha": 1.0, "beta": 0.75, "k": 2.0, "within_channel": within_channel, "convention": convention}
    x, found = normal(np.random.default_rng(0), 2, 5, 4, 3), []
    for function, leaf in [(functional.lrn, x.clone()), (lrn_reference, x.double())]:
        y = function(leaf.requires_grad_(), 3 if convention == "tensorflow" else 4, **options)
        plain, graphed = (
            torch.autograd.grad(y.sum(), leaf, retain_graph=True, create_graph=flag) for flag in (False, True)
        )
        found.append([y, *plain, *torch.autograd.grad(graphed[0].square().sum(), leaf)])
    assert_all_close(*found)


@pytest.mark.parametrize("kind", KINDS)
def test_saved_statistics_give_the_same_bits_as_remeasured_ones(kind, monkeypatch):
    case, found = draw_case(np.random.default_rng([KINDS.index(kind), 4]), kind), []
    for few in (0, 1 << 30):
        monkeypatch.setattr(isobit.torch._norm, "_FEW_ELEMENTS", few)
        found.append(derivatives(lambda *tensors: call_public(functional, case, *tensors), case, None, 1))
    assert_all_close(*found, 0)


def test_a_shared_weight_is_counted_once_in_a_second_derivative():
    def gradient(norm, weight):
        y = norm(norm(torch.arange(8.0).reshape(2, 4) ** 2, weight), weight)
        return torch.autograd.grad(y.pow(3).sum(), weight, create_graph=True)

    weight = torch.tensor([1.0, 2, 3, 5], requires_grad=True)
    expected = gradient(lambda x, w: nn.functional.layer_norm(x, [4], w), weight)
    assert_all_close(gradient(functional.layer_norm, weight), expected)


def test_the_sum_alone_has_a_gradient():
    x, residual = (torch.randn(2, 3, requires_grad=True) for _ in range(2))
    functional.rms_norm(x, residual=residual)[1].sum().backward()
    assert x.grad.tolist() == residual.grad.tolist() == [[1] * 3] * 2


def test_a_float32_residual_stream_stays_float32():
    x, stream = torch.randn(2, 8).bfloat16(), torch.randn(2, 8)
    y, total = functional.rms_norm(x, residual=stream)
    assert_close(total, x + stream, 0)
    assert_close(y, nn.functional.rms_norm(x + stream, [8]))


def test_the_defaults_are_pytorchs():
    assert functional.rms_norm(torch.full([4], 1e-3)).tolist() == pytest.approx([0.9452] * 4, abs=1e-4)
    x = 100 * torch.randn(2, 6, 3)
    assert_close(functional.lrn(x, 4), nn.functional.local_response_norm(x, 4))


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize(("place", "reason"), [(torch.float64, "float64"), ("meta", "meta device")])
def test_other_types_and_devices_go_to_pytorch_with_one_warning(name, place, reason):
    module, inputs = draw(np.random.default_rng(0), name)
    module, inputs = module.eval().to(place), [tensor.to(place) for tensor in inputs]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = [call(converted(module), inputs) for _ in range(2)]
    assert [reason in str(warning.message) for warning in caught] == [True]
    torch.testing.assert_close(found[1], call(module, inputs), atol=0, rtol=0)


class Tagged(torch.Tensor):
    pass


def tangent(module, x):
    with forward_ad.dual_level(), torch.no_grad():
        return forward_ad.unpack_dual(module(forward_ad.make_dual(x, x * x))).tangent


UNUSUAL_CALLS = {
    "transforms": lambda module, x: torch.func.vmap(torch.func.grad(lambda row: module(row)[0]))(x),
    "forward-mode": tangent,
    "Tagged": lambda module, x: module(x.as_subclass(Tagged)).as_subclass(torch.Tensor),
    "nested": lambda module, x: module(torch.nested.nested_tensor([x, x[:1]])).to_padded_tensor(0),
    "more than 8 axes": lambda module, x: module(x[(None,) * 7]),
}


@pytest.mark.parametrize("reason", UNUSUAL_CALLS)
def test_unusual_calls_go_to_pytorch(reason):
    module, x = nn.LayerNorm(4), torch.randn(3, 4)
    with pytest.warns(FallbackWarning, match=reason):
        found = UNUSUAL_CALLS[reason](converted(module), x)
    assert_close(found, UNUSUAL_CALLS[reason](module, x), 0)
