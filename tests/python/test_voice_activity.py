"""The voice-activity example."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.lib.stride_tricks import sliding_window_view

import isobit
import voice_activity
from audio_files import read_audio
from onnx_models import oracle, parse
from speech_like import vowels

ROOT = Path(__file__).parents[2]
MODEL = voice_activity.installed_model() if importlib.util.find_spec("silero_vad") else None
needs_model = pytest.mark.skipif(not MODEL, reason="needs `pip install --no-deps silero-vad`")


@pytest.fixture(scope="module")
def audio(tmp_path_factory):
    path = tmp_path_factory.mktemp("audio") / "vowels.wav"
    soundfile.write(path, vowels(16000), 16000)
    return path


def probabilities(audio, precision="f32"):
    samples = read_audio(audio)[:, 0]
    return np.float32(list(voice_activity.speech_probabilities(isobit.Model(MODEL, precision), samples)))


def peer_probabilities(audio):
    session, state, found = oracle(MODEL), np.zeros((2, 1, 128), np.float32), []
    samples = np.pad(read_audio(audio)[:, 0], (64, 511))
    for frame in sliding_window_view(samples, 576)[::512]:
        probability, state = session.run(None, {"input": frame[None], "state": state, "sr": np.array(16000)})
        found.append(probability.item())
    return np.float32(found)


@needs_model
def test_probabilities_match_onnx_runtime(audio):
    expected = peer_probabilities(audio)
    assert 0.3 < np.mean(expected >= 0.5) < 0.8
    np.testing.assert_allclose(probabilities(audio), expected, rtol=0, atol=1e-5)


@needs_model
@pytest.mark.recorded
@pytest.mark.skipif("ISOBIT_TEST_DATA" not in os.environ, reason="ISOBIT_TEST_DATA is not set")
def test_probabilities_match_onnx_runtime_on_real_speech():
    speech = Path(os.environ["ISOBIT_TEST_DATA"]) / "speech.wav"
    expected = peer_probabilities(speech)
    np.testing.assert_allclose(probabilities(speech), expected, rtol=0, atol=1e-5)
    assert np.mean((probabilities(speech, "int8") >= 0.5) == (expected >= 0.5)) >= 0.98


@needs_model
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("target", isobit.info()["targets"])
def test_threads_and_targets_give_the_same_bits(audio, target, threads):
    code = f"""
import isobit, numpy, pathlib, sys, voice_activity as example
isobit.set_num_threads({threads})
assert isobit.info()["target"] == {target!r}
audio, model = map(pathlib.Path, sys.argv[1:])
found = example.speech_probabilities(isobit.Model(model), example.read_audio(audio)[:, 0])
sys.stdout.buffer.write(numpy.float32(list(found)).tobytes())
"""
    command, environment = [sys.executable, "-c", code, audio, MODEL], os.environ | {"ISOBIT_TARGET": target}
    assert subprocess.check_output(command, env=environment, cwd=ROOT / "examples") == probabilities(audio).tobytes()


@needs_model
def test_int8_makes_the_same_decisions(audio):
    rounded, full = probabilities(audio, "int8"), probabilities(audio)
    assert (rounded != full).any()
    assert np.mean((rounded >= 0.5) == (full >= 0.5)) >= 0.99


@pytest.fixture
def detect(monkeypatch, capsys):
    def run(audio, model=MODEL):
        monkeypatch.setattr(sys, "argv", ["voice_activity.py", str(audio), "--model", str(model)])
        voice_activity.main()
        return capsys.readouterr().out

    return run


@needs_model
def test_the_segments_cover_the_speech(audio, detect):
    expected = peer_probabilities(audio)
    middles, covered = (np.arange(len(expected)) + 0.1) * 512 / 16000, np.zeros(len(expected), bool)
    for start, _, _, end, _ in map(str.split, detect(audio).splitlines()):
        covered |= (float(start) < middles) & (middles < float(end))
    assert covered[expected >= 0.5].all()
    assert not covered[expected < 0.3].any()


@needs_model
@pytest.mark.parametrize(
    ("subtype", "channels"), [("PCM_24", 1), ("PCM_32", 1), ("FLOAT", 1), ("DOUBLE", 1), ("PCM_16", 2)]
)
def test_other_sample_formats_give_the_same_answer(audio, detect, tmp_path, subtype, channels):
    samples, rate = soundfile.read(audio, always_2d=True)
    soundfile.write(tmp_path / "other.wav", samples.repeat(channels, 1), rate, subtype)
    assert detect(tmp_path / "other.wav") == detect(audio)


@needs_model
def test_bad_files_get_a_message_that_names_the_cause(audio, detect, tmp_path):
    soundfile.write(tmp_path / "fast.wav", np.zeros(100), 44100)
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 16000)
    (tmp_path / "other.onnx").write_bytes(parse("main (float[1] x) => (y) { y = Neg (x) }"))
    assert detect(tmp_path / "empty.wav") == "no speech\n"
    for files, cause in [
        ([tmp_path / "fast.wav"], "sample rate of 44100 Hz"),
        ([tmp_path / "absent.wav"], "No such file"),
        ([MODEL], "cannot read"),
        ([audio, audio], "not an ONNX model"),
        ([audio, tmp_path / "other.onnx"], "no output 'stateN'"),
    ]:
        with pytest.raises(SystemExit, match=cause):
            detect(*files)
