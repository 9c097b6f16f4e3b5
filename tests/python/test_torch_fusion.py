"""Norms that take in their neighbours, and classes that call a norm function."""

import functools
import importlib.util
import pickle
import traceback

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import isobit.torch
from modules import NEEDS_CUDA, assert_all_close, converted, count_nodes, train_once
from scenarios import SCENARIOS, Host, assert_same, play

C = 8
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)]


class Parts(nn.Module):
    """Its subclasses differ in their forward. `apart` lists the autograd nodes that fusion must remove."""

    apart = ()

    def __init__(self):
        super().__init__()
        # Before a batch norm, a bias's gradient would be only rounding error.
        self.conv, self.linear = nn.Conv2d(C, C, 3, padding=1, bias=False), nn.Linear(6, 6)
        self.bn, self.gn, self.ln = nn.BatchNorm2d(C), nn.GroupNorm(2, C), nn.LayerNorm(6)
        self.relu, self.silu, self.drop = nn.ReLU(inplace=True), nn.SiLU(), nn.Dropout(0.0)
        self.shortcut = nn.Sequential(nn.Conv2d(C, C, 1, bias=False), nn.BatchNorm2d(C))
        self.mode = "plain"


class Residual(Parts):
    apart = ("Relu", "AddBackward")

    def forward(self, x):
        identity = x
        out = self.conv(x)
        out = self.bn(out)
        if self.shortcut is not None:
            identity = self.shortcut(x)
        out += identity
        out = self.relu(out)
        return out


class Nested(Parts):
    apart = ("Relu", "AddBackward", "Gelu")

    def forward(self, x):
        y = F.relu(self.bn(self.conv(x)) + x, inplace=True)
        return F.gelu(self.gn(y))


class Branching(Parts):
    apart = ("Silu",)

    def forward(self, x):
        if self.mode == "plain":
            x = self.gn(x)
        elif self.mode == "scaled":
            x = self.gn(x)
            x = x * 2
        x = self.silu(x)
        x = self.drop(x)
        return self.conv(x)


def tripled(function):
    @functools.wraps(function)
    def wrapper(self, x):
        return function(self, x) * 3

    return wrapper


class PreNorm(Parts):
    apart = ("AddBackward",)

    def forward(self, x):
        return self.mix(x.contiguous())

    @tripled
    def mix(self, x):
        x = x + x.sin()
        kept = x
        y = self.linear(self.ln(x))
        return y * kept * torch.cos(x)


class PostNorm(Parts):
    apart = ("AddBackward",)

    def forward(self, x):
        x = x.contiguous()
        return self.ln(x + x.sin())


class NormAct(nn.BatchNorm2d):
    def __init__(self):
        super().__init__(C)
        self.act = nn.LeakyReLU(0.2)

    def forward(self, x):
        x = F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, self.training, eps=self.eps)
        x = self.act(x)
        return x


class OwnGroupNorm(nn.GroupNorm):
    def forward(self, x):
        return super().forward(x)


class WideLayerNorm(nn.LayerNorm):
    def forward(self, x):
        return (
            F.layer_norm(x.float().permute(0, 2, 3, 1), [C], self.weight.float(), None).to(x.dtype).permute(0, 3, 1, 2)
        )


class Stack(nn.Sequential):
    apart = ("Relu", "Silu", "Native", "Cudnn")

    def __init__(self):
        super().__init__(
            NormAct(), nn.Conv2d(C, C, 1), OwnGroupNorm(2, C), nn.Identity(), nn.SiLU(), WideLayerNorm(C, bias=False)
        )


FUSED = [Residual, Nested, Branching, PreNorm, PostNorm, Stack]


def set_up(kind, device="cpu", layout=torch.contiguous_format):
    torch.manual_seed(0)
    model = kind()
    for tensor in model.state_dict().values():
        if tensor.is_floating_point() and tensor.ndim == 1:
            tensor += torch.rand_like(tensor) / 2
    return model.to(device, memory_format=layout), torch.randn(3, C, 5, 6).to(
        device, memory_format=layout
    ).requires_grad_()


