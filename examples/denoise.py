"""Removes the noise from a recording of speech, by streaming GTCRN.

python examples/denoise.py noisy.wav clean.wav --model gtcrn.onnx

The model is the streaming export of GTCRN (Xiaobin Rong and others, MIT licence), which takes one frame at a time.
"""

import argparse
from pathlib import Path

import numpy as np
import soundfile

import isobit
from audio_files import RATE, Floats, read_audio

FRAME, HOP = 512, 256
WINDOW = np.sin(np.pi * np.arange(FRAME) / FRAME)  # The root of Hann's, so that overlapping squares add up to 1.
STATES = {name: f"{name}_out" for name in ("conv_cache", "tra_cache", "inter_cache")}


def denoise(model: isobit.Model, samples: Floats) -> Floats:
    """Takes one channel, and returns as many samples with no delay."""
    stream = model.stream(states=STATES)
    padded = np.pad(samples, (HOP, HOP + -len(samples) % HOP))  # So that two frames cover every sample.
    clean = np.zeros_like(padded)
    for start in range(0, len(padded) - HOP, HOP):
        spectrum = np.fft.rfft(padded[start : start + FRAME] * WINDOW).astype(np.complex64)
        (enhanced,) = stream.run(None, {"mix": spectrum.view(np.float32).reshape(1, -1, 1, 2)})
        clean[start : start + FRAME] += np.fft.irfft(enhanced.ravel().view(np.complex64)) * WINDOW
    return clean[HOP : HOP + len(samples)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("noisy", type=Path, help="a 16 kHz WAV file; each channel is cleaned by itself")
    parser.add_argument("clean", type=Path, help="the 16-bit WAV file to write")
    parser.add_argument("--model", type=Path, required=True, help="gtcrn.onnx")
    arguments = parser.parse_args()
    try:
        model = isobit.Model(arguments.model)
        channels = [denoise(model, channel) for channel in read_audio(arguments.noisy).T]
        with arguments.clean.open("wb") as file:
            soundfile.write(file, np.stack(channels, axis=1), RATE, "PCM_16", format="WAV")
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from error


if __name__ == "__main__":
    main()
