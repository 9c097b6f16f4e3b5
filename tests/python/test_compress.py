"""The example that compresses on one processor and decompresses on another."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import compress
from modules import NEEDS_CUDA

TEXT = Path(__file__).parents[2] / "LICENSE"


@pytest.fixture
def run(monkeypatch, capsys):
    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["compress.py", *map(str, arguments), "--steps", "60"])
        compress.main()
        return capsys.readouterr().out

    return run_command


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
def test_another_processor_restores_every_byte(run, monkeypatch, device):
    if device == "cpu":
        monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr(compress, "CHUNK", 5000)
    printed = run("demo", TEXT)
    before, after = (int(size.replace(",", "")) for size in re.search(r"(\S+) bytes became (\S+),", printed).groups())
    assert printed.startswith(f"On {device}")
    assert "restored every byte" in printed
    assert after < before / 2


@pytest.mark.parametrize("content", [b"", b"x", bytes(range(256))])
def test_any_bytes(run, tmp_path, content):
    (tmp_path / "original").write_bytes(content)
    run("pack", tmp_path / "original", tmp_path / "archive")
    run("unpack", tmp_path / "archive", tmp_path / "restored")
    assert (tmp_path / "restored").read_bytes() == content


def test_slightly_different_probabilities_ruin_the_file(run, tmp_path, monkeypatch):
    run("pack", TEXT, tmp_path / "archive")
    exact = compress.Predictor.__call__
    monkeypatch.setattr(compress.Predictor, "__call__", lambda *given: np.nextafter(exact(*given), np.float32(0)))
    with pytest.raises(SystemExit, match="cannot unpack"):
        run("unpack", tmp_path / "archive", tmp_path / "restored")
    assert not (tmp_path / "restored").exists()


def test_a_file_that_is_no_archive(run, tmp_path):
    with pytest.raises(SystemExit, match=r"cannot unpack .*LICENSE"):
        run("unpack", TEXT, tmp_path / "restored")
