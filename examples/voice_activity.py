"""Prints when someone is speaking in a recording, by streaming Silero VAD.

python examples/voice_activity.py speech.wav --model silero_vad.onnx
"""

import argparse
import importlib.util
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

import isobit
from audio_files import RATE, Floats, read_audio

HOP = 512  # The new samples in a frame.
CONTEXT = 64  # Those that it shares with the frame before.


def speech_probabilities(model: isobit.Model, samples: Floats) -> Iterator[float]:
    stream = model.stream(states={"state": "stateN"})
    padded = np.pad(samples, (CONTEXT, -len(samples) % HOP))
    for start in range(0, len(samples), HOP):
        (probability,) = stream.run(None, {"input": padded[None, start : start + CONTEXT + HOP], "sr": RATE})
        yield probability.item()


def speech_segments(probabilities: Iterable[float], threshold: float) -> Iterator[tuple[int, int]]:
    """Ranges of frames. Speech ends only well below the threshold, so that it does not flicker."""
    start = None
    for frame, probability in enumerate([*probabilities, 0]):
        if start is None and probability >= threshold:
            start = frame
        elif start is not None and probability < 0.7 * threshold:
            yield start, frame
            start = None


def installed_model() -> Path:
    package = importlib.util.find_spec("silero_vad")
    if package is None or package.origin is None:
        raise ValueError("no model: give --model, or run `pip install --no-deps silero-vad`")
    return Path(package.origin).parent / "data" / "silero_vad.onnx"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("audio", type=Path, help="a 16 kHz WAV file; its channels are averaged")
    parser.add_argument("--model", type=Path, help="silero_vad.onnx (default: the silero-vad package's)")
    parser.add_argument("--precision", choices=["f32", "bf16", "f16", "int8"], default="f32", help="of the weights")
    parser.add_argument("--threshold", type=float, default=0.5, help="the probability at which speech starts")
    arguments = parser.parse_args()
    if not 0 < arguments.threshold < 1:
        parser.error(f"--threshold is {arguments.threshold}; expected a probability between 0 and 1")
    try:
        samples = read_audio(arguments.audio).mean(axis=1)
        model = isobit.Model(arguments.model or installed_model(), arguments.precision)
        segments = list(speech_segments(speech_probabilities(model, samples), arguments.threshold))
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from error

    for start, end in segments:
        print(f"{start * HOP / RATE:8.3f} s to {min(end * HOP, len(samples)) / RATE:8.3f} s")
    if not segments:
        print("no speech")


if __name__ == "__main__":
    main()
