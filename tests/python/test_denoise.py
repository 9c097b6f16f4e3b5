"""The denoising example."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

import denoise
from models import MODELS
from onnx_models import parse

# It has GTCRN's inputs and outputs, and multiplies the spectrum by `gain`.
STAND_IN = """main (float[1, 257, 1, 2] mix, float[1] conv_cache, float[1] tra_cache, float[1] inter_cache)
    => (enh, conv_cache_out, tra_cache_out, inter_cache_out) <float gain = {%s}> {
    enh = Mul (mix, gain)
    conv_cache_out = Identity (conv_cache)
    tra_cache_out = Identity (tra_cache)
    inter_cache_out = Identity (inter_cache)
}"""


@pytest.fixture
def clean(tmp_path, monkeypatch):
    def run(samples, rate=16000, gain=0.5, model=tmp_path / "stand_in.onnx", to="clean.wav"):
        (tmp_path / "stand_in.onnx").write_bytes(parse(STAND_IN % gain))
        soundfile.write(tmp_path / "noisy.wav", samples, rate, "FLOAT")
        files = [tmp_path / "noisy.wav", tmp_path / to, "--model", model]
        monkeypatch.setattr(sys, "argv", ["denoise.py", *map(str, files)])
        denoise.main()
        result, written_rate = soundfile.read(tmp_path / to)
        assert (result.shape, written_rate) == (samples.shape, rate)
        return result

    return run


@pytest.mark.parametrize("shape", [0, 1, 255, 256, 1000, (1000, 2)], ids=str)
def test_every_sample_comes_back_in_its_place(clean, shape):
    samples = np.random.default_rng(0).uniform(-1, 1, shape)
    np.testing.assert_allclose(clean(samples), samples / 2, rtol=0, atol=2**-14)


def test_a_loud_result_is_clipped(clean):
    np.testing.assert_allclose(clean(np.array([0.9, -0.9]), gain=2.0), [1, -1], rtol=0, atol=2**-14)


def test_bad_files_get_a_message_that_names_the_cause(clean, tmp_path):
    for options, cause in [
        ({"rate": 48000}, "sample rate of 48000 Hz"),
        ({"model": tmp_path / "noisy.wav"}, "not an ONNX model"),
        ({"to": "absent/clean.wav"}, "No such file"),
    ]:
        with pytest.raises(SystemExit, match=cause):
            clean(np.zeros(10), **options)
    assert not (tmp_path / "clean.wav").exists()


@pytest.mark.recorded
@pytest.mark.skipif("ISOBIT_TEST_DATA" not in os.environ, reason="ISOBIT_TEST_DATA is not set")
def test_gtcrn_removes_noise_from_each_channel(clean):
    speech, _ = soundfile.read(Path(os.environ["ISOBIT_TEST_DATA"]) / "speech.wav")
    noisy = speech[:, None] + np.random.default_rng(0).normal(0, speech.std(), (len(speech), 2))  # At 0 dB.
    model = MODELS["gtcrn"].fetch()
    stereo = clean(noisy, model=model)
    decibels = 10 * np.log10(speech.var() / (stereo - speech[:, None]).var(axis=0))
    print(decibels)
    assert decibels.min() > 7
    np.testing.assert_array_equal(stereo[:, 1], clean(noisy[:, 1], model=model))
