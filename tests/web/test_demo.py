"""The demo page, as a visitor uses it."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from onnx import helper
from selenium.webdriver.support.wait import WebDriverWait

import isobit
import voice_activity
from audio_files import read_audio
from browsers import SITE, call
from denoise import denoise
from onnx_models import make_model
from speech_like import vowels

ISOBIT = Path(__file__).parents[2] / "build/release/isobit"
MARKUP = '<img src=x onerror="document.title=1">'


class Page:
    def __init__(self, browser, address):
        self.browser = browser
        browser.get(address)
        self.wait_for("hash", ".")

    def text(self, name):
        return self.browser.find_element("id", name).get_property("textContent")

    def wait_for(self, name, pattern):
        def is_there(_):
            assert name == "error" or not self.text("error")
            return re.search(pattern, self.text(name))

        return WebDriverWait(self.browser, 60, 0.05).until(is_there)

    def choose(self, kind, path):
        self.browser.find_element("id", f"{kind}-file").send_keys(str(path))

    def open(self, path):
        self.choose("model", path)
        self.wait_for("model-name", re.escape(path.name))
        self.wait_for("hash", ".")

    def native_hash(self, path):
        words = [path if word == "model.onnx" else word for word in shlex.split(self.text("command"))[1:]]
        return json.loads(subprocess.check_output([ISOBIT, *words, "--json", "--seconds", "0"]))["hash"]

    def plot(self, index):
        """Its brightness, from 0 where nothing is drawn, with the bottom row first."""
        script = """const canvas = document.querySelectorAll("canvas")[arguments[0]];
                    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
                    return [canvas.width, data.filter((_, i) => i % 4 === 0).join()];"""
        width, reds = self.browser.execute_script(script, index)
        return np.array(reds.split(","), int).reshape(-1, width)[::-1] / 255


@pytest.fixture
def page(browser, address):
    opened = Page(browser, address)
    yield opened
    fetched = browser.execute_script("return performance.getEntriesByType('resource').map((each) => each.name)")
    browser.get("about:blank")
    assert {url.startswith(f"{address}/") for url in fetched} == {True}


def test_it_opens_with_the_keypad_running(page):
    page.wait_for("activity", r"heard .*[*\d]{4}")
    assert page.text("hash") == page.native_hash(SITE / "keypad.onnx")
    assert re.fullmatch(r"[\d.]+ µs", page.text("time"))
    assert page.plot(1).max() > 0.9


def test_both_targets_print_the_native_fingerprint(page, address):
    native = subprocess.check_output([ISOBIT, "check", "--bits"], text=True).split()[-1]
    page.browser.find_element("id", "check").click()
    page.wait_for("fingerprint", native)
    assert page.text("target").startswith("wasmfma")
    page.browser.get(f"{address}/tests/")  # The demo lets no script in.
    emulated = call(page.browser, "/demo/command.js", "runCommand", {"target": "wasm", "words": ["check", "--bits"]})
    assert re.search(f"\nwasm .* 0 failed  fingerprint {native}\n", emulated)


def test_names_stay_text_and_errors_are_shown(page, tmp_path):
    path, x = tmp_path / "<i>odd.onnx", np.zeros((600, 500), np.float32)
    node = helper.make_node("Add", [MARKUP, "w"], ["y"])
    path.write_bytes(make_model([node], {MARKUP: x}, ["y"], {"w": x + 1}).SerializeToString())
    page.open(path)
    assert MARKUP in page.text("ports")
    assert page.text("hash") == page.native_hash(path)
    assert not page.browser.find_element("id", "microphone").is_enabled()

    path.write_bytes(make_model([helper.make_node(MARKUP, ["x"], ["y"])], {"x": x}, ["y"]).SerializeToString())
    page.choose("model", path)
    page.wait_for("error", "operator <img src=x")
    assert not page.text("hash")
    assert not page.browser.find_elements("css selector", "img, i")


def test_silero_draws_the_probability_of_speech(page, tmp_path):
    model, sound = voice_activity.installed_model(), tmp_path / "vowels.wav"
    soundfile.write(sound, vowels(16000), 16000)
    expected = np.array([*voice_activity.speech_probabilities(isobit.Model(model), read_audio(sound)[:, 0])])
    assert expected.min() < 0.1 < 0.9 < expected.max()
    page.open(model)
    assert page.text("hash") == page.native_hash(model)

    # Browsers resample in their own ways.
    for rate, channels, tolerance in (16000, 1, 0.01), (44100, 2, 0.1):
        sound = tmp_path / f"{rate}.wav"
        soundfile.write(sound, np.tile(vowels(rate)[:, None], channels), rate)
        page.choose("recording", sound)
        page.wait_for("activity", f"{rate}.wav, 4.0 s")
        bars = (page.plot(1) > 0.5).mean(axis=0)
        drawn = bars[((np.arange(len(expected)) + 0.5) * len(bars) / len(expected)).astype(int)]
        assert np.abs(drawn - expected).mean() < tolerance

    page.choose("recording", model)
    page.wait_for("error", "is not a recording")


def test_the_microphone_starts_and_stops(page):
    page.open(voice_activity.installed_model())
    button = page.browser.find_element("id", "microphone")
    button.click()
    WebDriverWait(page.browser, 60, 0.2).until(lambda _: page.text("error") or page.plot(0).max() > 0.5)
    assert not page.text("error")
    button.click()
    assert button.get_attribute("aria-pressed") == "false"


@pytest.mark.recorded
@pytest.mark.skipif("ISOBIT_TEST_DATA" not in os.environ, reason="GTCRN is in $ISOBIT_TEST_DATA, which is not set")
def test_gtcrn_draws_what_is_left_of_the_noise(page, tmp_path):
    data = Path(os.environ["ISOBIT_TEST_DATA"])
    speech = read_audio(data / "speech.wav")[:, 0]
    noisy = speech + 0.02 * np.random.default_rng(0).standard_normal(len(speech), np.float32)
    soundfile.write(tmp_path / "noisy.wav", noisy, 16000)
    soundfile.write(tmp_path / "clean.wav", denoise(isobit.Model(data / "models/gtcrn.onnx"), noisy), 16000)
    page.open(data / "models/gtcrn.onnx")
    page.choose("recording", tmp_path / "clean.wav")
    page.wait_for("activity", "clean.wav")
    expected = page.plot(0)
    page.choose("recording", tmp_path / "noisy.wav")
    page.wait_for("activity", "noisy.wav")
    assert np.abs(page.plot(1) - expected).mean() < 0.05 < 0.2 < np.abs(page.plot(0) - expected).mean()
