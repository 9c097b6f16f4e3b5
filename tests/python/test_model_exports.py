"""Fresh exports by both of PyTorch's exporters, against the modules that they came from."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import isobit
import isobit.torch
from onnx_models import assert_outputs_close

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)


class Speech(nn.Module):
    """Convolutions, norms and both kinds of recurrent layer."""

    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(8, 16, 5, 2, 2), nn.BatchNorm1d(16), nn.PReLU(16), nn.GroupNorm(4, 16))
        self.lstm = nn.LSTM(16, 12, 2, batch_first=True, bidirectional=True)
        self.norm, self.gru = nn.LayerNorm(24), nn.GRU(24, 8, batch_first=True)

    def forward(self, x):
        y, state = self.gru(self.norm(self.lstm(self.front(x).transpose(1, 2))[0]))
        return y.log_softmax(-1), state


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 16)
        self.layer = nn.TransformerEncoderLayer(16, 4, 32, activation="gelu", batch_first=True)

    def forward(self, tokens):
        x = self.embedding(tokens) + torch.arange(tokens.shape[1])[:, None].float().sin()
        y = self.layer(x, torch.full((tokens.shape[1],) * 2, -torch.inf).triu(1))
        return y.mean(1), y.cumsum(1)[:, -1].topk(3).values


class Image(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"),
            nn.InstanceNorm2d(8, affine=True),
            nn.Hardswish(),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=8),
            nn.SiLU(),
        )
        self.up = nn.Sequential(nn.ConvTranspose2d(8, 8, 4, 2, 1, groups=2), nn.GLU(1), nn.PixelShuffle(2))

    def forward(self, x):
        y = self.down(x)
        return (torch.cat([self.up(y), functional.interpolate(y, scale_factor=4.0, mode="bilinear")], 1),)


EXAMPLES = {
    Speech: lambda batch: torch.randn(batch, 8, 10),
    Attention: lambda batch: torch.randint(50, (batch, 7)),
    Image: lambda batch: torch.randn(batch, 3, 9, 12),
}


@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize(("kind", "converted"), [(Speech, True), (Attention, False), (Image, False)])
def test_an_export_agrees_with_its_module(kind, converted, dynamo, tmp_path):
    torch.manual_seed(0)
    original = kind().eval()
    module = copy.deepcopy(original)
    if converted:
        isobit.torch.convert(module)
        assert "forward" in vars(module.lstm)
    path, open_batch = tmp_path / "model.onnx", {0: "batch"}
    options = {"dynamic_shapes": [open_batch], "verbose": False} if dynamo else {"dynamic_axes": {"x": open_batch}}
    torch.onnx.export(module, (EXAMPLES[kind](2),), path, input_names=["x"], dynamo=dynamo, **options)
    model = isobit.Model(path)
    for batch in (2, 5):
        x = EXAMPLES[kind](batch)
        assert_outputs_close(model.run(None, {"x": x}), [y.detach().numpy() for y in original(x)], 1e-5)
