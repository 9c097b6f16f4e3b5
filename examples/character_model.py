"""Trains a character-level LSTM with layer norm on a text file, and prints a sample of what it has learnt.

    python examples/character_model.py book.txt

The model is plain `torch.nn`. One call makes it Isobit's, and `--pytorch` leaves that call out.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import tqdm

import isobit.torch

State = list[tuple[Tensor, Tensor] | None]


class CharacterModel(nn.Module):
    def __init__(self, characters: int, units: int = 256, layers: int = 2) -> None:
        super().__init__()
        self.embedding = nn.Embedding(characters, units)
        self.lstms = nn.ModuleList(nn.LSTM(units, units) for _ in range(layers))
        self.norms = nn.ModuleList(nn.LayerNorm(units) for _ in range(layers))
        self.head = nn.Linear(units, characters)

    def forward(self, text: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """Scores the character that follows each one of [steps, batch]."""
        x, after = self.embedding(text), []
        for layer, (lstm, norm) in enumerate(zip(self.lstms, self.norms, strict=True)):
            y, final = lstm(x, state[layer] if state else None)
            x = norm(x + y)
            after.append(final)
        return self.head(x), after


def train(model: CharacterModel, text: Tensor, batch: int = 32, length: int = 64, seed: int = 0) -> Iterator[float]:
    """Takes one step, on random pieces of the text, for each loss that it yields."""
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)
    pieces, generator = text.unfold(0, length + 1, 1), torch.Generator().manual_seed(seed)
    while True:
        chosen = pieces[torch.randint(len(pieces), (batch,), generator=generator)].T
        scores, _ = model(chosen[:-1])
        loss = nn.functional.cross_entropy(scores.flatten(0, 1), chosen[1:].flatten())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        yield loss.item()


@torch.inference_mode()
def sample(model: CharacterModel, first: Tensor, count: int) -> list[int]:
    latest, state, written = first.view(1, 1), None, []
    for _ in range(count):
        scores, state = model(latest, state)
        latest = torch.multinomial(scores[0].softmax(1), 1)
        written.append(int(latest))
    return written


def encode(text: str) -> tuple[list[str], Tensor]:
    alphabet = sorted(set(text))
    places = {character: place for place, character in enumerate(alphabet)}
    return alphabet, torch.tensor([places[character] for character in text])


def positive(given: str) -> int:
    if int(given) < 1:
        raise argparse.ArgumentTypeError(f"{given} is not 1 or more")
    return int(given)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument("--steps", type=positive, default=200, help="of training (default: 200)")
    parser.add_argument("--units", type=positive, default=256, help="in each LSTM (default: 256)")
    parser.add_argument("--batch", type=positive, default=32, help="pieces of text in a step (default: 32)")
    parser.add_argument("--length", type=positive, default=64, help="characters in a piece (default: 64)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pytorch", action="store_true", help="train with torch.nn's own kernels")
    arguments = parser.parse_args()
    try:
        alphabet, text = encode(arguments.text.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise SystemExit(f"error: cannot read {arguments.text} as text: {error}") from error
    if len(text) <= arguments.length:
        raise SystemExit(f"error: {arguments.text} has {len(text)} characters; expected more than {arguments.length}")

    torch.manual_seed(arguments.seed)
    model = CharacterModel(len(alphabet), arguments.units)
    if not arguments.pytorch:
        isobit.torch.convert(model)
    losses = train(model, text, arguments.batch, arguments.length, arguments.seed)
    for _ in (progress := tqdm(range(arguments.steps), unit="step")):
        loss = next(losses)
        progress.set_postfix(loss=f"{loss:.3f}", refresh=False)
    print(f"loss after {arguments.steps} steps: {loss:.4f}\n")

    if not arguments.pytorch:
        isobit.torch.convert(model, frozen=True)  # From here on the weights stay as they are.
    print("".join(alphabet[place] for place in sample(model, text[0], 300)))


if __name__ == "__main__":
    main()
