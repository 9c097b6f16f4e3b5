"""convert, revert and compare."""

import copy
import io
import pickle
import subprocess
import sys
import types

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize

import isobit.torch
from isobit.torch import adapters, compare, convert, functional, revert
from modules import assert_all_close, converted, is_converted, is_isobits, train_once
from support import assert_same_bits


class Narrow(nn.LayerNorm):
    def __init__(self):
        super().__init__(4, eps=0.1)


class Doubled(nn.LayerNorm):
    def forward(self, x):
        return 2 * super().forward(x)


def doubled(module, x):
    return 2 * functional.layer_norm(x, module.weight, module.bias, eps=module.eps)


def test_modules_keep_their_identity_parameters_hooks_and_flags():
    shared, seen = nn.LayerNorm(4), []
    model = nn.Sequential(shared, nn.Sequential(nn.BatchNorm1d(4).eval(), shared), nn.GRU(4, 3))
    shared.register_forward_hook(lambda *_: seen.append("forward"))
    shared.weight.register_hook(lambda _: seen.append("gradient"))

    def snapshot():
        members = [*model.modules(), *model.parameters(), *model.buffers()]
        return [*map(id, members), *(module.training for module in model.modules()), *model.state_dict()]

    before = snapshot()
    assert convert(model) is model
    assert snapshot() == before
    assert all(map(is_converted, (shared, model[1][0], model[2])))
    model[2].flatten_parameters()
    model(torch.randn(2, 4))[0].sum().backward()
    assert seen == ["forward", "forward", "gradient"]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("weight_norm", [parametrizations.weight_norm, nn.utils.weight_norm])
@pytest.mark.parametrize("order", ["before", "after"])
def test_weight_norm(weight_norm, order):
    plain = nn.LSTM(3, 4)
    ours = converted(plain) if order == "after" else copy.deepcopy(plain)
    ours, theirs = convert(weight_norm(ours, "weight_hh_l0")), weight_norm(plain, "weight_hh_l0")
    x = torch.randn(5, 2, 3)
    for _ in range(2):
        assert_all_close(train_once(ours, [x]), train_once(theirs, [x]))
        for parameter in [*ours.parameters(), *theirs.parameters()]:
            parameter.data *= 1.5
    assert is_converted(ours)


def test_a_parametrised_module_is_converted_apart_from_its_copies():
    original = parametrizations.weight_norm(nn.GRUCell(3, 4), "weight_hh")
    ours = converted(original)
    assert not is_converted(original)
    assert is_converted(parametrize.remove_parametrizations(ours, "weight_hh"))


def test_subclasses_are_converted_unless_they_have_their_own_forward():
    model, x = nn.Sequential(Narrow(), Doubled(4), nn.LayerNorm(4)), torch.randn(2, 4)
    model[2].forward = torch.sin
    ours = converted(model)
    assert (isinstance(ours[0], Narrow), type(ours[1]), type(ours[2])) == (True, Doubled, nn.LayerNorm)
    assert [is_isobits(layer(x)) for layer in ours[:2]] == [True, False]

    convert(ours, extra={Doubled: doubled})
    for twin in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert isinstance(twin[1], Doubled)
        assert [is_isobits(layer(x)) for layer in twin[:2]] == [True, True]
        assert_all_close([twin(x)], [model(x)])


def test_revert_leaves_no_trace():
    plain = nn.Sequential(Narrow(), Doubled(4), nn.BatchNorm1d(4), nn.GRUCell(4, 4), nn.LSTM(4, 4)).eval()
    model, x = converted(plain, frozen=True, extra={Doubled: doubled}), torch.randn(2, 4)
    model(x)
    assert revert(model) is model
    assert [(type(m), vars(m).keys()) for m in model.modules()] == [(type(m), vars(m).keys()) for m in plain.modules()]
    assert b"isobit" not in pickle.dumps(model)
    assert_same_bits(model(x)[0], plain(x)[0])


@pytest.mark.parametrize("name", ["LayerNorm", "BatchNorm1d", "GRU"])
def test_revert_makes_isobits_modules_pytorchs(name):
    assert type(revert(getattr(isobit.torch.nn, name)(4, 1))) is getattr(nn, name)


def test_a_subclass_keeps_its_own_attributes():
    class Pretrained(nn.GRUCell):
        frozen = True

        def refresh(self):
            return "its own"

    module = convert(Pretrained(2, 2), frozen=False)
    assert (module.frozen, module.refresh()) == (True, "its own")
    module(x := torch.ones(1, 2))
    for parameter in module.parameters():
        parameter.data.zero_()
    assert not module(x).any()
    assert revert(module).frozen


