"""Trained models, as they were published, against ONNX Runtime. Most run only with `pytest -m download`."""

import os
from pathlib import Path

import numpy as np
import pytest
import soundfile

import isobit
import speech
from models import MODELS
from onnx_models import assert_outputs_close, bits, oracle

IN_TEST_DATA = {"dtln_1", "dtln_2", "gtcrn"}
FRAMES = 1000


def marked(names):
    return [
        pytest.param(name, marks=pytest.mark.recorded if name in IN_TEST_DATA else pytest.mark.download)
        for name in names
    ]


def fetch(name):
    try:
        return MODELS[name].fetch()
    except (FileNotFoundError, ModuleNotFoundError) as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("name", marked(sorted(MODELS.keys() - {"crnn_int8"})))
def test_a_model_agrees_with_onnx_runtime(name):
    path, feeds = fetch(name), MODELS[name].feeds()
    assert_outputs_close(isobit.Model(path).run(None, feeds), oracle(path).run(None, feeds))


@pytest.mark.download
def test_the_int8_model_agrees_within_its_own_rounding():
    """That is how far ONNX Runtime's results move when the input moves by much less than one step of int8."""
    path, feeds = fetch("crnn_int8"), MODELS["crnn_int8"].feeds()
    session, rng = oracle(path), np.random.default_rng(1)
    (ours,), (theirs,) = isobit.Model(path).run(None, feeds), session.run(None, feeds)
    nudged = [
        {name: x + 1e-4 * rng.standard_normal(x.shape, np.float32) for name, x in feeds.items()} for _ in range(3)
    ]
    rounding = max(np.linalg.norm(session.run(None, feed)[0] - theirs) for feed in nudged)
    assert np.linalg.norm(ours - theirs) <= 1.5 * rounding


def speech_frames(name):
    if "ISOBIT_TEST_DATA" not in os.environ:
        pytest.skip("ISOBIT_TEST_DATA is not set")
    samples, _ = soundfile.read(Path(os.environ["ISOBIT_TEST_DATA"]) / "speech.wav", dtype="float32")
    return speech.FRAMES[name](np.resize(samples, 600 * FRAMES))[:FRAMES]


@pytest.mark.parametrize("name", marked(speech.FRAMES))
def test_a_stream_still_agrees_after_a_thousand_frames_of_speech(name):
    path, states, feeds = fetch(name), MODELS[name].states, MODELS[name].feeds()
    stream, session = isobit.Model(path).stream(states=states), oracle(path)
    names, signal = [port.name for port in session.get_outputs()], next(iter(feeds))
    carried = {state: np.zeros_like(feeds.pop(state)) for state in states}
    ours, theirs = [], []
    for frame in speech_frames(name):
        feeds[signal] = frame.reshape(feeds[signal].shape)
        ours.append(stream.run(names, feeds))
        theirs.append(session.run(names, feeds | carried))
        carried = {state: theirs[-1][names.index(output)] for state, output in states.items()}
    assert len(ours) == FRAMES
    assert_outputs_close(*([np.stack(y) for y in zip(*run, strict=True)] for run in (ours, theirs)))


@pytest.mark.download
def test_silero_takes_either_sample_rate_and_any_batch():
    path, rng = fetch("silero"), np.random.default_rng(0)
    model, session = isobit.Model(path), oracle(path)
    for rate, batch in [(16000, 1), (8000, 1), (8000, 3), (16000, 3)]:
        feeds = {"input": rng.standard_normal((batch, 576 * rate // 16000), np.float32), "sr": np.array(rate)}
        feeds["state"] = rng.standard_normal((2, batch, 128), np.float32)
        assert_outputs_close(model.run(None, feeds), session.run(None, feeds))


DEEP_FILTER_NET = {
    "deepfilternet_encoder": {"feat_erb": 2, "feat_spec": 2},
    "deepfilternet_erb_decoder": {"emb": 1, "e3": 2, "e2": 2, "e1": 2, "e0": 2},
    "deepfilternet_df_decoder": {"emb": 1, "c0": 2},
}


@pytest.mark.parametrize("name", marked(DEEP_FILTER_NET))
def test_deep_filter_net_streams_with_the_bits_of_the_whole_run(name):
    path, axes, rng = fetch(name), DEEP_FILTER_NET[name], np.random.default_rng(0)
    shapes = {port: x.repeat(FRAMES, axes[port]).shape for port, x in MODELS[name].feeds().items()}
    feeds = {port: 0.3 * rng.standard_normal(shape, np.float32) for port, shape in shapes.items()}
    model = isobit.Model(path)
    whole, stream = model.run(None, feeds), model.stream(time_axes=axes)
    assert_outputs_close(whole, oracle(path).run(None, feeds))
    cuts = [*range(1, 900), 903, 910, 950]
    chunks = zip(*(np.split(feeds[port], cuts, axis) for port, axis in axes.items()), strict=True)
    results = [stream.run(None, dict(zip(axes, chunk, strict=True))) for chunk in chunks]
    assert not any(stream.delay.values())
    for y, parts in zip(whole, zip(*results, strict=True), strict=True):
        assert bits([np.concatenate(parts, y.shape.index(FRAMES))]) == bits([y])
