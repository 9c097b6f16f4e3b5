"""Recordings of speech, cut into the frames that the streaming models take."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.float32]
RECORDINGS = Path("/usr/share/pocketsphinx/test/data")  # Debian's pocketsphinx-testdata.


def recordings() -> list[Floats]:
    """Five of read English from LibriVox, and five of spoken playing cards."""
    paths = sorted([*RECORDINGS.glob("librivox/*.wav"), *RECORDINGS.glob("cards/*.wav")])
    if not paths:
        raise FileNotFoundError(f"{RECORDINGS} has no recordings; install pocketsphinx-testdata")
    return [soundfile.read(path, dtype="float32")[0] for path in paths]


def windows(samples: Floats, size: int, hop: int) -> Floats:
    return sliding_window_view(samples, size)[::hop]


def for_silero(samples: Floats) -> Floats:
    return windows(samples, 576, 512)


def for_gtcrn(samples: Floats) -> Floats:
    spectra = np.fft.rfft(windows(samples, 512, 256) * np.sin(np.pi * np.arange(512) / 512))
    return np.stack([spectra.real, spectra.imag], -1).astype(np.float32)


# For each of these models, what its first input gets.
FRAMES: dict[str, Callable[[Floats], Floats]] = {
    "silero": for_silero,
    "silero_op15": for_silero,
    "silero_sequence": for_silero,
    "dtln_1": lambda samples: np.abs(np.fft.rfft(windows(samples, 512, 128))),
    "dtln_2": lambda samples: windows(samples, 512, 128),
    "gtcrn": for_gtcrn,
}