def test_a_child_named_refresh_is_kept():
    module = nn.GRUCell(2, 2)
    module.refresh = nn.Identity()
    ours = converted(module, frozen=True)
    assert [type(each.refresh) for each in (ours, copy.deepcopy(ours))] == [nn.Identity] * 2


@pytest.mark.parametrize("method", ["check_input", "__deepcopy__"])
def test_a_class_that_overrides_what_converting_would_bypass_is_left(method):
    with pytest.warns(UserWarning, match="nothing to convert"):
        convert(type("Own", (nn.LSTM,), {method: lambda *_: None})(2, 2))


def test_a_patched_forward_is_obeyed(monkeypatch):
    module = converted(nn.LayerNorm(2))
    monkeypatch.setattr(nn.LayerNorm, "forward", lambda self, x: "patched")
    assert module(torch.ones(2)) == "patched"
    with pytest.warns(UserWarning, match="nothing to convert"):
        convert(nn.LayerNorm(2))


class Pinned(nn.BatchNorm1d):
    def train(self, mode=True):
        return super().train(False)


def test_sync_batch_norm_keeps_a_subclasss_methods():
    module = isobit.torch.nn.SyncBatchNorm.convert_sync_batchnorm(Pinned(1, eps=1e-12))
    for twin in (module, pickle.loads(pickle.dumps(module))):
        assert isinstance(twin, nn.SyncBatchNorm)
        assert twin.train()(torch.tensor([[1.0], [3.0]])).tolist() == [[1], [3]]


def test_sync_batch_norm_names_a_class_that_it_cannot_change():
    class Shifted(nn.BatchNorm1d):
        def forward(self, x):
            return super().forward(x) + 1

    with pytest.warns(UserWarning, match="Shifted at '0' has its own forward"):
        isobit.torch.nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(Shifted(1)))


class SavedBy010:
    """Pickles as version 0.1.0 did a converted module: by the names in `create`, with these attributes."""

    def __init__(self, create, module, **attributes):
        self.reduced = (*create, vars(module) | attributes)

    def __reduce__(self):
        return self.reduced


def test_models_that_0_1_0_saved_still_load():
    lstm, narrow, own, x = nn.LSTM(4, 3), Narrow(), Doubled(4), torch.randn(2, 4)
    blank = isobit.torch._convert._blank
    for module, saved in [
        (lstm, SavedBy010((isobit.torch.nn.LSTM, (4, 3)), lstm, frozen=True, _flat_weight_refs=[None] * 4)),
        (narrow, SavedBy010((blank, (Narrow, None)), narrow)),
        (own, SavedBy010((blank, (Doubled, doubled)), own)),
    ]:
        torch.save(saved, file := io.BytesIO())
        loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
        assert isinstance(loaded, type(module))
        assert is_converted(loaded)
        assert_all_close(train_once(loaded, [x]), train_once(module, [x]))