def assert_alike(ours, theirs, x, tolerance=1e-4):
    found = []
    for model in (ours, theirs):
        y = model(x)
        gradients = torch.autograd.grad(y.float().sin().sum(), [x, *model.parameters()], materialize_grads=True)
        found.append([y, *gradients, *model.buffers()])
    assert (found[0][0].dtype, found[0][0].stride()) == (found[1][0].dtype, found[1][0].stride())
    assert_all_close(*found, tolerance)


@pytest.fixture(autouse=True)
def exact_convolutions():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("mode", ["train", "eval", "autocast"])
@pytest.mark.parametrize("kind", FUSED)
def test_neighbours_are_taken_in(kind, mode, layout, device):
    theirs, x = set_up(kind, device, layout)
    ours = pickle.loads(pickle.dumps(converted(theirs.train(mode != "eval"))))
    with torch.autocast(device, torch.bfloat16, enabled=mode == "autocast"):
        assert_alike(ours, theirs, x, 0.2 if mode == "autocast" else 1e-4)
    assert [name for name in kind.apart if count_nodes(ours(x), name)] == []
    theirs(x)
    with torch.no_grad():
        assert_all_close([ours(x)], [theirs(x)], 0.05 if mode == "autocast" else 1e-4)


class Reuses(Parts):
    def forward(self, x):
        y = self.bn(x)
        z = self.silu(y)
        y = self.relu(y * 1)
        return y + z


class Aliases(Parts):
    def forward(self, x):
        y = self.bn(x)
        kept = y
        y = self.relu(y)
        return y + kept


class Overwrites(Parts):
    def forward(self, x):
        x = x * 1
        y = self.bn(x)
        with torch.no_grad():
            z = self.relu(x.detach().clone())
        y += z
        return self.silu(y)


class Broadcasts(Parts):
    def forward(self, x):
        row, number = x[:1], 2.0
        y = self.bn(x)
        y += row
        y = self.gn(y)
        y = y + number
        y = self.relu(y)
        y = self.silu(y)
        return y


class Loops(Parts):
    def forward(self, x):
        seen = []
        for turn in range(3):
            x = self.gn(x)
            if turn == 1:
                continue
            x = self.silu(x)
            seen.append(lambda: x)  # noqa: B023
        return sum(each() for each in seen)


@pytest.mark.parametrize("kind", [Reuses, Aliases, Overwrites, Broadcasts, Loops])
def test_a_result_that_is_seen_elsewhere_is_computed(kind):
    theirs, x = set_up(kind)
    assert_alike(converted(theirs), theirs, x)


@torch.no_grad()
def test_a_norm_does_not_wait_for_a_call_that_may_change_its_input():
    class InPlace(Parts):
        def forward(self, x):
            y = self.bn(x)
            z = self.relu(x)
            y += z
            return y

    theirs, x = set_up(InPlace)
    assert_all_close([converted(theirs)(x.clone())], [theirs(x.clone())])


