"""A sound for tests of speech models, which needs no recording."""

import numpy as np


def vowels(rate):
    """Four seconds of gliding vowels, with pauses. Silero VAD takes them for speech."""
    rng, time = np.random.default_rng(0), np.arange(4 * rate) / rate
    peaks = np.array([[730, 1090, 2440], [270, 2290, 3010], [570, 840, 2410], [530, 1840, 2480], [300, 870, 2240]])
    formants = np.stack([np.interp(time, np.linspace(0, 4, 21), hz) for hz in peaks[rng.integers(5, size=21)].T])
    pitch, harmonics = 120 + 25 * np.sin(2 * np.pi * 0.9 * time), np.arange(1, 30)[:, None]
    gains = (1 / (1 + ((harmonics * pitch - formants[:, None]) / 90) ** 2)).sum(0) / harmonics
    voice = (gains * np.sin(2 * np.pi * harmonics * np.cumsum(pitch) / rate)).sum(0)
    syllables = np.sin(2 * np.pi * 2.2 * time) ** 2 * (np.sin(np.pi * (time - 0.4)) > -0.3)
    return 0.5 * voice * syllables + 1e-3 * rng.standard_normal(len(time))
