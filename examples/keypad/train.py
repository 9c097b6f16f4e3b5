"""Trains keypad.onnx, which hears the keys of a telephone in noise, on tones that this script synthesises.

python train.py keypad.onnx
"""

import argparse
import math
from pathlib import Path

import torch
from torch import Tensor, nn

RATE, FRAME, UNITS = 8000, 160, 32  # A frame is 20 ms.
KEYS = "123456789*0#"  # Class 0 is no key, and these follow.
ROWS, COLUMNS = torch.tensor([697.0, 770, 852, 941]), torch.tensor([1209.0, 1336, 1477])  # A key is one tone of each.
UNSCORED = -100


class Keypad(nn.Module):
    """A spectrum of each frame, and a GRU that weighs it with those before."""

    def __init__(self) -> None:
        super().__init__()
        angles = torch.outer(torch.arange(FRAME) / RATE, 2 * math.pi * torch.arange(650, 1550, 25))
        self.fourier = nn.Parameter(torch.cat([angles.cos(), angles.sin()], 1), requires_grad=False)
        self.norm = nn.LayerNorm(angles.shape[1])
        self.gru = nn.GRU(angles.shape[1], UNITS)
        self.head = nn.Linear(UNITS, 1 + len(KEYS))

    def forward(self, audio: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Takes [frames, streams, FRAME], and gives each frame's scores."""
        real, imaginary = (audio @ self.fourier).chunk(2, -1)
        hidden, state = self.gru(self.norm((real * real + imaginary * imaginary).sqrt()), state)
        return self.head(hidden), state


def synthesise(streams: int, presses: int = 3, slot: int = 10) -> tuple[Tensor, Tensor]:
    """Noisy audio with one press or none in each slot of frames, and the key that is down in each frame."""
    size = (presses, 1, streams, 1)
    time = torch.arange(slot * FRAME).reshape(slot, 1, FRAME) / RATE
    key = torch.randint(len(KEYS), size)
    start = 0.02 + 0.04 * torch.rand(size)
    is_down = (time >= start) & (time < start + 0.07 + 0.07 * torch.rand(size)) & (torch.rand(size) < 0.9)
    audio = torch.randn(presses, slot, streams, FRAME) * (0.2 + 2.3 * torch.rand(streams, 1))
    for frequency in ROWS[key // 3], COLUMNS[key % 3]:
        cycles = frequency * (0.99 + 0.02 * torch.rand(size)) * time + torch.rand(size)
        audio += is_down * (0.8 + 0.4 * torch.rand(size)) * (2 * math.pi * cycles).sin()
    share = is_down.float().mean(-1)
    labels = torch.where(share == 1, 1 + key[..., 0], torch.where(share == 0, 0, UNSCORED))
    return audio.flatten(0, 1), labels.flatten(0, 1)


def train(steps: int, streams: int = 32) -> Keypad:
    model = Keypad()
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=steps)
    for _ in range(steps):
        audio, labels = synthesise(streams)
        scores, _ = model(audio, torch.zeros(1, streams, UNITS))
        optimiser.zero_grad()
        nn.functional.cross_entropy(scores.flatten(0, 1), labels.flatten(), ignore_index=UNSCORED).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="the file to write")
    parser.add_argument("--steps", type=int, default=1000, help="the number of batches to train on")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = train(arguments.steps)
    audio, labels = synthesise(200, presses=10)
    is_right = model(audio, torch.zeros(1, 200, UNITS))[0].argmax(-1) == labels
    print(f"{is_right[labels != UNSCORED].float().mean():.1%} of new frames are classified correctly")
    torch.onnx.export(
        model,
        (torch.zeros(1, 1, FRAME), torch.zeros(1, 1, UNITS)),
        arguments.model,
        input_names=["audio", "state"],
        output_names=["scores", "next_state"],
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