CHANGES = {
    "a hook on the norm": lambda m: m.bn.register_forward_hook(lambda module, inputs, y: y * 2),
    "a hook on the activation": lambda m: m.relu.register_forward_pre_hook(lambda module, inputs: inputs[0] - 1),
    "a hook on the shortcut": lambda m: m.shortcut[0].register_forward_hook(
        lambda module, inputs, y: y + m.bn.running_mean.sum()
    ),
    "another activation": lambda m: setattr(m, "relu", nn.Tanh()),
    "another norm": lambda m: setattr(m, "bn", nn.Identity()),
    "a patched forward": lambda m: setattr(m.relu, "forward", torch.abs),
    "no shortcut": lambda m: setattr(m, "shortcut", None),
    "a reverted norm": lambda m: isobit.torch.revert(m.bn),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_later_change_is_obeyed(change):
    theirs, x = set_up(Residual)
    ours = converted(theirs)
    assert_alike(ours, theirs, x)
    for model in (ours, theirs):
        CHANGES[change](model)
    assert_alike(ours, theirs, x)


def test_a_global_hook_sees_every_module():
    (theirs, x), seen = set_up(Residual), []
    ours = converted(theirs)
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(type(module))):
        ours(x), theirs(x)
    assert seen[: len(seen) // 2] == seen[len(seen) // 2 :]


def test_the_residual_may_be_overwritten_before_backward():
    class Recycles(Parts):
        def forward(self, x):
            skip = x * 2
            y = self.relu(self.bn(x) + skip)
            return y + skip.mul_(3)

    theirs, x = set_up(Recycles)
    assert_alike(converted(theirs), theirs, x)


@pytest.mark.parametrize("mode", ["scaled", "neither"])
def test_each_branch_is_followed(mode):
    theirs, x = set_up(Branching)
    ours = converted(theirs)
    ours.mode = theirs.mode = mode
    assert_alike(ours, theirs, x)


def test_an_error_is_pytorchs_and_points_into_the_class():
    model, x = converted(Branching()), torch.randn(3, C + 2, 5, 6)
    with pytest.raises(RuntimeError, match="Expected weight") as raised:
        model(x)
    assert "return self.conv(x)" in [frame.line for frame in traceback.extract_tb(raised.tb)]


def test_a_file_that_has_changed_since_it_was_imported_is_not_used(tmp_path):
    path = tmp_path / "edited.py"
    text = "from torch import nn\nclass Block(nn.BatchNorm1d):\n def forward(self, x):\n  return super().forward(x)"
    path.write_text(text + ".neg()\n")
    module = importlib.util.module_from_spec(spec := importlib.util.spec_from_file_location("edited", path))
    spec.loader.exec_module(module)
    path.write_text(text + "\n")
    with pytest.warns(UserWarning, match="nothing to convert"):
        isobit.torch.convert(module.Block(4))


def test_revert_unbinds_every_method():
    model = PreNorm()
    assert vars(isobit.torch.revert(converted(model))).keys() == vars(model).keys()


def test_compare_says_where_it_fuses(capsys):
    model, x = set_up(Stack)
    found = isobit.torch.compare(nn.Sequential(Residual(), model), x, train_step=True)
    assert (found.fused, found.skipped) == (["0", "1"], [])
    assert [row.name for row in found.layers] == ["0.bn", "0.shortcut.1", "1.0", "1.2", "1.5"]
    assert found.model.difference < 1e-4
    assert "Fused in: 0, 1" in capsys.readouterr().out


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.act = nn.BatchNorm2d(4), nn.ReLU()

    def forward(self, x):
        y = self.norm(x)
        y += x
        return self.act(y)


@pytest.mark.depends_on_pytorch
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scenario", [name for name, each in SCENARIOS.items() if each.applies_to(Block())])
def test_a_fused_block_in_each_scenario(scenario):
    torch.manual_seed(0)
    model, inputs = Host(Block()), [torch.randn(3, 4, 5, 6)]
    ours = converted(model)
    try:
        expected = play(scenario, model, inputs)
    except Exception as error:
        pytest.skip(f"PyTorch itself refuses this, with {type(error).__name__}: {str(error)[:80]!r}")
    assert_same(play(scenario, ours, inputs), expected, 0.05 if "autocast" in scenario else 1e-4)


class ChangesTheShortcut(nn.Module):
    def __init__(self):
        super().__init__()
        self.bn = nn.BatchNorm2d(C)

    def forward(self, x):
        shortcut = x * 2
        y = self.bn(x) + shortcut
        return y + shortcut.relu_()


def test_a_residual_may_change_after_it_is_added():
    theirs, x = ChangesTheShortcut(), torch.randn(4, C, 6, 6)
    assert_all_close(train_once(converted(theirs), [x]), train_once(theirs, [x]), 1e-4)


def test_an_activation_function_that_is_replaced_is_called(monkeypatch):
    theirs, x = nn.Sequential(nn.RMSNorm(6), nn.ReLU()), torch.randn(4, 6)
    ours = converted(theirs)
    monkeypatch.setattr(F, "relu", lambda x, inplace: -x)
    assert_all_close([ours(x)], [theirs(x)])


def test_a_fused_norm_warns_when_it_is_left_to_pytorch(monkeypatch):
    monkeypatch.setattr(isobit.torch._dispatch, "_warned", set())
    with pytest.warns(isobit.torch.FallbackWarning, match="float64"):
        converted(nn.Sequential(nn.RMSNorm(6), nn.ReLU()).double())(torch.randn(4, 6, dtype=torch.float64))