def test_without_a_private_name_of_pytorchs_the_results_are_still_right():
    code = """
import torch, torch._dynamo
name = "_are_functorch_transforms_active"
function = getattr(torch._C, name)
delattr(torch._C, name)
import isobit.torch
setattr(torch._C, name, function)  # This PyTorch still needs it.
module, x = torch.nn.GRU(3, 4), torch.randn(2, 3)
assert torch.equal(module(x)[0], isobit.torch.convert(module)(x)[0])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "lacks torch._C._are_functorch_transforms_active" in done.stderr


def test_convert_warns_when_it_finds_nothing():
    with pytest.warns(UserWarning, match="nothing to convert in Sequential"):
        convert(nn.Sequential(nn.Linear(2, 2), Doubled(2)))


@pytest.mark.parametrize(
    ("model", "extra", "message"),
    [
        ({}, None, "model is of type dict"),
        (Narrow(), {"Narrow": doubled}, "key"),
        (Narrow(), {Narrow: Doubled}, "maps"),
    ],
)
def test_bad_arguments_are_named(model, extra, message):
    with pytest.raises(TypeError, match=message):
        convert(model, extra=extra)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.batch, self.own, self.cell = nn.BatchNorm1d(3), Doubled(4), nn.GRUCell(4, 4)
        self.encoder = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval()

    def forward(self, x, scale):
        state = None
        for step in self.encoder(self.own(self.batch(x.mul_(scale)))).unbind(1):
            state = self.cell(nn.functional.dropout(step), state)
        return state


@pytest.mark.parametrize("already", [False, True])
def test_compare_reports_each_layer_and_leaves_the_model_as_it_was(capsys, already):
    model, x = converted(Mixed()) if already else Mixed(), torch.ones(2, 3, 4).cumsum(2)
    before, generator = copy.deepcopy(model), torch.get_rng_state()
    comparison = compare(model, x, scale=2, frozen=True)

    assert [(row.name, row.calls) for row in comparison.layers] == [("batch", 1), ("cell", 3)]
    assert (comparison.skipped, comparison.never_called) == (["own (Doubled)"], ["encoder.norm1", "encoder.norm2"])
    assert 0 < max(row.difference for row in [*comparison.layers, comparison.model]) < 1e-4
    printed = capsys.readouterr().out
    assert all(words in printed for words in ["cell", "all layers", "whole model", "own (Doubled)", "encoder.norm2"])

    assert [(type(m), vars(m).keys()) for m in model.modules()] == [(type(m), vars(m).keys()) for m in before.modules()]
    assert_all_close([*model.buffers(), x], [*before.buffers(), torch.ones(2, 3, 4).cumsum(2)], 0)
    assert_same_bits(torch.get_rng_state(), generator)


def test_compare_exposes_a_wrong_adapter():
    wrong = {Doubled: lambda module, x: functional.layer_norm(x)}
    comparison = compare(Doubled(2), torch.tensor([0.0, 100.0]), extra=wrong)
    assert comparison.layers[0].difference == comparison.model.difference == pytest.approx(1)


def test_results_do_not_depend_on_pytorchs_thread_count():
    model, x = converted(nn.Sequential(nn.LayerNorm(64), nn.LSTM(64, 64))), torch.randn(40, 64, 64)
    before, found = torch.get_num_threads(), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        found.append(train_once(model, [x]))
    torch.set_num_threads(before)
    assert_all_close(*found, 0)


def test_the_adapters_follow_their_formulas():
    module, x = nn.LayerNorm(4, 0.1), torch.randn(2, 4, 3, 4)
    module.weight.data.normal_()
    module.variance_epsilon, module.data_format = 0.1, "channels_first"
    llama = adapters.llama_rms_norm(module, x.bfloat16())
    assert_all_close([llama], [nn.functional.rms_norm(x.bfloat16().float(), [4], module.weight, 0.1)])
    assert_all_close([adapters.convnext_layer_norm(module, x)], [module(x.movedim(1, 3)).movedim(3, 1)])
    module.data_format = "channels_last"
    assert_all_close([adapters.convnext_layer_norm(module, x)], [module(x)])


def test_compare_times_backward_too_and_leaves_the_gradients():
    model, seen = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4), nn.GRU(4, 4)), []
    for index in (0, 1):
        model[index].weight.register_hook(lambda _, index=index: seen.append(index))
    comparison = compare(model, torch.randn(3, 2, 4), train_step=True)
    assert [row.name for row in comparison.layers] == ["0", "2"]
    assert seen.count(0) == 2 * seen.count(1) > 0  # In the whole model, and by itself.
    assert all(parameter.grad is None for parameter in model.parameters())


def test_printing_a_model_shows_what_is_converted():
    model = convert(nn.Sequential(nn.GRUCell(2, 3), Doubled(3)))
    assert ["backend=isobit" in line for line in repr(copy.deepcopy(model)).splitlines()] == [False, True, False, False]
    assert "isobit" not in repr(revert(model))


def test_frozen_can_be_read_until_the_module_is_reverted():
    module = nn.GRU(3, 4)
    assert [isobit.torch.convert(module, frozen=frozen).frozen for frozen in (False, True)] == [False, True]
    assert not hasattr(isobit.torch.revert(module), "frozen")


def test_compare_leaves_a_cache_among_the_inputs_as_it_was():
    class Caching(nn.Sequential):
        def forward(self, x, cache):
            cache.seen.append(x)
            return super().forward(torch.cat(cache.seen))

    cache = types.SimpleNamespace(seen=[])
    assert isobit.torch.compare(Caching(nn.RMSNorm(4)), torch.randn(2, 4), cache).model.difference < 1e-5
    assert cache.seen == []


def test_compare_asks_for_lazy_modules_to_be_run_first():
    with pytest.raises(ValueError, match="run once"):
        isobit.torch.compare(nn.LazyBatchNorm1d(), torch.randn(2, 4))
