"""Reads the recordings that the examples take."""

from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

Floats = NDArray[np.float32]

RATE = 16000


def read_audio(path: Path) -> Floats:
    """Returns [samples, channels]."""
    try:
        with path.open("rb") as file:
            samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"cannot read {path}: {error.error_string}") from error
    if rate != RATE:
        raise ValueError(f"{path} has a sample rate of {rate} Hz; the model needs {RATE} Hz, so resample it first")
    if not np.isfinite(samples).all():
        raise ValueError(f"{path} has samples that are not finite")
    return np.asarray(samples)
