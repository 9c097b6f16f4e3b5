"""The voice-activity detector."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file
from torch.nn import functional

import isobit
import voice_activity
from support import assert_same_bits

ROOT = Path(__file__).parents[2]
WEIGHTS = voice_activity.installed_weights() if importlib.util.find_spec("silero_vad") else None
needs_weights = pytest.mark.skipif(not WEIGHTS, reason="needs `pip install --no-deps silero-vad`")


@pytest.fixture(scope="module")
def audio(tmp_path_factory):
    """Four seconds of gliding vowels, with pauses. The trained model takes them for speech."""
    rng, time = np.random.default_rng(0), np.arange(4 * 16000) / 16000
    vowels = np.array([[730, 1090, 2440], [270, 2290, 3010], [570, 840, 2410], [530, 1840, 2480], [300, 870, 2240]])
    formants = np.stack([np.interp(time, np.linspace(0, 4, 21), hz) for hz in vowels[rng.integers(5, size=21)].T])
    pitch, harmonics = 120 + 25 * np.sin(2 * np.pi * 0.9 * time), np.arange(1, 30)[:, None]
    gains = (1 / (1 + ((harmonics * pitch - formants[:, None]) / 90) ** 2)).sum(0) / harmonics
    voice = (gains * np.sin(2 * np.pi * harmonics * np.cumsum(pitch) / 16000)).sum(0)
    syllables = np.sin(2 * np.pi * 2.2 * time) ** 2 * (np.sin(np.pi * (time - 0.4)) > -0.3)
    path = tmp_path_factory.mktemp("audio") / "vowels.wav"
    soundfile.write(path, 0.5 * voice * syllables + 1e-3 * rng.standard_normal(len(time)), 16000)
    return path


def probabilities(audio, precision="f32", frames_at_once=10**6, weights=WEIGHTS):
    detector = voice_activity.load_detector(weights, precision)
    return voice_activity.speech_probabilities(detector, voice_activity.read_audio(audio), frames_at_once)


def float64_probabilities(audio):
    weights = {name: tensor.double() for name, tensor in load_file(WEIGHTS).items()}
    samples = torch.from_numpy(soundfile.read(audio)[0])
    frames = functional.pad(samples, (64, -len(samples) % 512)).unfold(0, 576, 512)[:, None]
    spectrum = functional.conv1d(functional.pad(frames, (0, 64), "reflect"), weights["stft_conv.weight"], stride=128)
    x = torch.hypot(*spectrum.chunk(2, 1))
    for n, stride in enumerate([1, 2, 2, 1], start=1):
        x = functional.conv1d(x, weights[f"conv{n}.weight"], weights[f"conv{n}.bias"], stride, padding=1).relu()
    lstm = torch.nn.LSTM(128, 128, dtype=torch.float64).requires_grad_(False)
    lstm.load_state_dict({name: weights["lstm_cell." + name.removesuffix("_l0")] for name in lstm.state_dict()})
    hidden = lstm(x[..., 0])[0].relu()[..., None]
    return functional.conv1d(hidden, weights["final_conv.weight"], weights["final_conv.bias"]).sigmoid().ravel().numpy()


@needs_weights
def test_probabilities_match_pytorch_in_float64(audio):
    expected = float64_probabilities(audio)
    assert 0.3 < np.mean(expected >= 0.5) < 0.8
    np.testing.assert_allclose(probabilities(audio), expected, rtol=0, atol=1e-5)


@pytest.mark.recorded
@pytest.mark.skipif("ISOBIT_TEST_DATA" not in os.environ, reason="ISOBIT_TEST_DATA is not set")
def test_probabilities_match_recorded_ones():
    data = Path(os.environ["ISOBIT_TEST_DATA"])
    files = {"weights": data / "silero_vad_16k.safetensors", "audio": data / "speech.wav"}
    expected = np.loadtxt(data / "speech_probabilities.txt")
    np.testing.assert_allclose(probabilities(**files), expected, rtol=0, atol=1e-5)
    assert np.mean((probabilities(precision="int8", **files) >= 0.5) == (expected >= 0.5)) >= 0.99


@needs_weights
@pytest.mark.parametrize("precision", ["f32", "int8"])
@pytest.mark.parametrize("frames_at_once", [1, 7])
def test_streaming_gives_the_same_bits(audio, precision, frames_at_once):
    assert_same_bits(probabilities(audio, precision, frames_at_once), probabilities(audio, precision))


@needs_weights
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("target", isobit.info()["targets"])
def test_threads_and_targets_give_the_same_bits(audio, target, threads):
    code = f"""
import isobit, pathlib, sys, voice_activity as example
isobit.set_num_threads({threads})
assert isobit.info()["target"] == {target!r}
audio, weights = map(pathlib.Path, sys.argv[1:])
found = example.speech_probabilities(example.load_detector(weights, "f32"), example.read_audio(audio))
sys.stdout.buffer.write(found.tobytes())
"""
    command, environment = [sys.executable, "-c", code, audio, WEIGHTS], os.environ | {"ISOBIT_TARGET": target}
    assert subprocess.check_output(command, env=environment, cwd=ROOT / "examples") == probabilities(audio).tobytes()


@needs_weights
def test_int8_makes_the_same_decisions(audio):
    rounded, full = probabilities(audio, "int8"), probabilities(audio)
    assert (rounded != full).any()
    assert np.mean((rounded >= 0.5) == (full >= 0.5)) >= 0.99


@pytest.fixture
def detect(monkeypatch, capsys):
    def run(audio, weights=WEIGHTS):
        monkeypatch.setattr(sys, "argv", ["voice_activity.py", str(audio), "--weights", str(weights)])
        voice_activity.main()
        return capsys.readouterr().out

    return run


@needs_weights
def test_the_segments_cover_the_speech(audio, detect):
    expected = float64_probabilities(audio)
    middles, covered = (np.arange(len(expected)) + 0.1) * 512 / 16000, np.zeros(len(expected), bool)
    for start, _, _, end, _ in map(str.split, detect(audio).splitlines()):
        covered |= (float(start) < middles) & (middles < float(end))
    assert covered[expected >= 0.5].all()
    assert not covered[expected < 0.3].any()


@needs_weights
@pytest.mark.parametrize(
    ("subtype", "channels"), [("PCM_24", 1), ("PCM_32", 1), ("FLOAT", 1), ("DOUBLE", 1), ("PCM_16", 2)]
)
def test_other_sample_formats_give_the_same_answer(audio, detect, tmp_path, subtype, channels):
    samples, rate = soundfile.read(audio, always_2d=True)
    soundfile.write(tmp_path / "other.wav", samples.repeat(channels, 1), rate, subtype)
    assert detect(tmp_path / "other.wav") == detect(audio)


@needs_weights
def test_bad_files_get_a_message_that_names_the_cause(audio, detect, tmp_path):
    soundfile.write(tmp_path / "fast.wav", np.zeros(100), 44100)
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 16000)
    assert detect(tmp_path / "empty.wav") == "no speech\n"
    for files, cause in [
        ([tmp_path / "fast.wav"], "sample rate of 44100 Hz"),
        ([tmp_path / "absent.wav"], "No such file"),
        ([WEIGHTS], "cannot read"),
        ([audio, audio], "does not hold Silero VAD's weights"),
    ]:
        with pytest.raises(SystemExit, match=cause):
            detect(*files)
