"""The calls that `convert` leaves to PyTorch, at the sizes that docs/pytorch.md gives."""

import pytest
import torch
from torch import nn

import isobit.torch
from modules import NEEDS_CUDA, converted, is_isobits

pytestmark = pytest.mark.real_sizes


def on_gpu(*values):
    return pytest.param("cuda", *values, marks=NEEDS_CUDA)


@pytest.mark.parametrize("activation", [[], [nn.ReLU()]], ids=["alone", "fused"])
@pytest.mark.parametrize(
    ("device", "name", "arguments", "fewest"),
    [
        ("cpu", "LayerNorm", [64], 1 << 20),
        ("cpu", "GroupNorm", [2, 64], 1 << 19),
        ("cpu", "BatchNorm1d", [64], 1 << 15),
        on_gpu("RMSNorm", [64], 1 << 23),
        on_gpu("BatchNorm1d", [64], 1 << 24),
    ],
)
def test_a_small_norm_is_pytorchs_own(device, name, arguments, fewest, activation):
    theirs = nn.Sequential(getattr(nn, name)(*arguments), *activation).to(device)
    ours, x = converted(theirs), torch.randn(fewest // 64, 64, device=device)
    assert is_isobits(ours(x))
    assert not is_isobits(ours(x[1:]))
    assert torch.equal(ours(x[1:]), theirs(x[1:]))


def test_isobits_own_classes_run_at_any_size():
    assert is_isobits(isobit.torch.nn.LayerNorm(4)(torch.ones(1, 4)))
    assert is_isobits(isobit.torch.nn.GRUCell(256, 256)(torch.ones(1, 256)))


@pytest.mark.parametrize(("device", "taken", "left"), [("cpu", 2, 1), on_gpu(341, 342)])
def test_a_cell_that_would_be_slower_is_pytorchs_own(device, taken, left):
    cell = converted(nn.GRUCell(256, 256).to(device))
    assert [is_isobits(cell(torch.ones(rows, 256, device=device))) for rows in (taken, left)] == [True, False]


def test_compare_says_what_was_left(capsys):
    model = nn.Sequential(nn.LayerNorm(4), nn.GRU(4, 4))
    assert isobit.torch.compare(model, torch.ones(3, 2, 4)).left_to_pytorch == ["0"]
    assert "Left to PyTorch at this size: 0" in capsys.readouterr().out


@torch.no_grad()
@pytest.mark.parametrize("frozen", [False, True])
def test_one_row_through_a_large_cell_pays_only_on_packed_weights(frozen):
    cell, x = converted(nn.GRUCell(256, 256), frozen=frozen), torch.randn(1, 256)
    own = isobit.torch.nn.GRUCell(256, 256)
    own.load_state_dict(cell.state_dict())
    assert not torch.equal(own(x), nn.GRUCell.forward(cell, x))
    assert torch.equal(cell(x), own(x) if frozen else nn.GRUCell.forward(cell, x))
